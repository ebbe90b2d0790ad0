// The running reduction of each row of `source`. A long row is cut into parts: a first launch stores only
// their TOTALS, and a later one starts each part from what the earlier parts have CARRIED up to it.

#if CARRIED
#define START(row, count) (part && (row) < rows ? carried(ARGUMENTS, part - 1, row, count) : (VECTOR)(IDENTITY))
#else
#define START(row, count) (VECTOR)(IDENTITY)
#endif

KERNEL(PARAMETERS) {
#if TEAM == 1
    // An item walks down SPAN vectors, whose lanes are neighbouring rows.
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, row_blocks), end = min((part + 1) * part_size, columns);
        const INDEX first = ((task - part * row_blocks) * GROUP_SIZE + ITEM) * SPAN * WIDTH;
        const int vectors = min((INDEX)SPAN, (rows - first + WIDTH - 1) / WIDTH);
        VECTOR sums[SPAN];
#define EACH_VECTOR \
    for (INDEX slot = 0, row = first; slot < SPAN && slot < vectors; slot++, row += WIDTH)
        EACH_VECTOR sums[slot] = START(row, LANES_BEFORE(row, rows));
        for (INDEX column = part * part_size; column < end; column++)
            EACH_VECTOR {
                const VECTOR value = source(ARGUMENTS, column, row, LANES_BEFORE(row, rows));
                sums[slot] = COMBINE(sums[slot], value);
                if (!TOTALS) store(ARGUMENTS, sums[slot], column, row, LANES_BEFORE(row, rows));
            }
        if (TOTALS) EACH_VECTOR store(ARGUMENTS, sums[slot], part, row, LANES_BEFORE(row, rows));
    }
#else
    // Each member of a row's team sums SPAN neighbours, and the team then scans the members' sums.
    local SCALAR totals[GROUP_SIZE];
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, row_blocks), end = min((part + 1) * part_size, columns);
        const INDEX row = (task - part * row_blocks) * (GROUP_SIZE / TEAM) + ITEM / TEAM;
        SCALAR carry = START(row, 1);
        for (INDEX start = part * part_size; start < end; start += TEAM * SPAN) {
            const INDEX first = start + MEMBER * SPAN, count = row < rows ? end - first : 0;
            SCALAR sums[SPAN], sum = IDENTITY;
            UNROLL for (int turn = 0; turn < SPAN; turn++) {
                const SCALAR value = turn < count ? source(ARGUMENTS, first + turn, row, 1) : IDENTITY;
                sums[turn] = sum = COMBINE(sum, value);
            }
            totals[ITEM] = sum;
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int distance = 1; distance < TEAM; distance *= 2) {
                const SCALAR earlier = MEMBER >= distance ? totals[ITEM - distance] : IDENTITY;
                barrier(CLK_LOCAL_MEM_FENCE);
                totals[ITEM] = sum = COMBINE(earlier, sum);
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            const SCALAR earlier = MEMBER ? totals[ITEM - 1] : IDENTITY, all = totals[ITEM - MEMBER + TEAM - 1];
            const SCALAR before = COMBINE(carry, earlier);
            carry = COMBINE(carry, all);
            UNROLL for (int turn = 0; turn < SPAN; turn++)
                if (!TOTALS && turn < count) store(ARGUMENTS, COMBINE(before, sums[turn]), first + turn, row, 1);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (TOTALS && MEMBER == 0 && row < rows) store(ARGUMENTS, carry, part, row, 1);
    }
#endif
}
