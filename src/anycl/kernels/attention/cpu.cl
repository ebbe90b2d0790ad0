// Attention for CPUs. A vector's lanes are keys for the scores, and columns for the result. Each block of keys
// is transposed once for all the task's queries, which then pass over it ROWS at a time.

#define KEY_VECTORS (KEYS / WIDTH)
#define VALUE_VECTORS ((VALUE_DEPTH + VALUE_WIDTH - 1) / VALUE_WIDTH)
#define VALUES JOIN(float, VALUE_WIDTH)
// How many vectors of a result row are summed in registers at once.
#define SHARE (VALUE_VECTORS % KEY_VECTORS == 0 ? KEY_VECTORS : VALUE_VECTORS % 2 == 0 ? 2 : 1)
#define EACH_SUM(row, part, parts) \
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int part = 0; part < (parts); part++)

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX batch = DIVIDE(task, query_blocks), first = (task - batch * query_blocks) * QUERIES;
        const int count = min((INDEX)QUERIES, queries - first), rounded = (count + ROWS - 1) / ROWS * ROWS;
        float query_tile[QUERIES][DEPTH], peaks[QUERIES];
        VECTOR totals[QUERIES], key_tile[DEPTH][KEY_VECTORS], weights[ROWS][KEY_VECTORS];
        VALUES sums[QUERIES][VALUE_VECTORS], value_tile[KEYS][VALUE_VECTORS];
        for (int row = 0; row < rounded; row++) {
            for (int at = 0; at < DEPTH; at += 4)
                vstore4(query_at(ARGUMENTS, batch, min(first + row, queries - 1), at, 4), 0, query_tile[row] + at);
            for (int part = 0; part < VALUE_VECTORS; part++) sums[row][part] = 0;
            peaks[row] = -INFINITY;
            totals[row] = 0;
        }
        for (int round = 0; round < ROUNDS; round++) {
            bool wanted = round == 0;
            for (int row = 0; row < count * round; row++) wanted |= SAW_NOTHING(peaks[row]);
            if (!wanted) break;
            EACH_BLOCK(block) {
                const int present = min((INDEX)KEYS, keys - block);
                for (int key = 0; key < KEYS; key += 4)
                    for (int at = 0; at < DEPTH; at += 4) {
                        float4 lines[4];
                        UNROLL for (int line = 0; line < 4; line++)
                            lines[line] = key_at(ARGUMENTS, batch, min(block + key + line, keys - 1), at, 4);
                        float *to = (float *)key_tile[at] + key;
                        vstore4((float4)(lines[0].x, lines[1].x, lines[2].x, lines[3].x), 0, to);
                        vstore4((float4)(lines[0].y, lines[1].y, lines[2].y, lines[3].y), 0, to + KEYS);
                        vstore4((float4)(lines[0].z, lines[1].z, lines[2].z, lines[3].z), 0, to + 2 * KEYS);
                        vstore4((float4)(lines[0].w, lines[1].w, lines[2].w, lines[3].w), 0, to + 3 * KEYS);
                    }
                for (int key = 0; key < present; key++)
                    for (int part = 0; part < VALUE_VECTORS; part++)
                        value_tile[key][part] =
                            value_at(ARGUMENTS, batch, block + key, part * VALUE_WIDTH, VALUE_WIDTH);

                for (int tile = 0; tile < rounded; tile += ROWS) {
                    VECTOR products[ROWS][KEY_VECTORS];
                    EACH_SUM(row, part, KEY_VECTORS) products[row][part] = 0;
                    _Pragma("unroll 1") for (int at = 0; at < DEPTH; at++)
                        EACH_SUM(row, part, KEY_VECTORS)
                            products[row][part] = MULTIPLY_ADD((VECTOR)query_tile[tile + row][at],
                                key_tile[at][part], products[row][part]);
                    EACH_SUM(row, part, KEY_VECTORS) weights[row][part] = products[row][part];

                    float rescale[ROWS];
                    _Pragma("unroll 1") for (int row = 0; row < ROWS; row++) {
                        const float before = peaks[tile + row];
                        VECTOR highest = before;
                        _Pragma("unroll 1") for (int part = 0; part < KEY_VECTORS; part++) {
                            weights[row][part] = scores_at(ARGUMENTS, weights[row][part], batch,
                                first + tile + row, block + part * WIDTH);
                            highest = LARGER(weights[row][part], highest);
                        }
                        float peak;
                        FOLD_LANES(LARGER, peak, highest)
                        rescale[row] = peak == before || before == -INFINITY ? 1 : exp_float(before - peak);
                        peaks[tile + row] = peak;
                    }
                    _Pragma("unroll 1") for (int row = 0; row < ROWS; row++) {
                        VECTOR total = totals[tile + row] * rescale[row];
                        UNROLL for (int part = 0; part < KEY_VECTORS; part++)
                            total += weights[row][part] = EXP(weights[row][part] - USABLE(peaks[tile + row]));
                        totals[tile + row] = total;
                        for (int part = 0; part < KEY_VECTORS * DROPS; part++) {
                            DROP(weights[row][part], first + tile + row, block + part * WIDTH)
                        }
                    }

                    const float *factors = (const float *)weights;
                    _Pragma("unroll 1") for (int start = 0; start < VALUE_VECTORS; start += SHARE) {
                        VALUES parts[ROWS][SHARE];
                        EACH_SUM(row, part, SHARE) parts[row][part] = sums[tile + row][start + part] * rescale[row];
                        _Pragma("unroll 1") for (int key = 0; key < present; key++)
                            EACH_SUM(row, part, SHARE)
                                parts[row][part] = MULTIPLY_ADD((VALUES)factors[row * KEYS + key],
                                    value_tile[key][start + part], parts[row][part]);
                        EACH_SUM(row, part, SHARE) sums[tile + row][start + part] = parts[row][part];
                    }
                }
            }
        }
        for (int row = 0; row < count; row++) {
            float total;
            FOLD_LANES(SUM, total, totals[row])
            for (int part = 0; part < VALUE_VECTORS; part++)
                store(ARGUMENTS, NORMALIZED(VALUES, sums[row][part], total), batch, first + row,
                    part * VALUE_WIDTH, VALUE_WIDTH);
        }
    }
}
