// Writes the rows of `source` to the rows of the target that `index_at` names, or combines them with those.
// Where an index repeats, the result does not depend on the order in which work-items run. STAGE is one of:
#define IN_TURN 0  // a CPU core goes through all entries in order, and takes those in its share of the target
#define DISTINCT 1 // no index repeats
#define CLEAR 2    // these three find the last entry for each row, and write only that
#define CLAIM 3
#define CLAIMED 4
#define TREE 5     // sorted by index, the entries of each row are combined FAN at a time

// The target's row for an index, or -1 after reporting that there is none.
INLINE INDEX row_for(const long index, const INDEX rows, global int *fault) {
    if (index >= -(long)rows && index < rows) return index < 0 ? index + rows : index;
    *fault = 1;
    return -1;
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
#if STAGE == IN_TURN
        const INDEX first = task * share, end = first + min(share, rows - first);
        for (INDEX entry = 0; entry < entries; entry++) {
            const INDEX row = row_for(index_at(ARGUMENTS, entry, 1), rows, fault);
            if (row < first || row >= end) continue;
            for (INDEX column = 0; column < (IS_NARROW ? 1 : columns); column += WIDTH) {
                const int count = LANES_BEFORE(column, columns);
                const VECTOR value = source(ARGUMENTS, entry, column, count);
#ifdef COMBINE
                global SCALAR_STORED *const old = target + target_offset + row * columns + column;
                const SCALAR before = *old;
                *old = COMBINE(before, value);
#else
                store(ARGUMENTS, value, row, column, count);
#endif
            }
        }
#else
        const INDEX vector = task * GROUP_SIZE + ITEM, entry = DIVIDE(vector, row_vectors);
        const INDEX column = (vector - entry * row_vectors) * WIDTH;
        if (entry >= entries) return;
#if STAGE == TREE
        // A row's first entry, and every one at a multiple of `reach`, gathers those at multiples of `step`.
#define SORTED(at) index_at(ARGUMENTS, order[order_offset + (at)], 1)
#define PARTIAL(at) partial[partial_offset + (at) * columns + column]
#if IS_FIRST
#define VALUE(at) source(ARGUMENTS, order[order_offset + (at)], column, 1)
#else
#define VALUE(at) PARTIAL(at)
#endif
        const long index = SORTED(entry), reach = step * FAN, limit = min((entry | (reach - 1)) + 1, (long)entries);
        if (entry & (reach - 1) && SORTED(entry - 1) == index) return;
        SCALAR sum = VALUE(entry);
        for (long other = (entry | (step - 1)) + 1; other < limit && SORTED(other) == index; other += step) {
            const SCALAR value = VALUE(other);
            sum = COMBINE(sum, value);
        }
#if IS_LAST
        // Negative indices have been counted from the end already.
        const INDEX row = row_for(index < 0 ? rows : index, rows, fault);
        if (row < 0) return;
        global SCALAR_STORED *const old = target + target_offset + row * columns + column;
        const SCALAR before = *old;
        *old = COMBINE(before, sum);
#else
        PARTIAL(entry) = sum;
#endif
#else
        const INDEX row = row_for(index_at(ARGUMENTS, entry, 1), rows, fault);
#if STAGE == CLEAR
        if (row >= 0) atomic_xchg(claims + claims_offset + row, 0);
#elif STAGE == CLAIM
        if (row >= 0) atomic_max(claims + claims_offset + row, (int)entry);
#else
#if STAGE == CLAIMED
        if (row >= 0 && claims[claims_offset + row] != entry) return;
#endif
        const int count = LANES_BEFORE(column, columns);
        if (row >= 0) store(ARGUMENTS, source(ARGUMENTS, entry, column, count), row, column, count);
#endif
#endif
#endif
    }
}
