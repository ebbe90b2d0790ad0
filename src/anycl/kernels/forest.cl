// Walks decision trees, and combines the leaves that a row reaches. An item takes ROWS rows through one tree after
// another, so that a tree is fetched once for all of them. It moves LANES rows at a time, whose loads overlap.

typedef struct __attribute__((aligned(16))) {
    KEY feature, low, span, next;
} TreeNode;

KERNEL(PARAMETERS) {
    global const TreeNode *const table = (global const TreeNode *)(nodes + nodes_offset);
    EACH_TASK(task) {
        const INDEX part = DIVIDE(task, row_blocks), group = DIVIDE(part, column_vectors);
        const INDEX column = (part - group * column_vectors) * WIDTH;
        const INDEX first_row = ((task - part * row_blocks) * GROUP_SIZE + ITEM) * ROWS;
        const int row_count = (int)clamp(rows - first_row, (INDEX)0, (INDEX)ROWS);
        const int count = LANES_BEFORE(column, columns);
        VECTOR totals[ROWS];
        for (int row = 0; row < ROWS && row < row_count; row += LANES)
            UNROLL for (int lane = 0; lane < LANES; lane++) totals[row + lane] = (VECTOR)(IDENTITY);
        for (INDEX tree = 0; tree < trees; tree++) {
            const KEY first = root(ARGUMENTS, group, tree, 1);
            for (int row = 0; row < ROWS && row < row_count; row += LANES) {
                UNSIGNED_KEY places[LANES];
                UNROLL for (int lane = 0; lane < LANES; lane++) places[lane] = first;
                // A leaf's span has every bit set, and it leads to itself.
                for (KEY spans = 0; spans != -1;) {
                    spans = -1;
                    UNROLL for (int lane = 0; lane < LANES; lane++) {
                        const TreeNode node = table[places[lane]];
                        const INDEX own_row = first_row + min(row + lane, row_count - 1);
                        const UNSIGNED_KEY value = key(ARGUMENTS, own_row, node.feature, 1);
                        places[lane] = node.next + (value - (UNSIGNED_KEY)node.low > (UNSIGNED_KEY)node.span);
                        spans &= node.span;
                    }
                }
                UNROLL for (int lane = 0; lane < LANES; lane++) {
                    const VECTOR value = leaf(ARGUMENTS, table[places[lane]].low, column, count);
                    totals[row + lane] = COMBINE(totals[row + lane], value);
                }
            }
        }
        for (int row = 0; row < ROWS && row < row_count; row++)
            store(ARGUMENTS, totals[row], first_row + row, group, column, count);
    }
}
