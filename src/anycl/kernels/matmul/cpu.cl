// The multiply tile for CPUs: TILE_ROWS rows by one panel of VECTORS vectors, held in registers.
//
// B is packed as [panel][step][PANEL], and a task reads its panels once from start to end, block_steps steps
// at a time. That block stays in the first-level cache while every tile of the task's rows passes over it,
// and meanwhile the next block is fetched. A is read where it lies, and stays in the second-level cache.
// A step is one element of the depth, or four bytes that travel as one int.

#define PANEL (VECTORS * WIDTH)
#if STEP_DEPTH == 1
#define A_STEP(from, step) ((from)[(step) * A_STEP_STRIDE])
#define ADD_STEP ACCUMULATE
#else
#define A_STEP(from, step) as_int(vload4(step, from))
#define ADD_STEP add_dots
#endif
// A unit that multiplies a word in two halves has A's halves made ahead, for this many steps and with whole
// vectors. In the inner loop that would take a fifth of the instructions.
#define SPLIT_STEPS 64
// The last vector may overlap the one before it.
#define SPLIT_ROWS(lanes) \
    _Pragma("nounroll") for (int next = 0; next < run; next += lanes) { \
        typedef int __attribute__((vector_size(4 * lanes), aligned(1))) Words; \
        const int first = min(next, (int)run - lanes); \
        UNROLL for (int row = 0; row < TILE_ROWS; row++) { \
            const Words words = *(global const Words *)(from[row] + first * STEP_DEPTH); \
            UNROLL for (int odd = 0; odd < 2; odd++) *(Words *)&halves[row][odd][first] = LEFT_HALF(words, odd); \
        } \
    }

