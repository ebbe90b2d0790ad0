// A matrix-unit tile is fed from a ring of STAGES slices in local memory. A slice is SLICE_BYTES of depth.

#define STAGE_BYTES ((A_LINES + B_LINES) * SLICE_BYTES)
#define A_TILE(stage) (ring + (stage) * STAGE_BYTES)
#define B_TILE(stage) (A_TILE(stage) + A_LINES * SLICE_BYTES)

#if !B_PACKED
#define START_B
#define FILL_B(at, stage) \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        b_copy(ARGUMENTS, b_matrix, b_lines[turn], at, B_TILE(stage), turn);
#endif

#define LOCATE_LINES \
    global const A_STORED *const a_matrix = a + a_offset + a_start(ARGUMENTS, block.batch, 1); \
    global const B_STORED *const b_matrix = b + b_offset + b_start(ARGUMENTS, block.batch, 1); \
    Place a_lines[A_TURNS], b_lines[B_TURNS]; \
    UNROLL for (int turn = 0; turn < A_TURNS; turn++) \
        a_lines[turn] = a_line_at(ARGUMENTS, block.row + A_LINE(turn)); \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        b_lines[turn] = b_line_at(ARGUMENTS, block.column + B_LINE(turn)); \
    START_B

#define COPY_SLICE(at, stage) \
    UNROLL for (int turn = 0; turn < A_TURNS; turn++) \
        a_copy(ARGUMENTS, a_matrix, a_lines[turn], at, A_TILE(stage), turn); \
    FILL_B(at, stage)

#define CLEARED_SUMS \
    SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4]; \
    UNROLL for (int band = 0; band < SUM_ROWS; band++) \
        UNROLL for (int place = 0; place < ITEM_COLUMNS / 2; place++) sums[band][place / 4][place % 4] = 0;
