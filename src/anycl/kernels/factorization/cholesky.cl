// Replaces the lower triangle of a small matrix with its Cholesky factor. NaN marks where there is none.

#if TEAM == 1
KERNEL(PARAMETERS) {
    ELEMENT tile[LEAF][LEAF + 1];
    EACH_MATRIX {
        for (int column = 0; column < order; column++) {
            SCALAR root = 1;
            for (int row = column; row < order; row++) {
                ELEMENT sum = ZERO;
                for (int at = 0; at < column; at++) sum += times(tile[row][at], CONJUGATE(tile[column][at]));
                const ELEMENT rest = GET(a, row, column) - sum;
                if (row == column) root = REAL(rest) > 0 ? sqrt(REAL(rest)) : NAN;
                tile[row][column] = row == column ? FROM_REAL(root) : rest / root;
                PUT(a, row, column, tile[row][column]);
            }
        }
    }
}
#else
// The items are a square of SIDE by SIDE, which is repeated over the matrix. Each keeps its elements in registers,
// and only the column whose turn it is goes through local memory.
#define SPAN (LEAF / SIDE)
#define ROW (down * SIDE + ITEM / SIDE)
#define COLUMN (across * SIDE + ITEM % SIDE)
#define EACH_DOWN(first) UNROLL for (int down = 0; down < SPAN; down++) if (down >= (first))
#define EACH_ACROSS(first) UNROLL for (int across = 0; across < SPAN; across++) if (across >= (first))

KERNEL(PARAMETERS) {
    local ELEMENT columns[2][LEAF];
    EACH_MATRIX {
        // The elements move up and left by one square when it is done, so that no loop with a barrier is unrolled.
        ELEMENT x[SPAN][SPAN];
        SCALAR own_pivot = 1;
        EACH_ACROSS(0) EACH_DOWN(across) x[down][across] = ROW < order && COLUMN <= ROW ? GET(a, ROW, COLUMN) : ZERO;
        // PoCL miscompiles barriers in a loop that might not run at all.
        int done = 0;
        do {
            const int step = done % SIDE, first = done - step;
            local ELEMENT *column = columns[done % 2];
            if (ITEM % SIDE == step) EACH_DOWN(0) column[ROW] = x[down][0];
            barrier(CLK_LOCAL_MEM_FENCE);
            const SCALAR pivot = REAL(column[step]), reciprocal = 1 / pivot;
            EACH_ACROSS(0) if (across || COLUMN > step) {
                const ELEMENT factor = CONJUGATE(column[COLUMN]) * reciprocal;
                EACH_DOWN(across) x[down][across] -= times(column[ROW], factor);
            }
            if (ITEM % SIDE == step) own_pivot = pivot;
            if (step + 1 == SIDE || done + 1 == order) {
                const SCALAR root = own_pivot > 0 ? sqrt(own_pivot) : NAN;
                const int across = 0;
                EACH_DOWN(0) if (first + ROW < order && COLUMN <= ROW)
                    PUT(a, first + ROW, first + COLUMN, ROW == COLUMN ? FROM_REAL(root) : x[down][0] / root);
                EACH_ACROSS(1) EACH_DOWN(across) x[down - 1][across - 1] = x[down][across];
            }
        } while (++done < order);
    }
}
#endif
