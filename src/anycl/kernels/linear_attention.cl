// Linear attention. The columns of a head's state do not depend on each other, so an item keeps a vector of
// them through many tokens. Between rounds, the state lies in its place in the result.

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX place = task * GROUP_SIZE + ITEM, head = DIVIDE(place, vectors);
        const INDEX column = (place - head * vectors) * WIDTH;
        if (head < heads) {
            const int count = LANES_BEFORE(column, columns);
            const INDEX first = this_round * tokens_in_round, end = min(first + tokens_in_round, tokens);
            global SCALAR *const outputs = result + result_offset + head * rows * columns + column;
            global SCALAR *const states = outputs + tokens * QUERIES * columns;
            VECTOR state[DEPTH];
            for (int at = 0; at < DEPTH; at++)
                state[at] = first ? READ(states + ((KEEPS_STATES ? first - 1 : 0) * DEPTH + at) * columns)
                                  : initial(ARGUMENTS, head, at, column, count);
            for (INDEX token = first; token < end; token++) {
                VECTOR recalled = (VECTOR)0;
                for (int at = 0; at < DEPTH; at++) {
                    state[at] *= decay(ARGUMENTS, head, token, at, 1);
                    if (DELTA) recalled += state[at] * key(ARGUMENTS, head, token, at, 1);
                }
                VECTOR change = value(ARGUMENTS, head, token, column, count), sums[QUERIES];
                if (DELTA) change = rate(ARGUMENTS, head, token, 1) * (change - recalled);
                UNROLL for (int part = 0; part < QUERIES; part++) sums[part] = (VECTOR)0;
                for (int at = 0; at < DEPTH; at++) {
                    state[at] += change * key(ARGUMENTS, head, token, at, 1);
                    UNROLL for (int part = 0; part < QUERIES; part++)
                        sums[part] += state[at] * query(ARGUMENTS, head, token, part, at, 1);
                    if (KEEPS_STATES || token == end - 1)
                        WRITE(state[at], states + ((KEEPS_STATES ? token : 0) * DEPTH + at) * columns);
                }
                UNROLL for (int part = 0; part < QUERIES; part++)
                    WRITE(sums[part], outputs + (token * QUERIES + part) * columns);
            }
        }
    }
}
