// Several small kernels, the links, as one launch whose grid is all of theirs in a row. A group waits until all the
// groups of earlier links have finished. OpenCL does not say in which order groups start, so a group's place in the
// row is a ticket that it draws when it starts. It therefore waits only for groups that are already running.

// The last ticket takes the count back to 0, for the next launch.
INLINE int draw_ticket(global uint *tickets, int groups, local int *drawn) {
    int ticket;
    if (ITEM == 0) {
        asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(ticket) : "l"(tickets), "r"(groups - 1) : "memory");
        *drawn = ticket;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return of_first_lane(*drawn);
}

// Gives 0. Adding that to the links' offsets keeps a compiler from moving their loads ahead of the wait.
INLINE uint await_groups(global const uint *finished, int count, int size) {
    int seen = 0;
    while (ITEM == 0 && seen < count)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    uint zero;
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, 0; barrier.red.popc.u32 %0, 3, %2, p; }"
                 : "=r"(zero) : "r"(seen), "r"(size) : "memory");
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
#if HAS_TMA
    asm volatile("fence.proxy.async;" ::: "memory");
#endif
    return zero;
}

// The last group of all takes the count back to 0, for the next launch.
INLINE void finish_group(global uint *finished, int groups, int size) {
    asm volatile("barrier.sync 4, %0;" :: "r"(size) : "memory");
    if (ITEM == 0) asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" :: "l"(finished), "r"(groups - 1) : "memory");
}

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
    const int group = draw_ticket(counters + counters_offset + TICKETS, groups, (local int *)(pool + POOL_CHUNKS));
    const int warp = warp_number();
    LINKS
}
