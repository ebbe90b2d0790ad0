// Reduces `source` over its `reduced` index, for each `kept` one. A long reduction is cut into parts, whose
// results a second launch reduces. Each item keeps SPAN sums, so that SPAN loads are in flight.

// A long sum of similar floats drifts, since every addition rounds the same way. So only a STRETCH of values is
// added up plainly. Each stretch then joins the total by Kahan's method, which keeps what rounding has `lost`.
#if COMPENSATED
#define ADD_STRETCH(total, lost, stretch) { \
    const VECTOR added = (stretch) + lost, next = total + added; \
    lost = fabs(next) < (VECTOR)INFINITY ? added - (next - total) : (VECTOR)0; \
    total = next; }
#else
#define ADD_STRETCH(total, lost, stretch) total = COMBINE(total, stretch);
#endif

KERNEL(PARAMETERS) {
#if ALONG
    // Lanes and team members lie along the reduced index.
    TEAM_SCRATCH(SCALAR);
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, kept_blocks);
        const INDEX kept = (task - part * kept_blocks) * (GROUP_SIZE / TEAM) + ITEM / TEAM;
        const INDEX end = kept < kept_count ? min((part + 1) * part_size, reduced_count) : 0;
        const INDEX last_whole = end - ((SPAN - 1) * TEAM + 1) * WIDTH;
        VECTOR total = (VECTOR)(IDENTITY), lost = (VECTOR)0, rest = (VECTOR)(IDENTITY);
        INDEX at = part * part_size + MEMBER * WIDTH;
        while (at <= last_whole) {
            VECTOR sums[SPAN];
            UNROLL for (int turn = 0; turn < SPAN; turn++) sums[turn] = (VECTOR)(IDENTITY);
            for (int step = 0; step < STRETCH && at <= last_whole; step++, at += SPAN * TEAM * WIDTH) {
                UNROLL for (int turn = 0; turn < SPAN; turn++) {
                    const VECTOR value = source(ARGUMENTS, kept, at + turn * TEAM * WIDTH, WIDTH);
                    sums[turn] = COMBINE(sums[turn], value);
                }
            }
            UNROLL for (int turn = 1; turn < SPAN; turn++) sums[0] = COMBINE(sums[0], sums[turn]);
            ADD_STRETCH(total, lost, sums[0])
        }
        for (; at < end; at += TEAM * WIDTH) {
            const int count = LANES_BEFORE(at, end);
            const VECTOR value = FILL_LANES(source(ARGUMENTS, kept, at, count), count, IDENTITY);
            rest = COMBINE(rest, value);
        }
        ADD_STRETCH(total, lost, rest)
        SCALAR result;
        FOLD_LANES(COMBINE, result, total)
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
        VECTOR result = (VECTOR)(IDENTITY), lost = (VECTOR)0, rest = (VECTOR)(IDENTITY);
        INDEX at = part * part_size + MEMBER;
        for (; at < end - (STRETCH - 1) * TEAM; at += STRETCH * TEAM) {
            VECTOR values[STRETCH];
            UNROLL for (int turn = 0; turn < STRETCH; turn++) values[turn] = source(ARGUMENTS, at + turn * TEAM, kept, count);
            UNROLL for (int turn = 1; turn < STRETCH; turn++) values[0] = COMBINE(values[0], values[turn]);
            ADD_STRETCH(result, lost, values[0])
        }
        for (; at < end; at += TEAM) {
            const VECTOR value = source(ARGUMENTS, at, kept, count);
            rest = COMBINE(rest, value);
        }
        ADD_STRETCH(result, lost, rest)
        FOLD_TEAM(COMBINE, result)
        if (MEMBER == 0 && kept < kept_count) store(ARGUMENTS, result, part, kept, count);
    }
#else
    // A long stretch of the kept index at a time, which is how a CPU's prefetcher wants to read.
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, kept_blocks), first = (task - part * kept_blocks) * SPAN * WIDTH;
        const INDEX end = min((part + 1) * part_size, reduced_count);
        const int vectors = min((INDEX)SPAN, (kept_count - first + WIDTH - 1) / WIDTH);
        VECTOR sums[SPAN], totals[SPAN], lost[SPAN];
        for (int slot = 0; slot < vectors; slot++) {
            sums[slot] = totals[slot] = (VECTOR)(IDENTITY);
            lost[slot] = (VECTOR)0;
        }
        for (INDEX start = part * part_size; start < end; start += STRETCH) {
            for (INDEX at = start; at < min(start + STRETCH, end); at++)
                for (int slot = 0; slot < vectors; slot++) {
                    const INDEX kept = first + slot * WIDTH;
                    const VECTOR value = source(ARGUMENTS, at, kept, LANES_BEFORE(kept, kept_count));
                    sums[slot] = COMBINE(sums[slot], value);
                }
            for (int slot = 0; slot < vectors; slot++) {
                ADD_STRETCH(totals[slot], lost[slot], sums[slot])
                sums[slot] = (VECTOR)(IDENTITY);
            }
        }
        for (int slot = 0; slot < vectors; slot++) {
            const INDEX kept = first + slot * WIDTH;
            store(ARGUMENTS, totals[slot], part, kept, LANES_BEFORE(kept, kept_count));
        }
    }
#endif
}
