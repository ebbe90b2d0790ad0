// Attention for any GPU. A group takes QUERIES queries through the keys, KEYS at a time. Each item holds 4 by 4
// scores, and then 4 queries' share of the result; the ACROSS items of those queries sit side by side.
//
// Where local memory is short, a block's keys pass through it in SLICES of their depth, and its values in as many
// slices of the keys. An item has named variables and no arrays; matmul/squares.cl says why.

#define ACROSS (KEYS / 4)
#define QUERY_PITCH (QUERIES / 4 + 1)
#define KEY_PITCH (KEYS / 4 + 1)
#define SLICE_DEPTH (DEPTH / SLICES)
#define SLICE_KEYS (KEYS / SLICES)
#define READ_AHEAD _Pragma("unroll 8")
#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3)
// Unrolled, and with no branch where the items divide a tile evenly, so that its loads are in flight together.
#define EACH_CHUNK(line, at, lines, depth) \
    UNROLL for (int turn = 0, chunk, line, at; turn * GROUP_SIZE < (lines) * (depth) / 4; turn++) \
        if (chunk = turn * GROUP_SIZE + ITEM, line = chunk / ((depth) / 4), at = chunk % ((depth) / 4) * 4, \
            (lines) * (depth) / 4 % GROUP_SIZE == 0 || line < (lines))

INLINE void store_transposed(local float4 *tile, int pitch, int line, int at, float4 chunk) {
    local float *column = (local float *)(tile + at * pitch) + line;
    column[0] = chunk.x;
    column[4 * pitch] = chunk.y;
    column[8 * pitch] = chunk.z;
    column[12 * pitch] = chunk.w;
}

#define STAGE_KEYS(slice) \
    EACH_CHUNK(line, at, KEYS, SLICE_DEPTH) \
        store_transposed(key_tile, KEY_PITCH, line, at, \
            key_at(ARGUMENTS, batch, min(block + line, keys - 1), (slice) * SLICE_DEPTH + at, 4));
#define STAGE_VALUES(slice) \
    EACH_CHUNK(line, at, SLICE_KEYS, VALUE_DEPTH) { \
        const INDEX key = block + (slice) * SLICE_KEYS + line; \
        const float4 four = value_at(ARGUMENTS, batch, min(key, keys - 1), at, 4); \
        value_tile[chunk] = key < keys ? four : (float4)0; \
    }

// `scores0` to `scores3` are each one query's, with a lane for each key.
#define ADD_TO_SCORES(row) scores##row = MULTIPLY_ADD((float4)left.s##row, right, scores##row);
#define MULTIPLY_KEYS(slice) \
    READ_AHEAD for (int at = 0; at < SLICE_DEPTH; at++) { \
        const float4 left = query_tile[((slice) * SLICE_DEPTH + at) * QUERY_PITCH + y]; \
        const float4 right = key_tile[at * KEY_PITCH + x]; \
        EACH_ROW(ADD_TO_SCORES) \
    }
#define SCORE_WHOLE(row) \
    scores##row = score(ARGUMENTS, scores##row, batch, min(first + y * 4 + row, queries - 1), block + x * 4, 4);
#define SCORE_RAGGED(row) scores##row = scores_at(ARGUMENTS, scores##row, batch, first + y * 4 + row, block + x * 4);

// One key's scores, with a lane for each query.
#define BY_KEY(key) (float4)(scores0.s##key, scores1.s##key, scores2.s##key, scores3.s##key)
#define STAGE_WEIGHTS(key) { \
    float4 weights = exp(BY_KEY(key) - USABLE(peaks)); \
    totals += weights; \
    DROP_EACH(weights, block + x * 4 + key) \
    key_tile[(x * 4 + key) * QUERY_PITCH + y] = weights; }
#if DROPS
#define FACTOR(row, key) dropout(ARGUMENTS, batch, first + y * 4 + row, key, 1).x
#define DROP_EACH(weights, key) weights *= (float4)(FACTOR(0, key), FACTOR(1, key), FACTOR(2, key), FACTOR(3, key));
#else
#define DROP_EACH(weights, key)
#endif

// An item's share of each query's result is some vectors, its parts.
#define DECLARE_SUM(row, part) float4 sum_##row##_##part = 0;
#define RESCALE_SUM(row, part) sum_##row##_##part *= rescale.s##row;
#define ADD_TO_SUM(row, part) sum_##row##_##part = MULTIPLY_ADD((float4)left.s##row, right, sum_##row##_##part);
#define ADD_TO_PART(part) { \
    const float4 right = value_tile[key * (VALUE_DEPTH / 4) + min(part * ACROSS + x, VALUE_DEPTH / 4 - 1)]; \
    ADD_TO_SUM(0, part) ADD_TO_SUM(1, part) ADD_TO_SUM(2, part) ADD_TO_SUM(3, part) }