APART void finish_tile(PARAMETERS, const VECTOR *sums, INDEX batch, INDEX first_row, int row_count, INDEX column) {
    _Pragma("unroll 1") for (INDEX at = column; at < min(column + PANEL, columns); at += WIDTH, sums++)
        _Pragma("unroll 1") for (int row = 0; row < row_count; row++)
            store(ARGUMENTS, sums[row * VECTORS], batch, first_row + row, at, LANES_BEFORE(at, columns));
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX strip = DIVIDE(task, column_blocks), batch = DIVIDE(strip, row_blocks);
        const INDEX first_row = (strip - batch * row_blocks) * block_rows;
        const INDEX first_column = (task - strip * column_blocks) * block_columns;
        const INDEX end_column = min(first_column + block_columns, columns);
        const int row_count = min(block_rows, rows - first_row);
        global const A_STORED *const matrix = a + a_offset + a_start(ARGUMENTS, batch, 1);
#if B_PACKED
        B_STORED block[MOST_STEPS * PANEL] __attribute__((aligned(64)));
#else
        global const B_STORED *block = b + b_offset + b_start(ARGUMENTS, batch, 1) + (long)first_column * steps;
#endif

        // A tile that runs over the edge repeats the last row.
        Place places[MOST_ROWS];
        const int padded_count = (row_count + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
#if PATCHES && !PATCHES_TRANSPOSED
        // Along a line of the result, each window is one stride after the last.
        for (int row = 0; row < row_count;) {
            Place window = window_at(ARGUMENTS, first_row + row);
            const int line_end = min((DIVIDE(first_row + row, out_width) + 1) * out_width - first_row, (INDEX)row_count);
            for (; row < line_end; row++, window += PLACE(step_x * x_stride, 0, step_x)) places[row] = window;
        }
        for (int row = row_count; row < padded_count; row++) places[row] = places[row_count - 1];
#else
        for (int row = 0; row < padded_count; row++) {
#if PATCHES_TRANSPOSED
            places[row] = tap_at(ARGUMENTS, min(first_row + row, rows - 1));
#else
            places[row] = PLACE(min(first_row + row, rows - 1) * a_row_stride, 0, 0);
#endif
        }
#endif

        VECTOR partial[MOST_ROWS * VECTORS];
        for (INDEX column = first_column; column < end_column; column += PANEL)
            for (INDEX begin = 0, end; begin < steps; begin = end) {
                // A panel that nobody needs is passed over in one block, and still runs the epilogue.
                end = IS_NEEDED(first_row, row_count, column, PANEL) ? min(begin + block_steps, steps) : steps;
#if B_PACKED
                unpack_block(ARGUMENTS, block, column, begin, end);
                // The next panel's words, in step with this one's depth.
                global const char *ahead =
                    (global const char *)(PANEL_OF(b + b_offset, column + PANEL)) + begin * packed_line_bytes;
#else
                global const B_STORED *const next_block = block + (end - begin) * PANEL;
                global const char *ahead = TILE_ROWS == 1 ?
                    (global const char *)block + 4096 : (global const char *)next_block;
#endif
                for (int tile = 0; tile < row_count; tile += TILE_ROWS) {
                    VECTOR sums[TILE_ROWS][VECTORS];
                    UNROLL for (int row = 0; row < TILE_ROWS; row++)
                        UNROLL for (int part = 0; part < VECTORS; part++) sums[row][part] = (VECTOR)0;
                    B_SPACE const B_STORED *line = block;
                    const bool needed = IS_NEEDED(first_row + tile, TILE_ROWS, column, PANEL);
                    for (INDEX at = begin, run; needed && at < end; at += run) {
                        global const A_STORED *from[TILE_ROWS];
#if PATCHES_TRANSPOSED
                        // No window overhangs the images here.
                        const Place window = window_at(ARGUMENTS, at);
                        run = min(end, (DIVIDE(at, out_width) + 1) * out_width) - at;
                        UNROLL for (int row = 0; row < TILE_ROWS; row++)
                            from[row] = matrix + OFFSET(window) + OFFSET(places[tile + row]);
#elif PATCHES
                        const Place tap = tap_at(ARGUMENTS, at * STEP_DEPTH);
                        run = min(end, (DIVIDE(at * STEP_DEPTH, channels) + 1) * channels / STEP_DEPTH) - at;
                        UNROLL for (int row = 0; row < TILE_ROWS; row++) {
                            const Place window = places[tile + row];
                            from[row] = !OVERHANGS || IN_IMAGE(window, tap) ?
                                matrix + OFFSET(window) + OFFSET(tap) : border + border_offset;
                        }
#else
                        run = end - at;
                        UNROLL for (int row = 0; row < TILE_ROWS; row++)
                            from[row] = matrix + OFFSET(places[tile + row]) + at * STEP_DEPTH;
#endif
#if IN_HALVES
                        run = min(run, (INDEX)SPLIT_STEPS);
                        int halves[TILE_ROWS][2][SPLIT_STEPS] __attribute__((aligned(64)));
                        if (run >= WIDTH) SPLIT_ROWS(WIDTH)
                        else if (run >= 4) SPLIT_ROWS(4)
                        else SPLIT_ROWS(1)
                        _Pragma("nounroll")
                        for (long step = 0; step < run; step++, line += PANEL, ahead += ahead_step) {
                            UNROLL for (int part = 0; part < AHEAD_LINES; part++) PREFETCH(ahead + 64 * part);
                            UNROLL for (int odd = 0; odd < 2; odd++) {
                                VECTOR right[VECTORS];
                                UNROLL for (int part = 0; part < VECTORS; part++)
                                    right[part] = RIGHT_HALF(B_VECTOR(line + part * WIDTH), odd);
                                UNROLL for (int row = 0; row < TILE_ROWS; row++)
                                    UNROLL for (int part = 0; part < VECTORS; part++)
                                        ADD_HALF(sums[row][part], (VECTOR)halves[row][odd][step], right[part]);
                            }
                        }
#else
                        _Pragma("unroll 2")
                        for (long step = 0; step < run; step++, line += PANEL, ahead += ahead_step) {
                            VECTOR right[VECTORS];
                            UNROLL for (int part = 0; part < VECTORS; part++)
                                right[part] = B_VECTOR(line + part * WIDTH);
                            UNROLL for (int part = 0; part < AHEAD_LINES; part++) PREFETCH(ahead + 64 * part);
                            UNROLL for (int row = 0; row < TILE_ROWS; row++) {
                                const VECTOR factor = (VECTOR)A_STEP(from[row], step);
                                UNROLL for (int part = 0; part < VECTORS; part++)
                                    sums[row][part] = ADD_STEP(factor, right[part], sums[row][part]);
                            }
                        }
#endif
                    }
                    // With one block there is nothing to carry over, so every tile uses the same few cache lines.
                    VECTOR *const slot = partial + (steps <= block_steps ? 0 : tile * VECTORS);
                    if (begin) {
                        UNROLL for (int row = 0; row < TILE_ROWS; row++)
                            UNROLL for (int part = 0; part < VECTORS; part++)
                                sums[row][part] += slot[row * VECTORS + part];
                    }
                    UNROLL for (int row = 0; row < TILE_ROWS; row++)
                        UNROLL for (int part = 0; part < VECTORS; part++)
                            slot[row * VECTORS + part] = sums[row][part];
                    if (end == steps)
                        finish_tile(ARGUMENTS, slot, batch, first_row + tile,
                            min(TILE_ROWS, row_count - tile), column);
                }
#if !B_PACKED
                block = next_block;
#endif
            }
    }
}
