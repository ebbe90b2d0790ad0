// Selects the rows of `source` for which `mask` is true. A task takes one BLOCK of the mask, and a COUNTING
// launch only counts. `ends` is the running sum of those counts.

#define SPAN (BLOCK / GROUP_SIZE)

KERNEL(PARAMETERS) {
    TILE_SPACE ushort chosen[COUNTING ? 1 : BLOCK + 1];
#if USES_WORK_GROUPS
    local uint scratch[PREFIX_ROOM];
#endif
    EACH_TASK(task) {
        const INDEX first = task * BLOCK;
        const int own = ITEM * SPAN, end = min(length - first, (INDEX)(own + SPAN));
        uint2 sums = 0;
#if USES_WORK_GROUPS || COUNTING
        for (int at = own; at < end; at += 4) {
            const int count = min(end - at, 4);
            const int4 flags = mask_lanes(ARGUMENTS, first + at, count) & ((int4)(0, 1, 2, 3) < count) & 1;
            sums.y += flags.x + flags.y + flags.z + flags.w;
        }
#endif
#if USES_WORK_GROUPS
        sums = sums_of(scratch, sums.y);
#endif
#if COUNTING
        if (!ITEM) store(ARGUMENTS, sums.y, task, 1);
#else
        uint place = sums.x;
        for (int at = own; at < end; at++) {
            const int flag = mask(ARGUMENTS, first + at, 1) & 1;
            // A CPU would mispredict a branch, so it writes each place until one is chosen.
            if (flag || !USES_WORK_GROUPS) chosen[place] = at;
            place += flag;
        }
#if USES_WORK_GROUPS
        barrier(CLK_LOCAL_MEM_FENCE);
        place = sums.y;
#endif
        const INDEX start = ends(ARGUMENTS, task, 1) - place;
        for (uint rank = ITEM; rank < place && start + rank < selected; rank += GROUP_SIZE)
            store(ARGUMENTS, source(ARGUMENTS, first + chosen[rank], 0, COLUMNS), start + rank, 0, COLUMNS);
#endif
    }
}
