// Stores a field whose rows are the output's columns. An item turns one 4 by 4 square in its registers, and
// the squares of a task lie together, so that both the reads and the writes use whole cache lines.

INLINE void turn_square(PARAMETERS, INDEX batch, INDEX row, INDEX column) {
    if (row >= rows || column >= columns) return;
    const int down = WHOLE_ROWS ? 4 : min((INDEX)4, rows - row);
    VECTOR lines[4];
    UNROLL for (int line = 0; line < 4; line++)
        lines[line] = source(ARGUMENTS, batch, RAGGED ? min(column + line, columns - 1) : column + line, row, down);
    const int count = LANES_BEFORE(column, columns);
    store(ARGUMENTS, (VECTOR)(lines[0].x, lines[1].x, lines[2].x, lines[3].x), batch, row, column, count);
    if (down > 1)
        store(ARGUMENTS, (VECTOR)(lines[0].y, lines[1].y, lines[2].y, lines[3].y), batch, row + 1, column, count);
    if (down > 2)
        store(ARGUMENTS, (VECTOR)(lines[0].z, lines[1].z, lines[2].z, lines[3].z), batch, row + 2, column, count);
    if (down > 3)
        store(ARGUMENTS, (VECTOR)(lines[0].w, lines[1].w, lines[2].w, lines[3].w), batch, row + 3, column, count);
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX strip = DIVIDE(task, column_blocks), batch = DIVIDE(strip, row_blocks);
        const INDEX top = (strip - batch * row_blocks) * BLOCK, left = (task - strip * column_blocks) * BLOCK;
        // Each 32 squares make a patch of 4 down by 8 across.
        for (int square = ITEM; square < BLOCK * BLOCK / 16; square += GROUP_SIZE) {
            const int patch = square / 32;
            const int down = patch % (BLOCK / 16) * 4 + square % 4,
                across = patch / (BLOCK / 16) * 8 + square / 4 % 8;
            turn_square(ARGUMENTS, batch, top + down * 4, left + across * 4);
        }
    }
}
