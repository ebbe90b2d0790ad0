// Attention on NVIDIA's matrix units. A lane holds two neighbours in every 8 keys or columns, for the query
// lane / 4 of its warp and the one 8 after it. A block's values arrive while its scores are multiplied, and the
// next block's keys during the rest.

#define QUERY_BYTES TILE_BYTES(QUERIES, 2 * DEPTH_STEPS)
#define KEY_BYTES TILE_BYTES(KEYS, 2 * DEPTH_STEPS)
#define COPY_KEYS(block) copy_tile(key_tile, KEYS, 2 * DEPTH_STEPS, key_matrix, key_stride, block, keys, DEPTH)
#define COPY_VALUES(block) \
    copy_tile(value_tile, KEYS, COLUMNS / CHUNK, value_matrix, value_stride, block, keys, VALUE_DEPTH)
#define AWAIT_TILES \
    AWAIT_ALL_COPIES; \
    PUBLISH_TILES; \
    barrier(CLK_LOCAL_MEM_FENCE)
#define MATRIX_OF(name) (name + name##_offset + name##_start(ARGUMENTS, batch, 1))
#define EACH_PLACE(part, place, parts) \
    UNROLL for (int part = 0; part < (parts); part++) UNROLL for (int place = 0; place < 4; place++)

// Far more exact than the 11 bits that its result is rounded to.
INLINE float quick_exp(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * M_LOG2E_F));
    return result;
}

// Keys past the end repeat the last, since a branch for each would keep a mask's loads from overlapping.
INLINE void score_block(PARAMETERS, float scores[KEYS / 8][4], INDEX batch, INDEX query, INDEX key, bool ragged) {
    EACH_PLACE(part, place, KEYS / 8) {
        const INDEX row = min(query + place / 2 * 8, queries - 1), column = key + part * 8 + place % 2;
        const float found = score(ARGUMENTS, scores[part][place], batch, row, ragged ? min(column, keys - 1) : column, 1);
        scores[part][place] = ragged && column >= keys ? -INFINITY : found;
    }
}

// Turns the scores of the upper or the `low` query into weights.
INLINE void weigh(float scores[KEYS / 8][4], float sums[COLUMNS / 8][4], float *peak, float *total, int low) {
    float highest = *peak;
    UNROLL for (int part = 0; part < KEYS / 8; part++)
        highest = fmax(highest, fmax(scores[part][low * 2], scores[part][low * 2 + 1]));
    highest = fmax(highest, exchanged(highest, 1));
    highest = fmax(highest, exchanged(highest, 2));
    const float rescale = quick_exp(*peak - USABLE(highest));
    *peak = highest;
    *total *= rescale;
    UNROLL for (int place = 0; place < KEYS / 4; place++) {
        float *const own = &scores[place / 2][low * 2 + place % 2];
        *total += *own = quick_exp(*own - USABLE(highest));
    }
    UNROLL for (int place = 0; place < COLUMNS / 4; place++) sums[place / 2][low * 2 + place % 2] *= rescale;
}

#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS ((QUERY_BYTES + KEY_BYTES + TILE_BYTES(KEYS, COLUMNS / CHUNK)) / 16 + ROUNDS - 1)

KERNEL(PARAMETERS) {
    TILE_MEMORY(memory);
    const uint query_tile = SHARED_ADDRESS(memory), key_tile = query_tile + QUERY_BYTES, value_tile = key_tile + KEY_BYTES;
    const INDEX batch = DIVIDE(GROUP_INDEX, query_blocks), first = FIRST_QUERY(GROUP_INDEX, batch);
    const int warp = ITEM / 32, lane = ITEM % 32;
    const INDEX query = first + warp * 16 + lane / 4;
    global const STORED *const key_matrix = MATRIX_OF(key_data), *const value_matrix = MATRIX_OF(value_data);
    copy_tile(query_tile, QUERIES, 2 * DEPTH_STEPS, MATRIX_OF(query_data), query_stride, first, queries, DEPTH);
    float peaks[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0}, sums[COLUMNS / 8][4];
    EACH_PLACE(part, place, COLUMNS / 8) sums[part][place] = 0;

    _Pragma("unroll 1") for (int round = 0; round < ROUNDS; round++) {
        local int *const ballot = (local int *)(memory + LOCAL_CHUNKS - 1);
        if (round && !any_item(SAW_NOTHING(peaks[0]) || SAW_NOTHING(peaks[1]), ballot)) break;
        const INDEX start = next_block(ARGUMENTS, round, batch, first, 0);
        COPY_KEYS(start);
        COPY_VALUES(start);
        _Pragma("unroll 1") for (INDEX block = start, following; block < keys; block = following) {
            following = next_block(ARGUMENTS, round, batch, first, block + KEYS);
            AWAIT_TILES;
            if (block != start) COPY_VALUES(block);
            float scores[KEYS / 8][4];
            EACH_PLACE(part, place, KEYS / 8) scores[part][place] = 0;
            add_scores(scores, query_tile, key_tile, warp, lane);
            if (block + KEYS <= keys) score_block(ARGUMENTS, scores, batch, query, block + lane % 4 * 2, false);
            else score_block(ARGUMENTS, scores, batch, query, block + lane % 4 * 2, true);
            AWAIT_TILES;
            if (following < keys) COPY_KEYS(following);
            UNROLL for (int low = 0; low < 2; low++) weigh(scores, sums, peaks + low, totals + low, low);
            EACH_PLACE(part, place, KEYS / 8) {
                DROP(scores[part][place], query + place / 2 * 8, block + lane % 4 * 2 + part * 8 + place % 2)
            }
            uint weights[KEY_STEPS][4];
            pack_weights(weights, scores);
            add_values(sums, weights, value_tile, lane);
        }
        AWAIT_ALL_COPIES;  // of a round that had no block
    }

    UNROLL for (int low = 0; low < 2; low++) {
        float total = totals[low] + exchanged(totals[low], 1);
        total += exchanged(total, 2);
        UNROLL for (int part = 0; part < COLUMNS / 8; part += 2) {
            // Neighbouring lanes swap a pair, so that four lanes store 16 columns, which fill a sector of memory.
            const float2 left = (float2)(sums[part][low * 2], sums[part][low * 2 + 1]);
            const float2 right = (float2)(sums[part + 1][low * 2], sums[part + 1][low * 2 + 1]);
            const float2 given = lane % 2 ? left : right, taken = (float2)(exchanged(given.x, 1), exchanged(given.y, 1));
            const float4 four = lane % 2 ? (float4)(taken, right) : (float4)(left, taken);
            const int column = (part + lane % 2) * 8 + lane / 2 % 2 * 4;
            if (query + low * 8 < queries && (part * 8 + 16 <= VALUE_DEPTH || column < VALUE_DEPTH))
                store(ARGUMENTS, NORMALIZED(float4, four, total), batch, query + low * 8, column, 4);
        }
    }
}
