// Stores a field whose rows are the output's columns. An item turns one square of WIDTH by WIDTH in its
// registers, and the squares of a task lie together, so that both reads and writes use whole cache lines.

#define SQUARES (BLOCK / WIDTH)
#if USES_WORK_GROUPS
#define EACH_LINE UNROLL for (int line = 0; line < WIDTH; line++)
#else
#define EACH_LINE _Pragma("unroll 1") for (int line = 0; line < WIDTH; line++)
#endif

INLINE void turn_square(PARAMETERS, INDEX batch, INDEX row, INDEX column) {
    if (row >= rows || column >= columns) return;
    const int down = WHOLE_ROWS ? WIDTH : min((INDEX)WIDTH, rows - row), across = LANES_BEFORE(column, columns);
    VECTOR lines[WIDTH];
    EACH_LINE lines[line] = source(ARGUMENTS, batch, column + min(line, across - 1), row, down);
    turn(lines);
    EACH_LINE if (line < down) store(ARGUMENTS, lines[line], batch, row + line, column, across);
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX strip = DIVIDE(task, column_blocks), batch = DIVIDE(strip, row_blocks);
        const INDEX top = (strip - batch * row_blocks) * BLOCK, left = (task - strip * column_blocks) * BLOCK;
        for (int square = ITEM; square < SQUARES * SQUARES; square += GROUP_SIZE) {
            // Going down 4 at a time gives each 32 items a patch of 4 by 8 squares.
            const int down = square / (4 * SQUARES) * 4 + square % 4, across = square / 4 % SQUARES;
            turn_square(ARGUMENTS, batch, top + down * WIDTH, left + across * WIDTH);
        }
    }
}
