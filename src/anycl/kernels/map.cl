// Stores a field. The generated `store` does all the work, on one vector of one row.

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
#if USES_WORK_GROUPS
        UNROLL for (int turn = 0; turn < SPAN; turn++) {
            const INDEX vector = (task * SPAN + turn) * GROUP_SIZE + ITEM, row = DIVIDE(vector, row_vectors);
            const INDEX column = (vector - row * row_vectors) * WIDTH;
            if (row < rows) store(ARGUMENTS, row, column, LANES_BEFORE(column, columns));
        }
#else
        const INDEX row_block = DIVIDE(task, column_blocks);
        const INDEX first = (task - row_block * column_blocks) * BLOCK;
        const INDEX end = min(first + BLOCK, columns), last_row = min((row_block + 1) * block_rows, rows);
        for (INDEX row = row_block * block_rows; row < last_row; row++)
#if STREAMS > 1
            // Prefetchers stop at each page's end, so taking turns at several pages keeps more reads in flight.
            for (uint piece = 0; piece < BLOCK / PIECE; piece++) {
                const INDEX start = first + piece % STREAMS * (BLOCK / STREAMS) + piece / STREAMS * PIECE;
                for (INDEX column = start; column < min(start + PIECE, end); column += WIDTH)
                    store(ARGUMENTS, row, column, LANES_BEFORE(column, columns));
            }
#else
            for (INDEX column = first; column < end; column += WIDTH)
                store(ARGUMENTS, row, column, LANES_BEFORE(column, columns));
#endif
#endif
    }
}
