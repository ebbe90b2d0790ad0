// Attention for one query on any GPU, as in decoding. A group takes the HEADS heads that share their keys through
// one part of those keys, KEYS at a time. For the scores PIECES items share a key. For the result the items form
// SLICES rows, each of which takes every SLICES-th key, with one vector of it for each item.

#define PIECES (GROUP_SIZE / KEYS)
#define KEY_VECTOR JOIN(float, KEY_WIDTH)
#define KEY_VECTORS (DEPTH / KEY_WIDTH)
#define VECTORS (VALUE_DEPTH / 4)
#define SLICES (GROUP_SIZE / VECTORS)
#define EACH_HEAD UNROLL for (int head = 0; head < HEADS; head++)
#define EACH_SLOT(count) for (int slot = ITEM; slot < HEADS * (count); slot += GROUP_SIZE)

// A head's running peak is kept in eight parts, so that finding it takes one barrier.
INLINE float peak_of(local const float *parts_of_peak) {
    const float4 peaks = LARGER(vload4(0, parts_of_peak), vload4(1, parts_of_peak));
    return LARGER(LARGER(peaks.x, peaks.y), LARGER(peaks.z, peaks.w));
}

KERNEL(PARAMETERS) {
    local KEY_VECTOR query[HEADS * KEY_VECTORS];
    local float products[HEADS * GROUP_SIZE], weights[HEADS * KEYS], highest[HEADS * 8];
    local float4 exchange[GROUP_SIZE];
    const INDEX task = GROUP_INDEX, team = DIVIDE(task, parts), part = task - team * parts, first = team * HEADS;
    const int piece = ITEM % PIECES, slice = ITEM / VECTORS, column = ITEM % VECTORS * 4;
    EACH_SLOT(KEY_VECTORS)
        query[slot] = query_at(ARGUMENTS, first + slot / KEY_VECTORS, 0, slot % KEY_VECTORS * KEY_WIDTH, KEY_WIDTH);
    EACH_SLOT(8) highest[slot] = -INFINITY;
    float peaks[HEADS], totals[HEADS];
    float4 sums[HEADS];
    EACH_HEAD peaks[head] = -INFINITY, totals[head] = 0, sums[head] = 0;

    for (INDEX block = part * part_keys; block < min((part + 1) * part_keys, keys); block += KEYS) {
        // Keys and values are asked for together, so that the group waits for memory only once.
        KEY_VECTOR key[KEY_TURNS];
        float4 values[TURNS];
#define FETCH_KEY(turn) key[turn] = key_at(ARGUMENTS, first, min(block + ITEM / PIECES, keys - 1), \
            min(turn * PIECES + piece, KEY_VECTORS - 1) * KEY_WIDTH, KEY_WIDTH);
#define FETCH_VALUE(turn) \
            values[turn] = value_at(ARGUMENTS, first, min(block + turn * SLICES + slice, keys - 1), column, 4);
        EACH_KEY_TURN(FETCH_KEY)
        EACH_TURN(FETCH_VALUE)
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_HEAD {
            float product = 0;
#define ADD_KEY(turn) \
            if (KEY_VECTORS % PIECES == 0 || turn * PIECES + piece < KEY_VECTORS) { \
                const KEY_VECTOR own = query[head * KEY_VECTORS + turn * PIECES + piece]; \
                product += dot(own.lo, key[turn].lo) + dot(own.hi, key[turn].hi); \
            }
            EACH_KEY_TURN(ADD_KEY)
            products[head * GROUP_SIZE + ITEM] = product;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_SLOT(KEYS) {
            float product = 0;
            UNROLL for (int other = 0; other < PIECES; other++) product += products[slot * PIECES + other];
            weights[slot] = scores_at(ARGUMENTS, product, first + slot / KEYS, 0, block + slot % KEYS);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_SLOT(8) {
            float peak = highest[slot];
            UNROLL for (int at = 0; at < KEYS; at += 8) peak = LARGER(weights[slot / 8 * KEYS + at + slot % 8], peak);
            highest[slot] = peak;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_SLOT(KEYS) {
            const float peak = peak_of(highest + slot / KEYS * 8);
            weights[slot] = exp(weights[slot] - USABLE(peak));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const int present = slice < SLICES ? min((INDEX)KEYS, keys - block) : 0;
        EACH_HEAD {
            const float peak = peak_of(highest + head * 8), rescale = exp(peaks[head] - USABLE(peak));
            peaks[head] = peak, totals[head] *= rescale, sums[head] *= rescale;
#define ADD_VALUE(turn) \
            if (turn * SLICES + slice < present) { \
                const float weight = weights[head * KEYS + turn * SLICES + slice]; \
                totals[head] += weight; \
                sums[head] = MULTIPLY_ADD((float4)weight, values[turn], sums[head]); \
            }
            EACH_TURN(ADD_VALUE)
        }
    }

    EACH_HEAD {
        barrier(CLK_LOCAL_MEM_FENCE);
        exchange[ITEM] = sums[head];
        products[ITEM] = totals[head];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice == 0) {
            float4 sum = 0;
            float total = 0;
            for (int other = 0; other < SLICES; other++)
                sum += exchange[other * VECTORS + ITEM], total += products[other * VECTORS];
            finish_part(ARGUMENTS, sum, peaks[head], total, first + head, part, column);
        }
    }
}
