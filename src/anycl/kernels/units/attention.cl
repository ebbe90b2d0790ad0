// Attention on a FragmentUnit. Queries are the instruction's right lines in both products, so a lane works for one
// query throughout. Its scores come out as neighbouring keys, which is how the second product takes their weights.
// Where one lane cannot hold all the result's columns, SHARES sub-groups take the same queries and share them out.

#define PADDED_DEPTH ((DEPTH + STEP - 1) / STEP * STEP)
#define QUERY_LAYOUT LAYOUT(false, true)
#define KEY_LAYOUT LAYOUT(true, true)
#define VALUE_LAYOUT LAYOUT(true, false)
#define MATRIX_OF(name) (name + name##_offset + name##_start(ARGUMENTS, batch, 1))

// Zeros past `count` lines and past `depth`.
INLINE ushort8 chunk_of(global const ushort *matrix, INDEX stride, INDEX line, INDEX count, int at, int depth) {
    uint4 words = 0;
    if (line < count && at < depth) words = *(global const uint4 *)(matrix + (line * stride + at));
    return as_ushort8(words);
}

// Unrolled, so that a tile's loads are in flight together.
#define EACH_TURN(turn, chunks) \
    UNROLL for (int turn = 0; turn * GROUP_SIZE < (chunks); turn++) \
        if ((chunks) % GROUP_SIZE == 0 || turn * GROUP_SIZE + ITEM < (chunks))

// Queries or keys, from the one numbered `first` on.
INLINE void copy_lines(local uint4 *tile, int layout, const int lines, global const ushort *matrix, INDEX stride,
    INDEX first, INDEX count) {
    EACH_TURN(turn, lines * PADDED_DEPTH / CHUNK) {
        const int line = INDEX_OVER(turn, PADDED_DEPTH / CHUNK), at = INDEX_WITHIN(turn, PADDED_DEPTH / CHUNK) * CHUNK;
        put_along(tile, layout, lines, line, at, chunk_of(matrix, stride, first + line, count, at, DEPTH));
    }
}

// In the second product the values' columns are the lines, and the keys are the depth.
INLINE void copy_values(local uint4 *tile, global const ushort *matrix, INDEX stride, INDEX first, INDEX count) {
    EACH_TURN(turn, KEYS * COLUMNS / CHUNK) {
        const int column = ACROSS_LINE(turn, KEYS), key = ACROSS_DEPTH(turn, KEYS);
        const ushort8 chunk = chunk_of(matrix, stride, first + key, count, column, VALUE_DEPTH);
        put_across(tile, VALUE_LAYOUT, COLUMNS, column, key, chunk);
    }
}

// Combines the `value`s of the lanes that work for one query.
#define FOLD_WITH(combine, value, distance) \
    { const float other = as_float(EXCHANGED(as_uint(value), distance)); value = combine(value, other); }
#if SETS == 4
#define FOLD_SETS(combine, value) FOLD_WITH(combine, value, RIGHT_LINES) FOLD_WITH(combine, value, 2 * RIGHT_LINES)
#elif SETS == 2
#define FOLD_SETS(combine, value) FOLD_WITH(combine, value, RIGHT_LINES)
#else
#define FOLD_SETS(combine, value)
#endif

// One step of the weights, as a right operand.
INLINE RUN run_of(PARAMETERS, VECTOR weights[STEP / LEFT_LINES]) {
#if LEFT_LINES < STEP
    return (uint8)(as_uint4(ENCODED(weights[0])), as_uint4(ENCODED(weights[1])));
#elif RUN_BYTES > 2 * WIDTH
    // Each of the two sets needs the other's half too.
    const uint4 own = as_uint4(ENCODED(weights[0]));
    uint4 other;
    other.x = EXCHANGED(own.x, RIGHT_LINES);
    other.y = EXCHANGED(own.y, RIGHT_LINES);
    other.z = EXCHANGED(own.z, RIGHT_LINES);
    other.w = EXCHANGED(own.w, RIGHT_LINES);
    return OWN_SET ? (uint8)(other, own) : (uint8)(own, other);
#else
    return JOIN(as_, RUN)(ENCODED(weights[0]));
#endif
}

// A part is LEFT_LINES keys or columns. The EACH_ macros number the parts by literals, so these stay in registers.
#define CLEAR_SCORES(part) scores[part] = 0;
#define ADD_SCORES(part) \
    scores[part] = ADD_PRODUCT(READ_LEFT(key_tile, KEY_LAYOUT, KEYS, part * LEFT_LINES, step), right, scores[part]);
