// One row times a matrix, as in decoding. Reading the matrix is all that takes time.

#if USES_WORK_GROUPS
// A group reads COLUMNS columns, each of which lies along the depth, so that they share each load of the vector.
#define SUMS (COLUMNS + NORMALIZES)
#define FEW (GROUP_SIZE < 8 ? GROUP_SIZE : 8)
#define LINE (GROUP_SIZE + FEW)  // so that the lines start in different banks
#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS ((SUMS * LINE + 3) / 4)
#define STEPS ((VECTOR_LENGTH + GROUP_SIZE * WIDTH - 1) / (GROUP_SIZE * WIDTH))

KERNEL(PARAMETERS) {
    LOCAL_ARRAY(float, lines, SUMS * LINE);
    EACH_TASK(task) {
        const INDEX first = task * COLUMNS;
        float sums[SUMS];
        VECTOR squares = 0;
        UNROLL for (int sum = 0; sum < SUMS; sum++) sums[sum] = 0;
        _Pragma("unroll 4") for (int step = 0; step < STEPS; step++) {
            const INDEX at = (step * GROUP_SIZE + ITEM) * WIDTH;
            if (VECTOR_LENGTH % (GROUP_SIZE * WIDTH) == 0 || at < VECTOR_LENGTH) {
                const VECTOR left = vector_at(ARGUMENTS, at, &squares);
                UNROLL for (int sum = 0; sum < COLUMNS; sum++) {
                    const VECTOR right = matrix_at(ARGUMENTS, min(first + sum, columns - 1), at, WIDTH);
                    sums[sum] += dot(left.lo, right.lo) + dot(left.hi, right.hi);
                }
            }
        }
#if NORMALIZES
        FOLD_LANES(SUM, sums[COLUMNS], squares)
#endif

        // All the sums are folded together, since a barrier for each would take as long as the reading.
#if SHUFFLES
        UNROLL for (int distance = min(GROUP_SIZE, SUB_GROUP) / 2; distance; distance /= 2)
            UNROLL for (int sum = 0; sum < SUMS; sum++) sums[sum] += exchanged(sums[sum], distance);
        if (ITEM % SUB_GROUP == 0)
            UNROLL for (int sum = 0; sum < SUMS; sum++) lines[sum * LINE + ITEM / SUB_GROUP] = sums[sum];
        const int remaining = (GROUP_SIZE + SUB_GROUP - 1) / SUB_GROUP;
#else
        UNROLL for (int sum = 0; sum < SUMS; sum++) lines[sum * LINE + ITEM] = sums[sum];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int slot = ITEM; slot < SUMS * FEW; slot += GROUP_SIZE) {
            local float *const line = lines + slot / FEW * LINE + slot % FEW;
            float total = 0;
            UNROLL for (int item = 0; item < GROUP_SIZE; item += FEW) total += line[item];
            line[0] = total;
        }
        const int remaining = FEW;
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int sum = 2 * ITEM; sum < COLUMNS && first + sum < columns; sum += 2 * GROUP_SIZE) {
            float2 pair = 0;
            float all_squares = 0;
            for (int item = 0; item < remaining; item++) {
                pair += (float2)(lines[sum * LINE + item], lines[(sum + 1) * LINE + item]);
                all_squares += lines[(SUMS - 1) * LINE + item];
            }
            const int count = min((INDEX)2, columns - first - sum);
            store(ARGUMENTS, pair * NORM_FACTOR(all_squares), 0, 0, first + sum, count);
        }
    }
}

#else
// A task streams one of the panels that matmul/cpu.cl reads, [depth][PANEL], against a vector on its stack.
#define PANEL (VECTORS * WIDTH)
#define STRETCH 256  // steps that are summed apart, since a long sum drifts

KERNEL(PARAMETERS) {
    VECTOR left[VECTOR_LENGTH / WIDTH], squares = 0;
    for (int at = 0; at < VECTOR_LENGTH; at += WIDTH) left[at / WIDTH] = vector_at(ARGUMENTS, at, &squares);
    float all_squares;
    FOLD_LANES(SUM, all_squares, squares)
    EACH_TASK(task) {
        global const STORED *line = panels + panels_offset + (long)task * VECTOR_LENGTH * PANEL;
        VECTOR totals[VECTORS], sums[VECTORS];
        UNROLL for (int part = 0; part < VECTORS; part++) totals[part] = 0;
        for (int start = 0; start < VECTOR_LENGTH; start += STRETCH) {
            UNROLL for (int part = 0; part < VECTORS; part++) sums[part] = 0;
            _Pragma("unroll 2") for (int at = start; at < min(start + STRETCH, VECTOR_LENGTH); at++, line += PANEL) {
                const VECTOR factor = ((const float *)left)[at];
                UNROLL for (int byte = 0; byte < PANEL * sizeof(STORED); byte += 64)
                    PREFETCH((global const char *)line + 4096 + byte);
                UNROLL for (int part = 0; part < VECTORS; part++)
                    sums[part] = MULTIPLY_ADD(factor, DECODED(line + part * WIDTH), sums[part]);
            }
            UNROLL for (int part = 0; part < VECTORS; part++) totals[part] += sums[part];
        }
        for (int part = 0; part < VECTORS; part++) {
            const INDEX column = task * PANEL + part * WIDTH;
            if (column < columns)
                store(ARGUMENTS, totals[part] * NORM_FACTOR(all_squares), 0, 0, column, LANES_BEFORE(column, columns));
        }
    }
}
#endif
