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
#define STEPS (TILE_DEPTH / TEAMS)
#define EACH_SUM(row, part) \
    UNROLL for (int row = 0; row < ITEM_ROWS; row++) UNROLL for (int part = 0; part < ITEM_COLUMNS / 4; part++)

#define FETCH(at) \
    UNROLL for (int turn = 0; turn < A_TURNS; turn++) \
        if (A_HAS_TURN(turn)) a_chunks[turn] = a_fetch(ARGUMENTS, a_matrix, a_lines[turn], (at) + A_DEPTH(turn)); \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        if (B_HAS_TURN(turn)) b_chunks[turn] = b_fetch(ARGUMENTS, b_matrix, b_lines[turn], (at) + B_DEPTH(turn));

#define STAGE(stage) \
    UNROLL for (int turn = 0; turn < A_TURNS; turn++) \
        if (A_HAS_TURN(turn)) a_stage(a_tiles[stage], a_chunks[turn], turn); \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        if (B_HAS_TURN(turn)) b_stage(b_tiles[stage], b_chunks[turn], turn); \
    barrier(CLK_LOCAL_MEM_FENCE);

KERNEL(PARAMETERS) {
    // As two arrays rather than one, these let NVIDIA's compiler make a loop that is 4% faster.
    local VECTOR a_tiles[2][TILE_DEPTH * A_PITCH], b_tiles[2][TILE_DEPTH * B_PITCH];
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
    global const A_STORED *const a_matrix = a + a_offset + a_start(ARGUMENTS, block.batch, 1);
    global const B_STORED *const b_matrix = b + b_offset + b_start(ARGUMENTS, block.batch, 1);
    Place a_lines[A_TURNS], b_lines[B_TURNS];
    UNROLL for (int turn = 0; turn < A_TURNS; turn++)
        a_lines[turn] = a_line_at(ARGUMENTS, block.row + A_LINE(turn));
    UNROLL for (int turn = 0; turn < B_TURNS; turn++)
        b_lines[turn] = b_line_at(ARGUMENTS, block.column + B_LINE(turn));

    VECTOR sums[ITEM_ROWS][ITEM_COLUMNS / 4];
    EACH_SUM(row, part) sums[row][part] = (VECTOR)0;
    A_STORED_CHUNK a_chunks[A_TURNS];
    B_STORED_CHUNK b_chunks[B_TURNS];
    FETCH(block.begin)
    STAGE(0)
    int stage = 0;
    for (INDEX at = block.begin + TILE_DEPTH; at < block.end + TILE_DEPTH; at += TILE_DEPTH) {
        FETCH(at < block.end ? at : block.begin)  // a needless last fetch costs less than a branch
        // Compilers read ahead by themselves here, and do it better than when it is written out.
        UNROLL for (int turn = 0; turn < STEPS; turn++) {
            const int step = team * STEPS + turn;
            VECTOR right[ITEM_COLUMNS / 4];
            UNROLL for (int part = 0; part < ITEM_COLUMNS / 4; part++)
                right[part] = b_tiles[stage][step * B_PITCH + part * ITEMS_ACROSS + x];
            UNROLL for (int square = 0; square < ITEM_ROWS / 4; square++) {
                const VECTOR four = a_tiles[stage][step * A_PITCH + square * ITEMS_DOWN + y];
                const SCALAR factors[4] = {four.x, four.y, four.z, four.w};
                UNROLL for (int row = 0; row < 4; row++)
                    UNROLL for (int part = 0; part < ITEM_COLUMNS / 4; part++)
                        sums[square * 4 + row][part] =
                            ACCUMULATE((VECTOR)factors[row], right[part], sums[square * 4 + row][part]);
            }
        }
        stage ^= 1;
        STAGE(stage)
    }

#if TEAMS > 1
    // In each round, two teams hand their sums to the first, through the tiles that are now free.
#define HANDED(tiles, row, part) ((local VECTOR *)tiles)[((row) * (ITEM_COLUMNS / 4) + (part)) * TEAM_SIZE + member]
    for (int giver = 1; giver < TEAMS; giver += 2) {
        if (team == giver) EACH_SUM(row, part) HANDED(a_tiles, row, part) = sums[row][part];
        if (team == giver + 1) EACH_SUM(row, part) HANDED(b_tiles, row, part) = sums[row][part];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (team == 0) EACH_SUM(row, part) sums[row][part] += HANDED(a_tiles, row, part);
        if (team == 0 && giver + 1 < TEAMS) EACH_SUM(row, part) sums[row][part] += HANDED(b_tiles, row, part);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (team) return;
#endif
    UNROLL for (int square = 0; square < ITEM_ROWS / 4; square++)
        UNROLL for (int part = 0; part < ITEM_COLUMNS / 4; part++) {
            const INDEX top = block.row + (square * ITEMS_DOWN + y) * 4,
                first = block.column + (part * ITEMS_ACROSS + x) * 4;
            if (top + 4 <= rows && first + 4 <= columns) {
                // With no branch between them, the epilogue's loads for all four rows are in flight together.
                UNROLL for (int row = 0; row < 4; row++)
                    store(ARGUMENTS, sums[square * 4 + row][part], block.slot, top + row, first, 4);
            } else {
                _Pragma("unroll 1") for (int row = 0; row < 4; row++) {
                    VECTOR value = sums[square * 4][part];
                    UNROLL for (int other = 1; other < 4; other++)
                        value = row == other ? sums[square * 4 + other][part] : value;
                    STORE_INSIDE(value, block, top + row, first);
                }
            }
        }
}
