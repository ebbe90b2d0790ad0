// A multiply tile with no local memory and no barrier, for GPUs on which those are slow. Four neighbouring items
// share 16 rows. Each fetches a 4 by 4 square of A, and gets the other three from its neighbours' registers.

#define ITEMS_ACROSS (B_LINES / ITEM_COLUMNS)
#define PARTS (ITEM_COLUMNS / 4)
#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)

// Fills square[line][step] for four lines from `first` on, and four steps of the depth from `at` on.
#define FETCH_SQUARE(x, X, square, first, at) \
    EACH(turn, 4) { \
        const Place line = x##_line_at(ARGUMENTS, (first) + turn * X##_ALONG_DEPTH); \
        const float4 chunk = X##_DECODE(x##_fetch(ARGUMENTS, x##_matrix, line, (at) + turn * !X##_ALONG_DEPTH)); \
        const float four[4] = {chunk.s0, chunk.s1, chunk.s2, chunk.s3}; \
        EACH(lane, 4) square[X##_ALONG_DEPTH ? turn : lane][X##_ALONG_DEPTH ? lane : turn] = four[lane]; \
    }
// The first row of the square of the item whose number differs from this one's by the bits of `distance`.
#define SQUARE_ROW(distance) (block.row + ITEM / ITEMS_ACROSS * 16 + (ITEM % 4 ^ (distance)) * 4)
#define PART_COLUMN(part) (block.column + ((part) * ITEMS_ACROSS + ITEM % ITEMS_ACROSS) * 4)

KERNEL(PARAMETERS) {
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    global const A_STORED *const a_matrix = a + a_offset + a_start(ARGUMENTS, block.batch, 1);
    global const B_STORED *const b_matrix = b + b_offset + b_start(ARGUMENTS, block.batch, 1);
    float4 sums[4][4][PARTS];
    EACH(distance, 4) EACH(row, 4) EACH(part, PARTS) sums[distance][row][part] = 0;
    for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH) {
        float own[4][4], right[PARTS][4][4];
        FETCH_SQUARE(a, A, own, SQUARE_ROW(0), at)
        EACH(part, PARTS) FETCH_SQUARE(b, B, right[part], PART_COLUMN(part), at)
        EACH(distance, 4) {
            float factors[4][4];
            if (SUB_GROUP < 4) {
                FETCH_SQUARE(a, A, factors, SQUARE_ROW(distance), at)
            } else {
                EACH(row, 4) EACH(step, 4) factors[row][step] = distance ? exchanged(own[row][step], distance) : own[row][step];
            }
            EACH(step, 4) EACH(row, 4) EACH(part, PARTS) {
                const float4 four =
                    (float4)(right[part][0][step], right[part][1][step], right[part][2][step], right[part][3][step]);
                sums[distance][row][part] = ACCUMULATE((float4)factors[row][step], four, sums[distance][row][part]);
            }
        }
    }
    EACH(distance, 4) EACH(row, 4) EACH(part, PARTS)
        STORE_INSIDE(sums[distance][row][part], block, SQUARE_ROW(distance) + row, PART_COLUMN(part));
}
