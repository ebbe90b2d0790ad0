// Reduces `source` over its `reduced` index, for each `kept` one. A long reduction is cut into parts, whose
// results a second launch reduces. Each item keeps SPAN sums, so that SPAN loads are in flight.

KERNEL(PARAMETERS) {
#if ALONG
    // Lanes and team members lie along the reduced index.
    TEAM_SCRATCH(SCALAR);
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, kept_blocks);
        const INDEX kept = (task - part * kept_blocks) * (GROUP_SIZE / TEAM) + ITEM / TEAM;
        const INDEX end = kept < kept_count ? min((part + 1) * part_size, reduced_count) : 0;
        VECTOR sums[SPAN];
        UNROLL for (int turn = 0; turn < SPAN; turn++) sums[turn] = (VECTOR)(IDENTITY);
        INDEX at = part * part_size + MEMBER * WIDTH;
        for (; at + ((SPAN - 1) * TEAM + 1) * WIDTH <= end; at += SPAN * TEAM * WIDTH) {
            UNROLL for (int turn = 0; turn < SPAN; turn++) {
                const VECTOR value = source(ARGUMENTS, kept, at + turn * TEAM * WIDTH, WIDTH);
                sums[turn] = COMBINE(sums[turn], value);
            }
        }
        for (; at < end; at += TEAM * WIDTH) {
            const int count = LANES_BEFORE(at, end);
            const VECTOR value = FILL_LANES(source(ARGUMENTS, kept, at, count), count, IDENTITY);
            sums[0] = COMBINE(sums[0], value);
        }
        UNROLL for (int turn = 1; turn < SPAN; turn++) sums[0] = COMBINE(sums[0], sums[turn]);
        SCALAR result;
        FOLD_LANES(COMBINE, result, sums[0])
        FOLD_TEAM(COMBINE, result)
        if (MEMBER == 0 && kept < kept_count) store(ARGUMENTS, result, part, kept, 1);
    }
#elif USES_WORK_GROUPS
    // Lanes and neighbouring items lie along the kept index, and a team's members take turns at the reduced one.
    TEAM_SCRATCH(VECTOR);
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, kept_blocks);
        const INDEX kept = ((task - part * kept_blocks) * TEAM_STEP + ITEM % TEAM_STEP) * WIDTH;
        const INDEX end = kept < kept_count ? min((part + 1) * part_size, reduced_count) : 0;
        const int count = LANES_BEFORE(kept, kept_count);
        VECTOR result = (VECTOR)(IDENTITY);
        _Pragma("unroll 8") for (INDEX at = part * part_size + MEMBER; at < end; at += TEAM) {
            const VECTOR value = source(ARGUMENTS, at, kept, count);
            result = COMBINE(result, value);
        }
        FOLD_TEAM(COMBINE, result)
        if (MEMBER == 0 && kept < kept_count) store(ARGUMENTS, result, part, kept, count);
    }
#else
    // A long stretch of the kept index at a time, which is how a CPU's prefetcher wants to read.
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, kept_blocks), first = (task - part * kept_blocks) * SPAN * WIDTH;
        const INDEX end = min((part + 1) * part_size, reduced_count);
        const int vectors = min((INDEX)SPAN, (kept_count - first + WIDTH - 1) / WIDTH);
        VECTOR sums[SPAN];
        for (int slot = 0; slot < vectors; slot++) sums[slot] = (VECTOR)(IDENTITY);
        for (INDEX at = part * part_size; at < end; at++)
            for (int slot = 0; slot < vectors; slot++) {
                const INDEX kept = first + slot * WIDTH;
                const VECTOR value = source(ARGUMENTS, at, kept, LANES_BEFORE(kept, kept_count));
                sums[slot] = COMBINE(sums[slot], value);
            }
        for (int slot = 0; slot < vectors; slot++) {
            const INDEX kept = first + slot * WIDTH;
            store(ARGUMENTS, sums[slot], part, kept, LANES_BEFORE(kept, kept_count));
        }
    }
#endif
}