#define MULTIPLY_VALUES(slice) \
    READ_AHEAD for (int key = 0; key < SLICE_KEYS; key++) { \
        const float4 left = key_tile[((slice) * SLICE_KEYS + key) * QUERY_PITCH + y]; \
        EACH_PART(ADD_TO_PART) \
    }
#define STORE_SUM(row, part) { \
    const INDEX query = first + y * 4 + row, column = (part * ACROSS + x) * 4; \
    if (query < queries && column < VALUE_DEPTH) \
        store(ARGUMENTS, NORMALIZED(float4, sum_##row##_##part, totals.s##row), batch, query, column, 4); }

KERNEL_ATTRIBUTES
KERNEL(PARAMETERS) {
    local float4 query_tile[DEPTH * QUERY_PITCH], value_tile[SLICE_KEYS * VALUE_DEPTH / 4], exchange[GROUP_SIZE];
    // Holds the keys, and then their weights.
    local float4 key_tile[SLICE_DEPTH * KEY_PITCH > KEYS * QUERY_PITCH ? SLICE_DEPTH * KEY_PITCH : KEYS * QUERY_PITCH];
#if ROUNDS > 1
    local int ballot[1];
#endif
    const INDEX batch = DIVIDE(GROUP_INDEX, query_blocks), first = FIRST_QUERY(GROUP_INDEX, batch);
    const int x = ITEM % ACROSS, y = ITEM / ACROSS;
    EACH_CHUNK(line, at, QUERIES, DEPTH)
        store_transposed(query_tile, QUERY_PITCH, line, at,
            query_at(ARGUMENTS, batch, min(first + line, queries - 1), at, 4));
    float4 peaks = -INFINITY, totals = 0;  // with a lane for each query
    EACH_SUM(DECLARE_SUM)

    for (int round = 0; round < ROUNDS; round++) {
#if ROUNDS > 1
        if (round && !any_item(any(SAW_NOTHING(peaks)), ballot)) break;
#endif
        EACH_BLOCK(block) {
            STAGE_KEYS(0)
            STAGE_VALUES(0)
            barrier(CLK_LOCAL_MEM_FENCE);

            float4 scores0 = 0, scores1 = 0, scores2 = 0, scores3 = 0;
            MULTIPLY_KEYS(0)
#if SLICES > 1
            _Pragma("unroll 1") for (int slice = 1; slice < SLICES; slice++) {
                barrier(CLK_LOCAL_MEM_FENCE);
                STAGE_KEYS(slice)
                barrier(CLK_LOCAL_MEM_FENCE);
                MULTIPLY_KEYS(slice)
            }
#endif
            if (block + KEYS <= keys) {
                EACH_ROW(SCORE_WHOLE)
            } else {
                EACH_ROW(SCORE_RAGGED)
            }
            exchange[ITEM] = fmax(fmax(BY_KEY(0), BY_KEY(1)), fmax(BY_KEY(2), BY_KEY(3)));
            barrier(CLK_LOCAL_MEM_FENCE);

            const float4 before = peaks;
            READ_AHEAD for (int other = 0; other < ACROSS; other++) peaks = fmax(peaks, exchange[y * ACROSS + other]);
            const float4 rescale = exp(before - USABLE(peaks));
            totals *= rescale;
            EACH_ROW(STAGE_WEIGHTS)
            barrier(CLK_LOCAL_MEM_FENCE);

            EACH_SUM(RESCALE_SUM)
            MULTIPLY_VALUES(0)
            barrier(CLK_LOCAL_MEM_FENCE);
#if SLICES > 1
            _Pragma("unroll 1") for (int slice = 1; slice < SLICES; slice++) {
                STAGE_VALUES(slice)
                barrier(CLK_LOCAL_MEM_FENCE);
                MULTIPLY_VALUES(slice)
                barrier(CLK_LOCAL_MEM_FENCE);
            }
#endif
        }
    }

    exchange[ITEM] = totals;
    barrier(CLK_LOCAL_MEM_FENCE);
    totals = 0;
    READ_AHEAD for (int other = 0; other < ACROSS; other++) totals += exchange[y * ACROSS + other];
    EACH_SUM(STORE_SUM)
}
