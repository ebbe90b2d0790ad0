// The multiply tile of a FragmentUnit. Each sub-group has ITEM_ROWS by ITEM_COLUMNS sums. B is the instruction's left
// operand, so that a lane ends with neighbouring columns of one row, which it stores straight from its registers.

#define A_TILE(stage) a_tiles[stage]
#define B_TILE(stage) b_tiles[stage]
#define SUM(down, across) sum_##down##_##across
#define DECLARE_SUM(down, across) VECTOR SUM(down, across) = 0;
#define READ_ROWS(down) \
    const RUN rows_##down = read_right(a_tiles[stage], A_LAYOUT, A_LINES, first_row + down * RIGHT_LINES, step);
#define READ_COLUMNS(across) \
    const LEFT_FRAGMENT columns_##across = \
        READ_LEFT(b_tiles[stage], B_LAYOUT, B_LINES, first_column + across * LEFT_LINES, step);
#define MULTIPLY(down, across) SUM(down, across) = ADD_PRODUCT(columns_##across, rows_##down, SUM(down, across));
#define STORE_SUM(down, across) \
    STORE_INSIDE(SUM(down, across), block, row + down * RIGHT_LINES, column + across * LEFT_LINES);

KERNEL_ATTRIBUTES
KERNEL(PARAMETERS) {
    local uint4 a_tiles[2][TILE_CHUNKS(A_LINES, TILE_DEPTH)], b_tiles[2][TILE_CHUNKS(B_LINES, TILE_DEPTH)];
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    const int first_row = SUB_GROUP_NUMBER / (B_LINES / ITEM_COLUMNS) * ITEM_ROWS;
    const int first_column = SUB_GROUP_NUMBER % (B_LINES / ITEM_COLUMNS) * ITEM_COLUMNS;
    DECLARE_LOADERS
    EACH_SUM(DECLARE_SUM)

    EACH_SLICE {
        FETCH_NEXT
        UNROLL for (int step = 0; step < TILE_DEPTH / STEP; step++) {
            EACH_DOWN(READ_ROWS)
            EACH_ACROSS(READ_COLUMNS)
            EACH_SUM(MULTIPLY)
        }
        STAGE_NEXT
    }

    const INDEX row = block.row + first_row + OWN_LINE, column = block.column + first_column + OWN_SET * WIDTH;
    EACH_SUM(STORE_SUM)
}
