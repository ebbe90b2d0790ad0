// Softmax and normalisation: a team makes three passes over one row. A row of up to SLOTS vectors for each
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
#if SLOTS
#define KEEP(value) (kept[slot] = (value))
#define RECALL(again) kept[slot]
#else
#define KEEP(value) (value)
#define RECALL(again) (again)
#endif
#define FOLD_ROW(combine, result, vector) \
    SCALAR result; FOLD_LANES(combine, result, vector) FOLD_TEAM(combine, result)

KERNEL(PARAMETERS) {
    TEAM_SCRATCH(SCALAR);
    EACH_TASK(task) {
        const INDEX row = task * (GROUP_SIZE / TEAM) + ITEM / TEAM, end = row < rows ? columns : 0;
#if SLOTS
        VECTOR kept[SLOTS];
#endif
#if SOFTMAX
        VECTOR peaks = (VECTOR)(-INFINITY), sums = (VECTOR)0;
        EACH_VECTOR {
            const VECTOR value = KEEP(FILL_LANES(READ, COUNT, -INFINITY));
            peaks = LARGER(value, peaks);
        }
        FOLD_ROW(LARGER, peak, peaks)
        EACH_VECTOR sums += KEEP(EXP(RECALL(FILL_LANES(READ, COUNT, -INFINITY)) - peak));
        FOLD_ROW(SUM, total, sums)
        const SCALAR scale = 1 / total;
        EACH_VECTOR store(ARGUMENTS, RECALL(EXP(READ - peak)) * scale, row, column, COUNT);
#else
        VECTOR sums = (VECTOR)0, squares = (VECTOR)0;
        EACH_VECTOR sums += KEEP(FILL_LANES(READ, COUNT, 0));
#if CENTER
        FOLD_ROW(SUM, total, sums)
        const SCALAR mean = total / columns;
#else
        const SCALAR mean = 0;
#endif
        // Squares of deviations, since the mean square less the squared mean can cancel to nothing.
        EACH_VECTOR {
            const VECTOR deviation = FILL_LANES(RECALL(READ) - mean, COUNT, 0);
            squares += deviation * deviation;
        }
        FOLD_ROW(SUM, spread, squares)
        const SCALAR scale = 1 / sqrt(spread / columns + epsilon);
        EACH_VECTOR store(ARGUMENTS, (RECALL(READ) - mean) * scale, row, column, COUNT);
#endif
    }
}
