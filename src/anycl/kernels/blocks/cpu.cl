// A product with block-quantised weights on a CPU. A task first prepares its rows of activations in scratch memory of
// its own, as [tile of ROWS][step][row]. Then it streams its panels, each of which stays in the cache for all the tiles.

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX strip = DIVIDE(task, column_blocks), first_row = strip * block_rows;
        const INDEX first_column = (task - strip * column_blocks) * block_columns;
        const INDEX row_count = min(block_rows, rows - first_row), slot = this_group * block_rows * step_count;
        global Summary *const summaries = (global Summary *)(summary_words + summary_words_offset) + slot;
        global float *const floats = staged + staged_offset + (INT8 ? 0 : slot * STEP_WEIGHTS);
        VECTOR squares = 0;
        for (INDEX row = 0; row < (row_count + ROWS - 1) / ROWS * ROWS; row++)
            for (INDEX step = 0; step < step_count; step++) {
                const INDEX place = row / ROWS * ROWS * step_count + step * ROWS + row % ROWS;
                VECTOR values[STEP_VECTORS];
                UNROLL for (int at = 0; at < STEP_VECTORS; at++) {
                    values[at] = activations_at(ARGUMENTS, first_row + row, step * STEP_WEIGHTS + at * WIDTH, &squares);
                    if (!INT8) JOIN(vstore, WIDTH)(values[at], at, floats + place * STEP_WEIGHTS);
                }
                if (INT8 || OFFSET_SIGN) summarize(summaries + place, values);
            }
        float factor = 1;
#if NORMALIZES
        FOLD_LANES(SUM, factor, squares)
        factor = NORM_FACTOR(factor);
#endif

        const INDEX end_column = min(first_column + block_columns, columns);
        for (INDEX column = first_column; column < end_column; column += VECTORS * WIDTH) {
            global const uint *panels[VECTORS];
            EACH_PART panels[part] = PANEL_OF(b + b_offset, min(column + part * WIDTH, columns - 1));
            // Between them, the tiles ask for the panels that come next.
            global const char *ahead = (global const char *)panels[0] + ahead_bytes;
            for (INDEX tile = 0; tile < row_count; tile += ROWS) {
                VECTOR sums[ROWS][VECTORS];
                EACH_ROW EACH_PART sums[row][part] = 0;
                _Pragma("unroll 1") for (INDEX step = 0; step < step_count; step++, ahead += ahead_step) {
                    UNROLL for (int line = 0; line < AHEAD_LINES; line++) PREFETCH(ahead + 64 * line);
                    Step steps[VECTORS];
                    EACH_PART fetch_step(ARGUMENTS, steps + part, panels[part], part * WIDTH % PANEL_OUTPUTS, step);
                    const INDEX place = tile * step_count + step * ROWS;
                    add_step(ARGUMENTS, sums, steps, summaries + place, floats + place * STEP_WEIGHTS);
                }
                // A copy, since the loop below would keep the sums in memory throughout.
                VECTOR results[ROWS][VECTORS];
                EACH_ROW EACH_PART results[row][part] = sums[row][part] * factor;
                for (int row = 0; row < min((INDEX)ROWS, row_count - tile); row++)
                    for (INDEX part = 0, at = column; part < VECTORS && at < columns; part++, at += WIDTH)
                        store(ARGUMENTS, results[row][part], first_row + tile + row, at, LANES_BEFORE(at, columns));
            }
        }
    }
}
