// Softmax, normalisation and their gradients: a team makes a few passes over one row. A row of up to SLOTS vectors for each
// member is read once and kept in private memory. With SLOTS at 0 each pass reads it again.

#if SLOTS && USES_WORK_GROUPS
// The one test serves all the slots where a row fills them, so that their loads are in flight together.
#define EACH_VECTOR \
    if (end) \
        UNROLL for (INDEX slot = 0, column = MEMBER * WIDTH; slot < SLOTS; slot++, column += TEAM * WIDTH) \
            if (FILLS_SLOTS || column < end)
#else
#define EACH_VECTOR for (INDEX slot = 0, column = MEMBER * WIDTH; column < end; slot++, column += TEAM * WIDTH)
#endif
#define COUNT LANES_BEFORE(column, columns)
#define READ source(ARGUMENTS, row, column, COUNT)
#define READ_COTANGENT FILL_LANES(cotangent(ARGUMENTS, row, column, COUNT), COUNT, 0)
#if SLOTS
#define KEEP(value) (kept[slot] = (value))
#define RECALL(again) kept[slot]
#define FIRST_COTANGENT (kept_cotangents[slot] = READ_COTANGENT)
#define COTANGENT kept_cotangents[slot]
#else
#define KEEP(value) (value)
#define RECALL(again) (again)
#define FIRST_COTANGENT READ_COTANGENT
#define COTANGENT READ_COTANGENT
#endif
#define FOLD_ROW(combine, result, vector) \
    SCALAR result; FOLD_LANES(combine, result, vector) FOLD_TEAM(combine, result)
// A long sum of similar floats drifts. So where a member has many slots, it sums them a stretch at a time.
#define IS_SHORT (SLOTS && USES_WORK_GROUPS)
#define SUM_ROW(result, value) \
    VECTOR result##_lanes = (VECTOR)0, result##_stretch = (VECTOR)0; \
    EACH_VECTOR { \
        result##_stretch += (value); \
        if (!IS_SHORT && (slot & 63) == 63) result##_lanes += result##_stretch, result##_stretch = (VECTOR)0; \
    } \
    result##_lanes = IS_SHORT ? result##_stretch : result##_lanes + result##_stretch; \
    FOLD_ROW(SUM, result, result##_lanes)
// What is left of the mean's error would be divided by the tiny spread of a flat row. The deviations from that
// mean show the error, so they are summed too. A short sum that ends in a tree of shuffles has next to none.
#define CORRECTS_MEAN (CENTER && !(IS_SHORT && SHUFFLES))

#if !SOFTMAX
INLINE VECTOR squared(const VECTOR deviation, VECTOR *sums) {
    *sums += deviation;
    return deviation * deviation;
}
#endif

KERNEL(PARAMETERS) {
    TEAM_SCRATCH(SCALAR);
    EACH_TASK(task) {
        const INDEX row = task * (GROUP_SIZE / TEAM) + ITEM / TEAM, end = row < rows ? columns : 0;
#if SLOTS
        VECTOR kept[SLOTS];
#endif
#if SLOTS && GRADIENT
        VECTOR kept_cotangents[SLOTS];
#endif
#if SOFTMAX && GRADIENT
        SUM_ROW(expected, KEEP(FILL_LANES(READ, COUNT, 0)) * FIRST_COTANGENT)
        EACH_VECTOR store(ARGUMENTS, RECALL(READ) * (COTANGENT - expected), row, column, COUNT);
#elif SOFTMAX
        VECTOR peaks = (VECTOR)(-INFINITY);
        EACH_VECTOR {
            const VECTOR value = KEEP(FILL_LANES(READ, COUNT, -INFINITY));
            peaks = LARGER(value, peaks);
        }
        FOLD_ROW(LARGER, peak, peaks)
        SUM_ROW(total, KEEP(EXP(RECALL(FILL_LANES(READ, COUNT, -INFINITY)) - peak)))
        const SCALAR scale = 1 / total;
        EACH_VECTOR store(ARGUMENTS, RECALL(EXP(READ - peak)) * scale, row, column, COUNT);
#else
#if CENTER
        SUM_ROW(total, KEEP(FILL_LANES(READ, COUNT, 0)))
        SCALAR mean = total / columns;
#else
#if SLOTS
        EACH_VECTOR kept[slot] = READ;
#endif
        const SCALAR mean = 0;
#endif
        // Squares of deviations, since the mean square less the squared mean can cancel to nothing.
        VECTOR deviations = (VECTOR)0;
        SUM_ROW(squares, squared(FILL_LANES(RECALL(READ) - mean, COUNT, 0), &deviations))
        SCALAR variance = squares / columns;
#if CORRECTS_MEAN
        FOLD_ROW(SUM, excess, deviations)
        const SCALAR error = excess / columns;
        mean += error;
        variance = fabs(variance - error * error);
#endif
        const SCALAR scale = 1 / sqrt(variance + epsilon);
#if GRADIENT
        // The result can neither shift nor stretch, so those two parts of its cotangent are taken out.
        SUM_ROW(cotangents, FIRST_COTANGENT)
        SUM_ROW(products, FILL_LANES(RECALL(READ) - mean, COUNT, 0) * COTANGENT)
        const SCALAR shift = CENTER ? cotangents / columns : 0, stretch = products / columns * scale * scale;
        EACH_VECTOR store(ARGUMENTS, (COTANGENT - shift - (RECALL(READ) - mean) * stretch) * scale, row, column, COUNT);
#else
        EACH_VECTOR store(ARGUMENTS, (RECALL(READ) - mean) * scale, row, column, COUNT);
#endif
#endif
    }
}
