// Attention on 16-bit operands with NVIDIA's mma.sync. Each warp takes 16 queries through the keys, KEYS at a
// time. The scores come out in the very lanes that need them as the next product's left operand.

#define PITCH(depth) ((depth) / 8 + 1)  // in chunks; odd, so that eight rows touch every bank
#define EACH_CHUNK(line, at, lines, depth) \
    UNROLL for (int turn = 0, line, at; turn < (lines) * (depth) / 8 / GROUP_SIZE; turn++) \
        if (line = (turn * GROUP_SIZE + ITEM) / ((depth) / 8), at = (turn * GROUP_SIZE + ITEM) % ((depth) / 8), 1)

INLINE uint packed_pair(float low, float high) {
    uint bits;
    asm("cvt.rn." PAIR_TYPE ".f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Far more exact than the 16 bits that its result is rounded to.
#define QUICK_EXP(x) native_exp2((x) * M_LOG2E_F)

KERNEL(PARAMETERS) {
    local ushort8 query_tile[QUERIES * PITCH(DEPTH)], key_tile[KEYS * PITCH(DEPTH)],
        value_tile[KEYS * PITCH(VALUE_DEPTH)];
    const INDEX batch = DIVIDE(GROUP_INDEX, query_blocks), first = (GROUP_INDEX - batch * query_blocks) * QUERIES;
    const int warp = ITEM / 32, lane = ITEM % 32;
    const INDEX query = first + warp * 16 + lane / 4;  // and the one 8 after it
    EACH_CHUNK(line, at, QUERIES, DEPTH)
        query_tile[line * PITCH(DEPTH) + at] =
            query_at(ARGUMENTS, batch, min(first + line, queries - 1), at * 8, 8);
    float peaks[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0}, sums[VALUE_DEPTH / 8][4];
    UNROLL for (int place = 0; place < VALUE_DEPTH / 2; place++) sums[place / 4][place % 4] = 0;

    for (INDEX block = 0; block < keys; block += KEYS) {
        EACH_CHUNK(line, at, KEYS, DEPTH)
            key_tile[line * PITCH(DEPTH) + at] = key_at(ARGUMENTS, batch, min(block + line, keys - 1), at * 8, 8);
        EACH_CHUNK(line, at, KEYS, VALUE_DEPTH) {
            const ushort8 chunk = value_at(ARGUMENTS, batch, min(block + line, keys - 1), at * 8, 8);
            value_tile[line * PITCH(VALUE_DEPTH) + at] = block + line < keys ? chunk : (ushort8)0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        float scores[KEYS / 8][4];
        uint left[4], right[4];
        UNROLL for (int place = 0; place < KEYS / 2; place++) scores[place / 4][place % 4] = 0;
        UNROLL for (int step = 0; step < DEPTH / 16; step++) {
            LOAD_FRAGMENTS("", left,
                SHARED_ADDRESS(query_tile + (warp * 16 + lane % 16) * PITCH(DEPTH) + step * 2 + lane / 16));
            UNROLL for (int pair = 0; pair < KEYS / 16; pair++) {
                const int line = pair * 16 + lane / 16 * 8 + lane % 8;
                LOAD_FRAGMENTS("", right, SHARED_ADDRESS(key_tile + line * PITCH(DEPTH) + step * 2 + lane / 8 % 2));
                MULTIPLY_FRAGMENTS(scores[pair * 2], left, right[0], right[1]);
                MULTIPLY_FRAGMENTS(scores[pair * 2 + 1], left, right[2], right[3]);
            }
        }

        uint weights[KEYS / 16][4];
        UNROLL for (int low = 0; low < 2; low++) {
            float2 row[KEYS / 8];
            float peak = peaks[low];
            UNROLL for (int part = 0; part < KEYS / 8; part++) {
                const float2 products = (float2)(scores[part][low * 2], scores[part][low * 2 + 1]);
                row[part] = scores_at(ARGUMENTS, products, batch, query + low * 8, block + part * 8 + lane % 4 * 2);
                peak = fmax(peak, fmax(row[part].x, row[part].y));
            }
            peak = fmax(peak, exchanged(peak, 1));
            peak = fmax(peak, exchanged(peak, 2));
            const float rescale = QUICK_EXP(peaks[low] - USABLE(peak));
            peaks[low] = peak;
            totals[low] *= rescale;
            UNROLL for (int part = 0; part < KEYS / 8; part++) {
                const float2 two = QUICK_EXP(row[part] - USABLE(peak));
                totals[low] += two.x + two.y;
                weights[part / 2][part % 2 * 2 + low] = packed_pair(two.x, two.y);
            }
            UNROLL for (int place = 0; place < VALUE_DEPTH / 4; place++)
                sums[place / 2][low * 2 + place % 2] *= rescale;
        }

        UNROLL for (int step = 0; step < KEYS / 16; step++)
            UNROLL for (int pair = 0; pair < VALUE_DEPTH / 16; pair++) {
                LOAD_FRAGMENTS(".trans", right, SHARED_ADDRESS(value_tile + (step * 16 + lane % 16) * PITCH(VALUE_DEPTH) + pair * 2 + lane / 16));
                MULTIPLY_FRAGMENTS(sums[pair * 2], weights[step], right[0], right[1]);
                MULTIPLY_FRAGMENTS(sums[pair * 2 + 1], weights[step], right[2], right[3]);
            }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int low = 0; low < 2; low++) {
        float total = totals[low] + exchanged(totals[low], 1);
        total += exchanged(total, 2);
        if (query + low * 8 < queries)
            UNROLL for (int part = 0; part < VALUE_DEPTH / 8; part++) {
                const float2 two = (float2)(sums[part][low * 2], sums[part][low * 2 + 1]);
                store(ARGUMENTS, NORMALIZED(float2, two, total), batch, query + low * 8,
                    part * 8 + lane % 4 * 2, 2);
            }
    }
}
