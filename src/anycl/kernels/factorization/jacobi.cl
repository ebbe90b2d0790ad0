// Jacobi's method on a small Hermitian matrix A, for at most `sweeps` sweeps. The rows of `result` get the
// unitary U for which U A U^H is diagonal. Each step of a sweep rotates half as many pairs as there are rows.
// An element that is no larger than `noise` is not worth a rotation.

typedef struct {
    ELEMENT sine;
    SCALAR versine;  // 1 - cosine, which keeps its digits where the angle is small
    short low, high;
} Rotation;

#define ROTATE(by, sine, x, y) { \
    const ELEMENT old = x; \
    x -= times(sine, y) + by.versine * old; \
    y += times(CONJUGATE(sine), old) - by.versine * y; }

KERNEL(PARAMETERS) {
    SHARED ELEMENT tile[LEAF][LEAF + 1], vectors[LEAF][LEAF + 1];
    SHARED Rotation rotations[LEAF / 2];
    SHARED int last_change;
    EACH_MATRIX {
        const int pairs = (order + 1) / 2, steps = 2 * pairs - 1;
        for (int row = 0; row <= steps; row++)
            EACH_SHARE(column, 0, steps + 1) {
                tile[row][column] = row < order && column < order ? GET(a, row, column) : ZERO;
                vectors[row][column] = FROM_REAL(row == column);
            }
        if (!MEMBER) last_change = -1;
        SYNCHRONIZE;
        int step = 0, turn = 0;
        bool is_done;
        do {
            EACH_SHARE(pair, 0, pairs) {
                // A round-robin tournament: the last row stays, and the others go round.
                const int ahead = turn + pair, behind = turn - pair;
                Rotation by = {ZERO, 0, ahead - (ahead >= steps) * steps, pair ? behind + (behind < 0) * steps : steps};
                const ELEMENT between = tile[by.low][by.high];
                const SCALAR low = REAL(tile[by.low][by.low]), high = REAL(tile[by.high][by.high]);
                if (squared(between) > EPSILON * EPSILON / 4 * fabs(low * high) + NEGLIGIBLE + noise * noise) {
                    const SCALAR gap = (high - low) / 2;
                    const ELEMENT tangent = between / (gap + copysign(sqrt(gap * gap + squared(between)), gap));
                    const SCALAR secant = sqrt(1 + squared(tangent));
                    by.sine = tangent / secant;
                    by.versine = squared(tangent) / (secant * (1 + secant));
                    last_change = step;
                }
                rotations[pair] = by;
            }
            SYNCHRONIZE;
            is_done = step - last_change >= steps || step + 1 >= sweeps * steps;
            for (int row = MEMBER / ACROSS; row < pairs && last_change == step; row += TEAM / ACROSS) {
                const Rotation left = rotations[row];
                for (int column = MEMBER % ACROSS; column < pairs; column += ACROSS) {
                    const Rotation right = rotations[column];
                    ELEMENT w = tile[left.low][right.low], x = tile[left.low][right.high];
                    ELEMENT y = tile[left.high][right.low], z = tile[left.high][right.high];
                    ROTATE(left, left.sine, w, y) ROTATE(left, left.sine, x, z)
                    ROTATE(right, CONJUGATE(right.sine), w, x) ROTATE(right, CONJUGATE(right.sine), y, z)
                    if (row == column && size_of(left.sine) != 0) x = y = ZERO;
                    tile[left.low][right.low] = w, tile[left.low][right.high] = x;
                    tile[left.high][right.low] = y, tile[left.high][right.high] = z;
                }
                for (int column = MEMBER % ACROSS; column < order; column += ACROSS)
                    ROTATE(left, left.sine, vectors[left.low][column], vectors[left.high][column])
            }
            SYNCHRONIZE;
            step++;
            turn = turn + 1 == steps ? 0 : turn + 1;
        } while (!is_done);
        for (int row = 0; row < order; row++) EACH_SHARE(column, 0, order) PUT(result, row, column, vectors[row][column]);
    }
}