#define FINISH_SCORES(part) \
    scores[part] = scores_at(ARGUMENTS, scores[part], batch, query, block + part * LEFT_LINES + OWN_SET * WIDTH); \
    { float highest; FOLD_LANES(fmax, highest, scores[part]) peak = fmax(peak, highest); }
// The quick exponential is far more exact than the 11 bits that its result is rounded to.
#define WEIGH(part) \
    scores[part] = native_exp(scores[part] - USABLE(peak)); \
    { float weight; FOLD_LANES(SUM, weight, scores[part]) total += weight; } \
    DROP(scores[part], query, block + part * LEFT_LINES + OWN_SET * WIDTH)
#define CLEAR_SUMS(part) sums[part] = 0;
#define RESCALE(part) sums[part] *= rescale;
#define ADD_VALUES(part) \
    sums[part] = ADD_PRODUCT( \
        READ_LEFT(value_tile, VALUE_LAYOUT, COLUMNS, first_column + part * LEFT_LINES, step), right, sums[part]);
#define ADD_STEP(number) { \
    const int step = number; \
    const RUN right = run_of(ARGUMENTS, scores + number * (STEP / LEFT_LINES)); \
    EACH_COLUMN_PART(ADD_VALUES) }
#define STORE_SUMS(part) \
    store_sums(ARGUMENTS, NORMALIZED(VECTOR, sums[part], total), batch, query, \
        first_column + part * LEFT_LINES + OWN_SET * WIDTH);

INLINE void store_sums(PARAMETERS, VECTOR sums, INDEX batch, INDEX query, int column) {
    if (query >= queries || column >= VALUE_DEPTH) return;
    store(ARGUMENTS, sums.s0123, batch, query, column, 4);
#if WIDTH == 8
    store(ARGUMENTS, sums.s4567, batch, query, column + 4, 4);
#endif
}

KERNEL_ATTRIBUTES
KERNEL(PARAMETERS) {
    local uint4 query_tile[TILE_CHUNKS(QUERIES, PADDED_DEPTH)], key_tile[TILE_CHUNKS(KEYS, PADDED_DEPTH)];
    local uint4 value_tile[TILE_CHUNKS(COLUMNS, KEYS)];
#if ROUNDS > 1
    local int ballot[1];
#endif
    const INDEX batch = DIVIDE(GROUP_INDEX, query_blocks), first = FIRST_QUERY(GROUP_INDEX, batch);
    const int first_line = SUB_GROUP_NUMBER / SHARES * RIGHT_LINES;
    const int first_column = SUB_GROUP_NUMBER % SHARES * (COLUMNS / SHARES);
    const INDEX query = first + first_line + OWN_LINE;
    global const ushort *const key_matrix = MATRIX_OF(key_data), *const value_matrix = MATRIX_OF(value_data);
    copy_lines(query_tile, QUERY_LAYOUT, QUERIES, MATRIX_OF(query_data), query_stride, first, queries);
    float peak = -INFINITY, total = 0;
    VECTOR scores[KEYS / LEFT_LINES], sums[COLUMNS / SHARES / LEFT_LINES];
    EACH_COLUMN_PART(CLEAR_SUMS)

    _Pragma("unroll 1") for (int round = 0; round < ROUNDS; round++) {
#if ROUNDS > 1
        if (round && !any_item(SAW_NOTHING(peak), ballot)) break;
#endif
        EACH_BLOCK(block) {
            copy_lines(key_tile, KEY_LAYOUT, KEYS, key_matrix, key_stride, block, keys);
            copy_values(value_tile, value_matrix, value_stride, block, keys);
            barrier(CLK_LOCAL_MEM_FENCE);

            EACH_KEY_PART(CLEAR_SCORES)
            _Pragma("unroll 2") for (int step = 0; step < DEPTH_STEPS; step++) {
                const RUN right = read_right(query_tile, QUERY_LAYOUT, QUERIES, first_line, step);
                EACH_KEY_PART(ADD_SCORES)
            }
            const float before = peak;
            EACH_KEY_PART(FINISH_SCORES)
            FOLD_SETS(fmax, peak)
            const float rescale = native_exp(before - USABLE(peak));
            total *= rescale;
            EACH_KEY_PART(WEIGH)
            EACH_COLUMN_PART(RESCALE)
            EACH_KEY_STEP(ADD_STEP)
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    FOLD_SETS(SUM, total)
    EACH_COLUMN_PART(STORE_SUMS)
}
