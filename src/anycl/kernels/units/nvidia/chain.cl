// Several small kernels, the links, as one launch whose grid is all of theirs in a row. A group's ticket is its place
// in the row, and it waits until all the groups of earlier links have finished.

// Warps that a link has no use for end at once, and its barriers then leave them out.
#define LINK(size, first, end, call) \
    if (group < end) { \
        if (warp >= size / 32) return; \
        { const uint is_early = true, zero = 0; call; } \
        { const uint is_early = false, zero = await_groups(counters + counters_offset, first, size); call; } \
        finish_group(counters + counters_offset, groups, size); \
        return; \
    }

KERNEL(PARAMETERS) {
    local uint4 pool[POOL_CHUNKS + 1] __attribute__((aligned(1024)));
    const int ticket = draw_ticket(counters + counters_offset + TICKETS, groups);
    const int group = of_first_item(ticket, (local int *)(pool + POOL_CHUNKS));
    const int warp = warp_number();
    LINKS
}
