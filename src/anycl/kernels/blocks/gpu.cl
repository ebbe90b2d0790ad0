// A product of a few rows with block-quantised weights on a GPU. Each item has four outputs, and the members of a team
// take the steps of their depth in turn. The group stages STAGED_STEPS of the activations at a time in local memory, so
// that their expression is evaluated once. Within such a stretch, no item waits for another.

#define STRETCH_VECTORS (STAGED_STEPS * STEP_VECTORS)
#define FEW (GROUP_SIZE < 8 ? GROUP_SIZE : 8)
// One spare vector after each staged step spreads the members over the banks.
#define ROW_VECTORS (VALUE_PITCH / WIDTH)
#define STAGED_AT(row, step) (staged + (row) * ROW_VECTORS + (step) * (STEP_VECTORS + 1))
// Rounding needs the activations early, so they then go ahead of a stretch's first weights on the way from memory.
#define FETCHES_LATE (FETCHES_AHEAD && INT8)
#define FETCH_FIRST(first) fetch_step(ARGUMENTS, &next, panel, lane, min((INDEX)(first + MEMBER), step_count - 1))
#define HAS_SUMMARIES (INT8 || OFFSET_SIGN)
// A vector for each item's sums, the staged rows, a float for each item's squares, and the steps' summaries.
#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS (GROUP_SIZE + ROWS * ROW_VECTORS + \
    (4 * GROUP_SIZE + HAS_SUMMARIES * STAGED_STEPS * ROWS * sizeof(Summary) + 15) / 16)

#ifndef IS_LINK
KERNEL_ATTRIBUTES
#endif
KERNEL(PARAMETERS) {
    LOCAL_ARRAY(VECTOR, scratch, LOCAL_CHUNKS);
    local VECTOR *const staged = scratch + GROUP_SIZE;
    local float *const all_squares = (local float *)(staged + ROWS * ROW_VECTORS);
    local Summary *const summaries = (local Summary *)(all_squares + GROUP_SIZE);
    EACH_TASK(task)
    // Groups that read the same weights are neighbours, so that they meet in the cache.
    const INDEX strip = DIVIDE(task, row_blocks), first_row = (task - strip * row_blocks) * ROWS;
    const INDEX column = (strip * TEAM_STEP + ITEM % TEAM_STEP) * WIDTH;
    global const uint *const panel = PANEL_OF(b + b_offset, min(column, columns - 1));
    const int lane = column % PANEL_OUTPUTS;

    VECTOR sums[ROWS][1], squares = 0;
    Step next;
    if (FETCHES_AHEAD & !FETCHES_LATE) FETCH_FIRST(0);
    EACH_ROW sums[row][0] = 0;
    _Pragma("unroll 1") for (INDEX first = 0; first < step_count; first += STAGED_STEPS) {
        EACH_ROW UNROLL for (int start = 0; start < STRETCH_VECTORS; start += GROUP_SIZE) {
            const int place = start + ITEM;
            if (STRETCH_VECTORS % GROUP_SIZE == 0 || place < STRETCH_VECTORS)
                STAGED_AT(row, place / STEP_VECTORS)[place % STEP_VECTORS] =
                    activations_at(ARGUMENTS, first_row + row, first * STEP_WEIGHTS + place * WIDTH, &squares);
        }
        if (FETCHES_LATE) FETCH_FIRST(first);
        if (NORMALIZES) FOLD_LANES(SUM, all_squares[ITEM], squares)
        barrier(CLK_LOCAL_MEM_FENCE);
        if (HAS_SUMMARIES) {
            // Rounding takes longer than multiplying, so it is done once for all the items that share a step.
            for (int slot = ITEM; slot < STAGED_STEPS * ROWS; slot += GROUP_SIZE) {
                VECTOR values[STEP_VECTORS];
                UNROLL for (int at = 0; at < STEP_VECTORS; at++) values[at] = STAGED_AT(slot % ROWS, slot / ROWS)[at];
                summarize(summaries + slot, values);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        const int count = min((INDEX)STAGED_STEPS, step_count - first);
        _Pragma("unroll 1") for (int own = MEMBER; own < count; own += TEAM) {
            if (!FETCHES_AHEAD) fetch_step(ARGUMENTS, &next, panel, lane, first + own);
            const Step step = next;
            if (FETCHES_AHEAD && own + TEAM < (FETCHES_LATE ? count : step_count - first))
                fetch_step(ARGUMENTS, &next, panel, lane, first + own + TEAM);
            add_step(ARGUMENTS, sums, &step, summaries + own * ROWS, (local const float *)STAGED_AT(0, own));
        }
        if (!INT8) barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (NORMALIZES && ITEM < FEW) {
        float total = 0;
        UNROLL for (int item = 0; item < GROUP_SIZE; item += FEW) total += all_squares[ITEM + item];
        all_squares[ITEM] = total;
    }
    if (NORMALIZES & (TEAM == 1)) barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ROW {
        VECTOR sum = sums[row][0];
        FOLD_TEAM(SUM, sum)
#if NORMALIZES
        float total = 0;
        UNROLL for (int item = 0; item < FEW; item++) total += all_squares[item];
        sum *= NORM_FACTOR(total);
#endif
        if (MEMBER == 0 && column < columns && first_row + row < rows)
            store(ARGUMENTS, sum, first_row + row, column, LANES_BEFORE(column, columns));
    }
}
