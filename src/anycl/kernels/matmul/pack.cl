// Lays the right operand out for cpu.cl, as [batch][panel][depth][PANEL], with zeros past the last column.

#define PANEL (VECTORS * WIDTH)

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX batch = DIVIDE(task, depth_blocks), begin = (task - batch * depth_blocks) * DEPTH_BLOCK;
        const INDEX end = min(begin + DEPTH_BLOCK, depth);
        for (INDEX column = 0; column < panels * PANEL; column += WIDTH) {
            const int count = column < columns ? LANES_BEFORE(column, columns) : 0;
            const INDEX first = (batch * panels + column / PANEL) * depth * PANEL + column % PANEL;
            for (INDEX at = begin; at < end; at++) {
                const VECTOR value = count ? source(ARGUMENTS, batch, at, column, count) : (VECTOR)0;
                JOIN(vstore, WIDTH)(value, 0, packed + packed_offset + first + at * PANEL);
            }
        }
    }
}
