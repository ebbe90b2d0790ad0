// Attention for one query on a CPU. A task takes the HEADS heads that share their keys through one part of those
// keys, KEYS at a time. A vector's lanes lie along the depth, and for the scores are keys.

#define KEY_VECTORS (DEPTH / WIDTH)
#define VECTORS (VALUE_DEPTH / WIDTH)
// How many vectors of each head's result are summed in registers at once.
#define SHARE (VECTORS % 4 == 0 && HEADS <= 4 ? 4 : VECTORS % 2 == 0 ? 2 : 1)
#define EACH_HEAD UNROLL for (int head = 0; head < HEADS; head++)
#define EACH_SUM EACH_HEAD UNROLL for (int at = 0; at < SHARE; at++)

// A vector of the sums of the lanes of WIDTH vectors.
INLINE VECTOR sum_of_each(VECTOR *vectors) {
    UNROLL for (int count = WIDTH / 2; count; count /= 2)
        UNROLL for (int at = 0; at < count; at++) {
            const VECTOR one = vectors[2 * at], other = vectors[2 * at + 1];
            vectors[at] = (VECTOR)(one.even, other.even) + (VECTOR)(one.odd, other.odd);
        }
    return vectors[0];
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX team = DIVIDE(task, parts), part = task - team * parts, first = team * HEADS;
        VECTOR query[HEADS][KEY_VECTORS], sums[HEADS][VECTORS], weights[HEADS][KEYS / WIDTH], totals[HEADS];
        float peaks[HEADS], rescale[HEADS];
        for (int head = 0; head < HEADS; head++) {
            for (int at = 0; at < KEY_VECTORS; at++)
                query[head][at] = query_at(ARGUMENTS, first + head, 0, at * WIDTH, WIDTH);
            for (int at = 0; at < VECTORS; at++) sums[head][at] = 0;
            peaks[head] = -INFINITY, totals[head] = 0;
        }
        for (INDEX block = part * part_keys; block < min((part + 1) * part_keys, keys); block += KEYS) {
            const int present = min((INDEX)KEYS, keys - block), vectors = (present + WIDTH - 1) / WIDTH;
            for (int vector = 0; vector < vectors; vector++) {
                VECTOR products[HEADS][WIDTH];
                _Pragma("unroll 1") for (int lane = 0; lane < WIDTH; lane++) {
                    const INDEX key = min(block + vector * WIDTH + lane, keys - 1);
                    VECTOR own[HEADS];
                    EACH_HEAD own[head] = 0;
                    UNROLL for (int at = 0; at < KEY_VECTORS; at++) {
                        const VECTOR piece = key_at(ARGUMENTS, first, key, at * WIDTH, WIDTH);
                        EACH_HEAD own[head] = MULTIPLY_ADD(query[head][at], piece, own[head]);
                    }
                    EACH_HEAD products[head][lane] = own[head];
                }
                _Pragma("unroll 1") for (int head = 0; head < HEADS; head++)
                    weights[head][vector] =
                        scores_at(ARGUMENTS, sum_of_each(products[head]), first + head, 0, block + vector * WIDTH);
            }
            _Pragma("unroll 1") for (int head = 0; head < HEADS; head++) {
                VECTOR highest = peaks[head];
                for (int vector = 0; vector < vectors; vector++) highest = LARGER(weights[head][vector], highest);
                float peak;
                FOLD_LANES(LARGER, peak, highest)
                rescale[head] = exp_float(peaks[head] - USABLE(peak));
                peaks[head] = peak, totals[head] *= rescale[head];
                for (int vector = 0; vector < vectors; vector++)
                    totals[head] += weights[head][vector] = EXP(weights[head][vector] - USABLE(peak));
            }
            _Pragma("unroll 1") for (int start = 0; start < VECTORS; start += SHARE) {
                VECTOR own[HEADS][SHARE];
                EACH_SUM own[head][at] = 0;
                _Pragma("unroll 1") for (int key = 0; key < present; key++)
                    EACH_SUM {
                        const VECTOR weight = ((const float *)weights[head])[key];
                        const VECTOR value = value_at(ARGUMENTS, first, block + key, (start + at) * WIDTH, WIDTH);
                        own[head][at] = MULTIPLY_ADD(weight, value, own[head][at]);
                    }
                EACH_SUM sums[head][start + at] = sums[head][start + at] * rescale[head] + own[head][at];
            }
        }
        for (int head = 0; head < HEADS; head++) {
            float total;
            FOLD_LANES(SUM, total, totals[head])
            for (int at = 0; at < VECTORS; at++)
                finish_part(ARGUMENTS, sums[head][at], peaks[head], total, first + head, part, at * WIDTH);
        }
    }
}
