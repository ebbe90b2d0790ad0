// Forward substitution. A task solves for SPAN vectors of neighbouring columns of one system, through all the rows.
// `matrix` is never asked for an element above the diagonal, nor for one on a unit diagonal.

#define COLUMNS (SPAN * WIDTH)

KERNEL(PARAMETERS) {
#if TOGETHER
    // Each item holds one row of the right-hand side. STEP rows at a time are solved, by one item for each
    // column, and then taken off all the rows below.
    local SCALAR panel[GROUP_SIZE][STEP + 1];
    local VECTOR solved[STEP][SPAN];
    EACH_TASK(task) {
        const INDEX system = DIVIDE(task, blocks), first = (task - system * blocks) * COLUMNS;
        VECTOR rest[SPAN];
        UNROLL for (int slot = 0; slot < SPAN; slot++) {
            const INDEX column = first + slot * WIDTH;
            const bool exists = ITEM < order && column < columns;
            rest[slot] = exists ? right(ARGUMENTS, system, ITEM, column, LANES_BEFORE(column, columns)) : (VECTOR)0;
        }
        // PoCL miscompiles these barriers in a loop that might not run at all.
        int top = 0;
        do {
            UNROLL for (int turn = 0; turn < STEP; turn++) {
                const int row = ROW_MAJOR ? (turn * GROUP_SIZE + ITEM) / STEP : ITEM;
                const int place = ROW_MAJOR ? ITEM % STEP : turn, at = top + place;
                const bool stored = row < order && at + UNIT_DIAGONAL <= row;
                panel[row][place] = stored ? matrix(ARGUMENTS, system, row, at, 1) : (SCALAR)(at == row);
            }
            if (ITEM >= top && ITEM < top + STEP) {
                UNROLL for (int slot = 0; slot < SPAN; slot++) solved[ITEM - top][slot] = rest[slot];
            }
            // The result may overwrite the right-hand side, which other items have read.
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
            if (ITEM < COLUMNS) {
                local SCALAR *lane = (local SCALAR *)solved + ITEM;
                SCALAR x[STEP];
                UNROLL for (int row = 0; row < STEP; row++) {
                    x[row] = lane[row * COLUMNS];
                    UNROLL for (int at = 0; at < STEP; at++)
                        if (at < row) x[row] = MULTIPLY_ADD(-panel[top + row][at], x[at], x[row]);
                    if (!UNIT_DIAGONAL) x[row] /= panel[top + row][row];
                }
                UNROLL for (int row = 0; row < STEP; row++) {
                    lane[row * COLUMNS] = x[row];
                    if (top + row < order && first + ITEM < columns)
                        store(ARGUMENTS, x[row], system, top + row, first + ITEM, 1);
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            if (ITEM >= top + STEP) {
                UNROLL for (int at = 0; at < STEP; at++) {
                    const VECTOR factor = (VECTOR)(-panel[ITEM][at]);
                    UNROLL for (int slot = 0; slot < SPAN; slot++)
                        rest[slot] = MULTIPLY_ADD(factor, solved[at][slot], rest[slot]);
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        } while ((top += STEP) < order);
    }
#else
    // One item goes down the rows alone.
    EACH_TASK(task) {
        const INDEX piece = task * GROUP_SIZE + ITEM, system = DIVIDE(piece, blocks);
        const INDEX first = (piece - system * blocks) * COLUMNS;
        if (system >= systems) return;
#if BAND
        global VECTOR *solved = scratch + scratch_offset + piece * order;
#define FIRST_IN(row) max((row) - reach, (INDEX)0)
#define ELEMENT(row, at) matrix(ARGUMENTS, system, (at) - (row) + reach, row, 1)
#else
        VECTOR solved[MOST_ROWS * SPAN];
#define FIRST_IN(row) 0
#define ELEMENT(row, at) matrix(ARGUMENTS, system, row, at, 1)
#endif
        for (INDEX row = 0; row < order; row++) {
            VECTOR rest[SPAN];
            UNROLL for (int slot = 0; slot < SPAN; slot++) {
                const INDEX column = first + slot * WIDTH;
                rest[slot] = column < columns ?
                    right(ARGUMENTS, system, row, column, LANES_BEFORE(column, columns)) : (VECTOR)0;
            }
            for (INDEX at = FIRST_IN(row); at < row; at++) {
                const VECTOR factor = (VECTOR)(-ELEMENT(row, at));
                UNROLL for (int slot = 0; slot < SPAN; slot++)
                    rest[slot] = MULTIPLY_ADD(factor, solved[at * SPAN + slot], rest[slot]);
            }
            const SCALAR diagonal = UNIT_DIAGONAL ? 1 : ELEMENT(row, row);
            UNROLL for (int slot = 0; slot < SPAN; slot++) {
                const INDEX column = first + slot * WIDTH;
                const VECTOR x = solved[row * SPAN + slot] = rest[slot] / diagonal;
                if (column < columns) store(ARGUMENTS, x, system, row, column, LANES_BEFORE(column, columns));
            }
        }
    }
#endif
}
