// A multiply tile with no local memory and no barrier, for GPUs on which those are slow. Four neighbouring items
// share 16 rows. Each fetches a 4 by 4 square of A, and gets the other three from its neighbours' registers.
// Square number `down` has the rows of the item whose number differs from this one's by the bits of `down`.

#define ITEMS_ACROSS (B_LINES / ITEM_COLUMNS)
#define SQUARE_ROW(down) (block.row + ITEM / ITEMS_ACROSS * 16 + (ITEM % 4 ^ (down)) * 4)
#define SQUARE_COLUMN(across) (block.column + ((across) * ITEMS_ACROSS + ITEM % ITEMS_ACROSS) * 4)

#define FETCH_CHUNK(x, X, first, turn) \
    X##_DECODE(X##_FINISHED(x##_fetch(ARGUMENTS, x##_matrix, \
        x##_line_at(ARGUMENTS, (first) + turn * X##_ALONG_DEPTH), at + turn * !X##_ALONG_DEPTH)))
// Four lines from `first` on, by four steps of the depth. Each step is a quarter of the vector.
#define FETCH_SQUARE(x, X, first) \
    by_step(X##_ALONG_DEPTH, (float16)(FETCH_CHUNK(x, X, first, 0), FETCH_CHUNK(x, X, first, 1), \
        FETCH_CHUNK(x, X, first, 2), FETCH_CHUNK(x, X, first, 3)))

INLINE float16 by_step(bool is_by_line, float16 square) {
    return is_by_line ? square.s048c159d26ae37bf : square;
}

INLINE float4 exchanged_four(float4 own, int distance) {
    return (float4)(
        exchanged(own.x, distance), exchanged(own.y, distance), exchanged(own.z, distance), exchanged(own.w, distance));
}

INLINE float16 exchanged_square(float16 own, int distance) {
    return (float16)(exchanged_four(own.s0123, distance), exchanged_four(own.s4567, distance),
        exchanged_four(own.s89ab, distance), exchanged_four(own.scdef, distance));
}

#define READ_RIGHT(across) const float16 right##across = FETCH_SQUARE(b, B, SQUARE_COLUMN(across));
#define READ_LEFT(down) \
    const float16 left##down = \
        down == 0 ? own : SUB_GROUP < 4 ? FETCH_SQUARE(a, A, SQUARE_ROW(down)) : exchanged_square(own, down);
#define MULTIPLY_STEP(step, down, row, across) \
    SUM(down, row, across) = ACCUMULATE((float4)left##down.step.s##row, right##across.step, SUM(down, row, across));
#define MULTIPLY(down, row, across) \
    MULTIPLY_STEP(s0123, down, row, across) MULTIPLY_STEP(s4567, down, row, across) \
    MULTIPLY_STEP(s89ab, down, row, across) MULTIPLY_STEP(scdef, down, row, across)

KERNEL_ATTRIBUTES
KERNEL(PARAMETERS) {
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    global const A_STORED *const a_matrix = a + a_offset + a_start(ARGUMENTS, block.batch, 1);
    global const B_STORED *const b_matrix = b + b_offset + b_start(ARGUMENTS, block.batch, 1);
    EACH_SUM(DECLARE_SUM)
    for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH) {
        const float16 own = FETCH_SQUARE(a, A, SQUARE_ROW(0));
        EACH_ACROSS(READ_RIGHT)
        EACH_DOWN(READ_LEFT)
        EACH_SUM(MULTIPLY)
    }
    EACH_SQUARE(STORE_SQUARE)
}
