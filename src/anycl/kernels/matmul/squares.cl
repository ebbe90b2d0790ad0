// An item's sums are squares of 4 by 4, numbered `down` and `across`. Each of a square's rows is one vector.
//
// Some compilers keep an array in memory unless they unroll every loop over it, and some ignore a request to
// unroll. So the sums are named variables, and each EACH_ macro writes its argument out for every one of them.

#define SUM(down, row, across) sum_##down##_##row##_##across
#define DECLARE_SUM(down, row, across) VECTOR SUM(down, row, across) = 0;
#define STORE_SQUARE(down, across) \
    store_square(ARGUMENTS, block.slot, SQUARE_ROW(down), SQUARE_COLUMN(across), \
        SUM(down, 0, across), SUM(down, 1, across), SUM(down, 2, across), SUM(down, 3, across));

// Runs the epilogue on a 4 by 4 square of sums, whose first is at `top_row` and `first`.
INLINE void store_square(
    PARAMETERS, INDEX slot, INDEX top_row, INDEX first, VECTOR row0, VECTOR row1, VECTOR row2, VECTOR row3
) {
    if (top_row + 4 <= rows && first + 4 <= columns) {
        // With no branch between them, the epilogue's loads for all four rows are in flight together.
        store(ARGUMENTS, row0, slot, top_row, first, 4);
        store(ARGUMENTS, row1, slot, top_row + 1, first, 4);
        store(ARGUMENTS, row2, slot, top_row + 2, first, 4);
        store(ARGUMENTS, row3, slot, top_row + 3, first, 4);
    } else {
        // One copy of the epilogue is enough for the edges.
        _Pragma("unroll 1") for (int row = 0; row < 4; row++) {
            const VECTOR sums = row == 3 ? row3 : row == 2 ? row2 : row == 1 ? row1 : row0;
            if (top_row + row < rows && first < columns)
                store(ARGUMENTS, sums, slot, top_row + row, first, LANES_BEFORE(first, columns));
        }
    }
}
