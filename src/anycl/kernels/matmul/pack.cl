// Lays the right operand out for cpu.cl, as [batch][panel][depth][PANEL], with zeros past the last column.
// A task reads along the operand's memory: a few whole lines of columns or, if ALONG_DEPTH, a few whole columns.

#define PANEL (VECTORS * WIDTH)
#define PUT(value, at, column) JOIN(vstore, WIDTH)(value, 0, \
    packed + packed_offset + ((batch * panels + (column) / PANEL) * depth + (at)) * PANEL + (column) % PANEL)

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX batch = DIVIDE(task, blocks), first = (task - batch * blocks) * WIDTH;
#if ALONG_DEPTH
        for (INDEX at = 0; at < depth; at += WIDTH) {
            const int count = LANES_BEFORE(at, depth);
            VECTOR lines[WIDTH];
            _Pragma("unroll 1") for (int line = 0; line < WIDTH; line++)
                lines[line] = first + line < columns ? source(ARGUMENTS, batch, first + line, at, count) : (VECTOR)0;
            turn(lines);
            for (int line = 0; line < count; line++) PUT(lines[line], at + line, first);
        }
#else
        for (INDEX column = 0; column < panels * PANEL; column += WIDTH) {
            const int count = column < columns ? LANES_BEFORE(column, columns) : 0;
            for (INDEX at = first; at < min(first + WIDTH, depth); at++)
                PUT(count ? source(ARGUMENTS, batch, at, column, count) : (VECTOR)0, at, column);
        }
#endif
    }
}
