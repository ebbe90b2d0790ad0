// Gaussian elimination of the first `count` columns of a tall panel, with partial pivoting.
// `pivots` gets, for each column, the row that was exchanged with the diagonal's, counted from `first`.

#if TEAM == 1
// A GPU's item works on a private copy of a tiny matrix, since neighbours' matrices lie too far apart to be read together.
#if COPIED_COLUMNS
#define AT(row, column) copy[column][row]
#define SET(row, column, value) copy[column][row] = (value)
#define EACH_ELEMENT for (INDEX column = 0; column < columns; column++) for (INDEX row = 0; row < rows; row++)
#else
#define AT(row, column) GET(a, row, column)
#define SET(row, column, value) PUT(a, row, column, value)
#endif

// Each column is brought up to date only when its turn comes. Those past `count` are right-hand sides.
KERNEL(PARAMETERS) {
    EACH_MATRIX {
#if COPIED_COLUMNS
        ELEMENT copy[COPIED_COLUMNS][TINY];
        EACH_ELEMENT copy[column][row] = GET(a, row, column);
#endif
        for (INDEX column = 0; column < columns; column++) {
            for (INDEX row = 1; row < rows;) {
                const INDEX depth = min(row, column);
#if WIDTH > 1
                if (row >= column && row + WIDTH <= rows) {
                    VECTOR sums = 0;
                    for (INDEX at = 0; at < depth; at++) sums += GET_LANES(a, row, at) * AT(at, column);
                    PUT_LANES(a, row, column, GET_LANES(a, row, column) - sums);
                    row += WIDTH;
                    continue;
                }
#endif
                ELEMENT sum = ZERO;
                for (INDEX at = 0; at < depth; at++) sum += times(AT(row, at), AT(at, column));
                SET(row, column, AT(row, column) - sum);
                row++;
            }
            if (column >= count) continue;
            INDEX best = column;
            SCALAR largest = size_of(AT(column, column));
            for (INDEX row = column + 1; row < rows; row++)
                if (size_of(AT(row, column)) > largest)
                    largest = size_of(AT(row, column)), best = row;
            PUT(pivots, column, 0, FROM_REAL(first + best));
            for (INDEX at = 0; at < columns; at++) {
                const ELEMENT displaced = AT(column, at);
                SET(column, at, AT(best, at));
                SET(best, at, displaced);
            }
            if (largest == 0) continue;
            const ELEMENT pivot = AT(column, column);
            INDEX row = column + 1;
#if WIDTH > 1
            for (; row + WIDTH <= rows; row += WIDTH) PUT_LANES(a, row, column, GET_LANES(a, row, column) / pivot);
#endif
            for (; row < rows; row++) SET(row, column, quotient(AT(row, column), pivot));
        }
#if COPIED_COLUMNS
        EACH_ELEMENT PUT(a, row, column, copy[column][row]);
#endif
    }
}
#else
// Each item keeps STEP columns of its SHARE of the rows in registers. No row moves: it only notes the place
// that the exchanges would give it, and exchange.cl carries them out afterwards.
#define EACH_SLOT UNROLL for (int slot = 0; slot < SHARE; slot++)
#define EACH_HELD UNROLL for (int held = 0; held < STEP; held++)
#define ROW (slot * TEAM + ITEM)

// Rises with a size's leading digits, and has room for an item's number in the last ones.
INLINE uint bid_of(const SCALAR size) {
    return ((uint)(JOIN(as_, BITS)(size) >> (8 * sizeof(SCALAR) - 32)) | (TEAM - 1)) + (size != 0) * TEAM;
}

KERNEL(PARAMETERS) {
    local ELEMENT pivot_rows[LEAF][STEP];
    local uint bids[LEAF];
    local int chosen_place;
    EACH_MATRIX {
        ELEMENT x[SHARE][STEP], factors[SHARE];
        int places[SHARE];
        EACH_SLOT places[slot] = ROW < rows ? ROW : -1;
        if (ITEM < LEAF) bids[ITEM] = 0;
        int start = 0;
        do {
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH_SLOT {
                EACH_HELD x[slot][held] = ROW < rows && start + held < count ? GET(a, ROW, start + held) : ZERO;
                factors[slot] = start && places[slot] > 0 ? GET(a, ROW, 0) : ZERO;
            }
#if STEP < LEAF
            // These columns catch up with the pivots that were found before them.
            int earlier = 0;
            do {
                ELEMENT next[SHARE];
                EACH_SLOT {
                    const bool is_below = earlier + 1 < start && places[slot] > earlier + 1;
                    next[slot] = is_below ? GET(a, ROW, earlier + 1) : ZERO;
                    if (places[slot] == earlier) EACH_HELD pivot_rows[earlier][held] = x[slot][held];
                }
                barrier(CLK_LOCAL_MEM_FENCE);
                if (start) EACH_HELD EACH_SLOT x[slot][held] -= times(factors[slot], pivot_rows[earlier][held]);
                EACH_SLOT factors[slot] = next[slot];
            } while (++earlier < start);
#endif
            int column = start;
            do {
                SCALAR largest = 0;
                int best = -1;
                EACH_SLOT {
                    if (places[slot] >= column && (best < 0 || size_of(x[slot][0]) > largest))
                        largest = size_of(x[slot][0]), best = places[slot];
                }
                const uint bid = best < 0 ? 0 : bid_of(largest) + TEAM - ITEM;
                atomic_max(bids + column, bid);
                barrier(CLK_LOCAL_MEM_FENCE);
                if (bid == bids[column]) {
                    EACH_SLOT if (places[slot] == best) EACH_HELD pivot_rows[column][held] = x[slot][held];
                    chosen_place = best;
                    PUT(pivots, column, 0, FROM_REAL(first + best));
                }
                barrier(CLK_LOCAL_MEM_FENCE);
                const int chosen = chosen_place;
                const ELEMENT pivot = size_of(pivot_rows[column][0]) == 0 ? FROM_REAL(1) : pivot_rows[column][0];
                EACH_SLOT {
                    places[slot] = places[slot] == chosen ? column : places[slot] == column ? chosen : places[slot];
                    const bool is_below = places[slot] > column;
                    factors[slot] = is_below ? quotient(x[slot][0], pivot) : ZERO;
                    if (ROW < rows) PUT(a, ROW, column, is_below ? factors[slot] : x[slot][0]);
                }
                // The columns move up by one, so that the loop need not be unrolled.
                UNROLL for (int held = 1; held < STEP; held++)
                    EACH_SLOT x[slot][held - 1] = x[slot][held] - times(factors[slot], pivot_rows[column][held]);
            } while (++column < min(start + STEP, (int)count));
        } while ((start += STEP) < count);
    }
}
#endif
