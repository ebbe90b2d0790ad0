// The multiply tile for any GPU. Each item keeps ITEM_ROWS by ITEM_COLUMNS sums, in 4 by 4 squares that are
// spread over the tile so that neighbouring items read neighbouring vectors of local memory:
//
//     +----+----+----+----+
//     | 0  | 1  | 0  | 1  |     a 16 by 16 tile and 4 items with 8 by 8 sums each
//     | 2  | 3  | 2  | 3  |
//     | 0  | 1  | 0  | 1  |     Local memory has two stages: while one slice of the depth is multiplied,
//     | 2  | 3  | 2  | 3  |     the next is on its way.
//     +----+----+----+----+
//
// A small tile may have several TEAMS of items, which share out each slice and add up their sums at the end.

#define ITEMS_DOWN (A_LINES / ITEM_ROWS)
#define ITEMS_ACROSS (B_LINES / ITEM_COLUMNS)
#define TEAM_SIZE (ITEMS_DOWN * ITEMS_ACROSS)
#define STEPS (SLICE_STEPS / TEAMS)
#define A_TILE(stage) a_tiles[stage]
#define B_TILE(stage) b_tiles[stage]
#define SQUARE_ROW(down) (block.row + (down * ITEMS_DOWN + y) * 4)
#define SQUARE_COLUMN(across) (block.column + (across * ITEMS_ACROSS + x) * 4)

// With SHORT_SUMS, one slice's products are summed in the staged type, and only then added to the sums.
#if SHORT_SUMS
#define RUNNING(down, row, across) short_sum_##down##_##row##_##across
#define BEGIN_SLICE(down, row, across) STAGED RUNNING(down, row, across) = 0;
#define END_SLICE(down, row, across) SUM(down, row, across) += WIDENED(RUNNING(down, row, across));
#else
#define RUNNING SUM
#define BEGIN_SLICE(down, row, across)
#define END_SLICE(down, row, across)
#endif
#define READ_LEFT(down) const STAGED left##down = a_tiles[stage][step * A_PITCH + down * ITEMS_DOWN + y];
#define READ_RIGHT(across) const STAGED right##across = b_tiles[stage][step * B_PITCH + across * ITEMS_ACROSS + x];
#define MULTIPLY(down, row, across) \
    RUNNING(down, row, across) = ADD_PRODUCTS((STAGED)left##down.s##row, right##across, RUNNING(down, row, across));

// Teams hand their sums on through the tiles, which are free by then.
#define HANDED(tiles, down, row, across) \
    ((local VECTOR *)tiles)[((down * 4 + row) * (ITEM_COLUMNS / 4) + across) * TEAM_SIZE + member]
#define GIVE_THROUGH_A(down, row, across) HANDED(a_tiles, down, row, across) = SUM(down, row, across);
#define GIVE_THROUGH_B(down, row, across) HANDED(b_tiles, down, row, across) = SUM(down, row, across);
#define TAKE_FROM_A(down, row, across) SUM(down, row, across) += HANDED(a_tiles, down, row, across);
#define TAKE_FROM_B(down, row, across) SUM(down, row, across) += HANDED(b_tiles, down, row, across);

KERNEL_ATTRIBUTES
KERNEL(PARAMETERS) {
    // As two arrays rather than one, these let NVIDIA's compiler make a loop that is 4% faster.
    local STAGED a_tiles[2][SLICE_STEPS * A_PITCH] __attribute__((aligned(4 * sizeof(SCALAR))));
    local STAGED b_tiles[2][SLICE_STEPS * B_PITCH] __attribute__((aligned(4 * sizeof(SCALAR))));
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    const int team = TEAMS > 1 ? ITEM / TEAM_SIZE : 0, member = ITEM - team * TEAM_SIZE;
#if ITEMS_ACROSS % 8 == 0 && ITEMS_DOWN % 4 == 0
    // Each 32 items cover 4 by 8 squares, in the order that lets local memory serve them in the fewest passes.
    const int lane = member % 32, warp = member / 32;
    const int x = warp % (ITEMS_ACROSS / 8) * 8 + lane / 2 % 8;
    const int y = warp / (ITEMS_ACROSS / 8) * 4 + lane / 16 * 2 + lane % 2;
#else
    const int x = member % ITEMS_ACROSS, y = member / ITEMS_ACROSS;
#endif
    DECLARE_LOADERS
    EACH_SUM(DECLARE_SUM)

    EACH_SLICE {
        FETCH_NEXT
        EACH_SUM(BEGIN_SLICE)
        // Compilers read ahead by themselves here, and do it better than when it is written out.
        UNROLL for (int turn = 0; turn < STEPS; turn++) {
            const int step = team * STEPS + turn;
            EACH_ACROSS(READ_RIGHT)
            EACH_DOWN(READ_LEFT)
            EACH_SUM(MULTIPLY)
        }
        EACH_SUM(END_SLICE)
        STAGE_NEXT
    }

#if TEAMS > 1
    // In each round, two teams hand their sums to the first.
    for (int giver = 1; giver < TEAMS; giver += 2) {
        if (team == giver) { EACH_SUM(GIVE_THROUGH_A) }
        if (team == giver + 1) { EACH_SUM(GIVE_THROUGH_B) }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (team == 0) { EACH_SUM(TAKE_FROM_A) }
        if (team == 0 && giver + 1 < TEAMS) { EACH_SUM(TAKE_FROM_B) }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (team) return;
#endif
    EACH_SQUARE(STORE_SQUARE)
}
