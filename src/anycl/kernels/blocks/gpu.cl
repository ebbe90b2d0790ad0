// A product of a few rows with block-quantised weights on a GPU. Each item has four outputs, and a team shares out their
// depth: in one pass each member takes a step. The group stages a pass's activations in local memory, so that their
// expression is evaluated once. The loads of the next pass are on their way while this one is multiplied.

#define PASS_VECTORS (TEAM * STEP_VECTORS)
#define TURNS ((PASS_VECTORS + GROUP_SIZE - 1) / GROUP_SIZE)
#define EACH_TURN \
    UNROLL for (int turn = 0, place = ITEM; turn < TURNS; turn++, place += GROUP_SIZE) \
        if (PASS_VECTORS % GROUP_SIZE == 0 || place < PASS_VECTORS)
#define FETCH_WEIGHTS(first) fetch_step(ARGUMENTS, &next, panel, lane, min((first) + MEMBER, step_count - 1))
#define FETCH_ACTIVATIONS(first) EACH_ROW EACH_TURN \
    fetched[row][turn] = activations_at(ARGUMENTS, first_row + row, (first) * STEP_WEIGHTS + place * WIDTH, &squares)
#define FEW (GROUP_SIZE < 8 ? GROUP_SIZE : 8)
// One spare vector after each staged step spreads the members over the banks.
#define ROW_VECTORS (VALUE_PITCH / WIDTH)
// A vector for each item's sums, the staged rows, a float for each item's squares, and the steps' summaries.
#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS (GROUP_SIZE + ROWS * ROW_VECTORS + (4 * GROUP_SIZE + TEAM * ROWS * sizeof(Summary) + 15) / 16)

#ifndef IS_LINK
KERNEL_ATTRIBUTES
#endif
KERNEL(PARAMETERS) {
    LOCAL_ARRAY(VECTOR, scratch, LOCAL_CHUNKS);
    local VECTOR *const staged = scratch + GROUP_SIZE, *const own = staged + MEMBER * (STEP_VECTORS + 1);
    local float *const all_squares = (local float *)(staged + ROWS * ROW_VECTORS);
    local Summary *const summaries = (local Summary *)(all_squares + GROUP_SIZE);
    EACH_TASK(task)
    // Groups that read the same weights are neighbours, so that they meet in the cache.
    const INDEX strip = DIVIDE(task, row_blocks), first_row = (task - strip * row_blocks) * ROWS;
    const INDEX column = (strip * TEAM_STEP + ITEM % TEAM_STEP) * WIDTH;
    global const uint *const panel = PANEL_OF(b + b_offset, min(column, columns - 1));
    const int lane = column % PANEL_OUTPUTS;

    VECTOR sums[ROWS][1], fetched[ROWS][TURNS], squares = 0;
    Step next;
    if (FETCHES_AHEAD) FETCH_WEIGHTS(0);
    FETCH_ACTIVATIONS(0);
    EACH_ROW sums[row][0] = 0;
    _Pragma("unroll 1") for (INDEX first = 0; first < step_count; first += TEAM) {
        EACH_ROW EACH_TURN staged[row * ROW_VECTORS + place + place / STEP_VECTORS] = fetched[row][turn];
        if (NORMALIZES) FOLD_LANES(SUM, all_squares[ITEM], squares)
        barrier(CLK_LOCAL_MEM_FENCE);
        if (INT8 || OFFSET_SIGN) {
            // Rounding takes longer than multiplying, so it is done once for all the items that share a step.
            for (int slot = ITEM; slot < TEAM * ROWS; slot += GROUP_SIZE) {
                VECTOR values[STEP_VECTORS];
                UNROLL for (int at = 0; at < STEP_VECTORS; at++)
                    values[at] = staged[slot % ROWS * ROW_VECTORS + slot / ROWS * (STEP_VECTORS + 1) + at];
                summarize(summaries + slot, values);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (!FETCHES_AHEAD) FETCH_WEIGHTS(first);
        const Step step = next;
        if (first + TEAM < step_count) {
            if (FETCHES_AHEAD) FETCH_WEIGHTS(first + TEAM);
            FETCH_ACTIVATIONS(first + TEAM);
        }
        if (first + MEMBER < step_count)
            add_step(ARGUMENTS, sums, &step, summaries + MEMBER * ROWS, (local const float *)own);
        if (!INT8) barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (NORMALIZES && ITEM < FEW) {
        float total = 0;
        UNROLL for (int item = 0; item < GROUP_SIZE; item += FEW) total += all_squares[ITEM + item];
        all_squares[ITEM] = total;
    }
    if (NORMALIZES && TEAM == 1) barrier(CLK_LOCAL_MEM_FENCE);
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
