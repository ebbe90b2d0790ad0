// Replaces the lower triangle of a small matrix with its Cholesky factor. NaN marks where there is none.

KERNEL(PARAMETERS) {
    SHARED ELEMENT tile[LEAF][LEAF + 1];
    SHARED SCALAR roots[LEAF];
    EACH_MATRIX {
        for (int row = 0; row < order; row++)
            EACH_SHARE(column, 0, row + 1) tile[row][column] = GET(a, row, column);
        SYNCHRONIZE;
        // PoCL miscompiles barriers in a loop that might not run at all.
        int column = 0;
        do {
            // Each member works out the diagonal element too, which saves a barrier.
            EACH_SHARE(row, column, order) {
                ELEMENT sum = ZERO;
                SCALAR squares = 0;
                for (int at = 0; at < column; at++) {
                    sum += times(tile[row][at], CONJUGATE(tile[column][at]));
                    squares += squared(tile[column][at]);
                }
                const SCALAR rest = REAL(tile[column][column]) - squares, root = rest > 0 ? sqrt(rest) : NAN;
                if (row == column) roots[row] = root;
                else tile[row][column] = (tile[row][column] - sum) / root;
            }
            SYNCHRONIZE;
        } while (++column < order);
        for (int row = 0; row < order; row++)
            EACH_SHARE(at, 0, row + 1) PUT(a, row, at, at == row ? FROM_REAL(roots[row]) : tile[row][at]);
    }
}
