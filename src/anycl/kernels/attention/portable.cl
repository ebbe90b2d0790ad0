// Attention for any GPU. A group takes QUERIES queries through the keys, KEYS at a time. Each item holds 4 by 4
// scores, and then 4 queries' share of the result; the ACROSS items of those queries sit side by side.

#define ACROSS (KEYS / 4)
#define QUERY_PITCH (QUERIES / 4 + 1)
#define KEY_PITCH (KEYS / 4 + 1)
#define SHARE ((VALUE_DEPTH / 4 + ACROSS - 1) / ACROSS)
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

KERNEL(PARAMETERS) {
    local float4 query_tile[DEPTH * QUERY_PITCH], value_tile[KEYS * VALUE_DEPTH / 4], exchange[GROUP_SIZE];
    // Holds the keys, and then their weights.
    local float4 key_tile[DEPTH * KEY_PITCH > KEYS * QUERY_PITCH ? DEPTH * KEY_PITCH : KEYS * QUERY_PITCH];
#if ROUNDS > 1
    local int ballot[1];
#endif
    const INDEX batch = DIVIDE(GROUP_INDEX, query_blocks), first = FIRST_QUERY(GROUP_INDEX, batch);
    const int x = ITEM % ACROSS, y = ITEM / ACROSS;
    EACH_CHUNK(line, at, QUERIES, DEPTH)
        store_transposed(query_tile, QUERY_PITCH, line, at,
            query_at(ARGUMENTS, batch, min(first + line, queries - 1), at, 4));
    float4 peaks = -INFINITY, totals = 0, sums[4][SHARE];  // a lane of `peaks` and `totals` for each query
    UNROLL for (int place = 0; place < 4 * SHARE; place++) sums[place / SHARE][place % SHARE] = 0;

    for (int round = 0; round < ROUNDS; round++) {
#if ROUNDS > 1
        if (round && !any_item(any(SAW_NOTHING(peaks)), ballot)) break;
#endif
        EACH_BLOCK(block) {
            EACH_CHUNK(line, at, KEYS, DEPTH)
                store_transposed(key_tile, KEY_PITCH, line, at,
                    key_at(ARGUMENTS, batch, min(block + line, keys - 1), at, 4));
            EACH_CHUNK(line, at, KEYS, VALUE_DEPTH) {
                const float4 four = value_at(ARGUMENTS, batch, min(block + line, keys - 1), at, 4);
                value_tile[chunk] = block + line < keys ? four : (float4)0;
            }
            barrier(CLK_LOCAL_MEM_FENCE);

            float4 scores[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
            _Pragma("unroll 8") for (int at = 0; at < DEPTH; at++) {
                const float4 four = query_tile[at * QUERY_PITCH + y], right = key_tile[at * KEY_PITCH + x];
                const float factors[4] = {four.x, four.y, four.z, four.w};
                UNROLL for (int row = 0; row < 4; row++)
                    scores[row] = MULTIPLY_ADD((float4)factors[row], right, scores[row]);
            }
            if (block + KEYS <= keys) {
                UNROLL for (int row = 0; row < 4; row++)
                    scores[row] =
                        score(ARGUMENTS, scores[row], batch, min(first + y * 4 + row, queries - 1), block + x * 4, 4);
            } else {
                UNROLL for (int row = 0; row < 4; row++)
                    scores[row] = scores_at(ARGUMENTS, scores[row], batch, first + y * 4 + row, block + x * 4);
            }
            float4 by_key[4] = {
                (float4)(scores[0].x, scores[1].x, scores[2].x, scores[3].x),
                (float4)(scores[0].y, scores[1].y, scores[2].y, scores[3].y),
                (float4)(scores[0].z, scores[1].z, scores[2].z, scores[3].z),
                (float4)(scores[0].w, scores[1].w, scores[2].w, scores[3].w),
            };
            exchange[ITEM] = fmax(fmax(by_key[0], by_key[1]), fmax(by_key[2], by_key[3]));
            barrier(CLK_LOCAL_MEM_FENCE);

            const float4 before = peaks;
            UNROLL for (int other = 0; other < ACROSS; other++) peaks = fmax(peaks, exchange[y * ACROSS + other]);
            const float4 rescale = exp(before - USABLE(peaks));
            totals *= rescale;
            UNROLL for (int key = 0; key < 4; key++) {
                const float4 weights = exp(by_key[key] - USABLE(peaks));
                key_tile[(x * 4 + key) * QUERY_PITCH + y] = weights;
                totals += weights;
            }
            barrier(CLK_LOCAL_MEM_FENCE);

            const float scales[4] = {rescale.x, rescale.y, rescale.z, rescale.w};
            UNROLL for (int place = 0; place < 4 * SHARE; place++)
                sums[place / SHARE][place % SHARE] *= scales[place / SHARE];
            _Pragma("unroll 8") for (int key = 0; key < KEYS; key++) {
                const float4 four = key_tile[key * QUERY_PITCH + y];
                const float factors[4] = {four.x, four.y, four.z, four.w};
                UNROLL for (int part = 0; part < SHARE; part++) {
                    const float4 right =
                        value_tile[key * (VALUE_DEPTH / 4) + min(part * ACROSS + x, VALUE_DEPTH / 4 - 1)];
                    UNROLL for (int row = 0; row < 4; row++)
                        sums[row][part] = MULTIPLY_ADD((float4)factors[row], right, sums[row][part]);
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    exchange[ITEM] = totals;
    barrier(CLK_LOCAL_MEM_FENCE);
    totals = 0;
    UNROLL for (int other = 0; other < ACROSS; other++) totals += exchange[y * ACROSS + other];
    const float total[4] = {totals.x, totals.y, totals.z, totals.w};
    UNROLL for (int row = 0; row < 4; row++)
        UNROLL for (int part = 0; part < SHARE; part++) {
            const INDEX query = first + y * 4 + row, column = (part * ACROSS + x) * 4;
            if (query < queries && column < VALUE_DEPTH)
                store(ARGUMENTS, NORMALIZED(float4, sums[row][part], total[row]), batch, query, column, 4);
        }
}
