// The QR factorisation of a tall panel that begins at row `first`, with LAPACK's choice of reflections.
// The columns of `a` become the reflections' vectors V, and `t` the triangle for which Q = I - V T V^H.
// All that lay on or above the diagonal moves to `r`.

#define CHUNK 32  // terms that are summed apart, so that a long sum does not drift

KERNEL(PARAMETERS) {
    SHARED ELEMENT partial[TEAM > LEAF ? TEAM : LEAF], projections[LEAF];
    EACH_MATRIX {
        // `down` members share each column.
        const int own = MEMBER % down;
#define EACH_COLUMN for (int other = MEMBER / down; other < count; other += TEAM / down)
        int column = 0;
        do {
            const INDEX diagonal = first + column;
            EACH_COLUMN {
                ELEMENT total = ZERO;
                INDEX row = diagonal + 1 + own;
#if WIDTH > 1
                while (row + WIDTH <= rows) {
                    VECTOR sums = 0;
                    for (int turn = 0; turn < CHUNK && row + WIDTH <= rows; turn++, row += WIDTH)
                        sums += GET_LANES(a, row, column) * GET_LANES(a, row, other);
                    SCALAR lanes[WIDTH], sum = 0;
                    JOIN(vstore, WIDTH)(sums, 0, lanes);
                    for (int lane = 0; lane < WIDTH; lane++) sum += lanes[lane];
                    total += sum;
                }
#endif
                for (; row < rows; row += CHUNK * down) {
                    ELEMENT sum = ZERO;
                    UNROLL_ON_TEAMS for (INDEX turn = 0, at = row; turn < CHUNK; turn++, at += down)
                        if (at < rows) sum += times(CONJUGATE(GET(a, at, column)), GET(a, at, other));
                    total += sum;
                }
                partial[other * down + own] = total;
            }
            SYNCHRONIZE;
            const ELEMENT top = GET(a, diagonal, column);
            SCALAR below = 0;
            for (int member = 0; member < down; member++) below += REAL(partial[column * down + member]);
            // Columns were scaled to about 1, so one whose squares underflow counts for nothing.
            const bool reflects = !(below + squared(top - FROM_REAL(REAL(top))) < NEGLIGIBLE);
            const SCALAR length = reflects ? -copysign(sqrt(below + squared(top)), REAL(top)) : REAL(top);
            const ELEMENT tau = reflects ? (FROM_REAL(length) - top) / length : ZERO;
            const ELEMENT scale = reflects ? quotient(FROM_REAL(1), top - FROM_REAL(length)) : ZERO;
            if (!own) EACH_COLUMN {
                ELEMENT total = ZERO;
                for (int member = 0; member < down; member++) total += partial[other * down + member];
                projections[other] = GET(a, diagonal, other) + times(CONJUGATE(scale), total);
            }
            SYNCHRONIZE;
            EACH_COLUMN {
                if (other <= column) continue;
                const ELEMENT change = times(CONJUGATE(tau), projections[other]), factor = times(scale, change);
                if (!own) PUT(a, diagonal, other, GET(a, diagonal, other) - change);
                INDEX row = diagonal + 1 + own;
#if WIDTH > 1
                for (; row + WIDTH <= rows; row += WIDTH)
                    PUT_LANES(a, row, other, GET_LANES(a, row, other) - GET_LANES(a, row, column) * factor);
#endif
                // All of a burst's loads come before its stores, which the compiler cannot tell apart from them.
                for (; row < rows; row += BURST * down) {
                    ELEMENT changed[BURST];
#define EACH_OF_BURST UNROLL for (INDEX turn = 0, at = row; turn < BURST; turn++, at += down) if (at < rows)
                    EACH_OF_BURST changed[turn] = GET(a, at, other) - times(GET(a, at, column), factor);
                    EACH_OF_BURST PUT(a, at, other, changed[turn]);
                }
            }
            EACH_SHARE(row, 0, column + 1) {
                ELEMENT sum = ZERO;
                for (int at = row; at < column; at++) sum += times(GET(t, row, at), CONJUGATE(projections[at]));
                PUT(t, row, column, row == column ? tau : -times(tau, sum));
            }
            SYNCHRONIZE;
            for (INDEX row = MEMBER; row <= diagonal; row += TEAM) {
                PUT(r, row, column, row == diagonal ? FROM_REAL(length) : GET(a, row, column));
                PUT(a, row, column, FROM_REAL(row == diagonal));
            }
            for (INDEX row = diagonal + 1 + MEMBER; row < rows; row += TEAM)
                PUT(a, row, column, times(GET(a, row, column), scale));
            SYNCHRONIZE;
        } while (++column < count);
    }
}
