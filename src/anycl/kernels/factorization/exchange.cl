// Exchanges each of the first `count` rows, in turn, with the one that `pivots` names.

KERNEL(PARAMETERS) {
#if TEAM == 1
    EACH_TASK(task) {
        const INDEX piece = task * GROUP_SIZE + ITEM, matrix = DIVIDE(piece, blocks), column = piece - matrix * blocks;
        for (INDEX row = 0; row < count && matrix < matrices; row++) {
            const INDEX other = (INDEX)*PLACE(pivots, row, 0) - first;
            const ELEMENT displaced = GET(a, row, column);
            PUT(a, row, column, GET(a, other, column));
            PUT(a, other, column, displaced);
        }
    }
#else
    // At most 2 * LEAF rows change. An item follows the exchanges backwards to learn what one of them gets.
    local int others[LEAF];
    EACH_TASK(task) {
        const INDEX matrix = DIVIDE(task, blocks);
        const INDEX left = ((task - matrix * blocks) * (TEAM / 2 / LEAF) + ITEM / 2 / LEAF) * SPAN;
        if (ITEM < LEAF) others[ITEM] = ITEM < count ? (int)*PLACE(pivots, ITEM, 0) - first : ITEM;
        barrier(CLK_LOCAL_MEM_FENCE);
        const int target = ITEM & LEAF ? others[ITEM % LEAF] : ITEM % LEAF;
        int origin = target;
        UNROLL for (int row = LEAF - 1; row >= 0; row--)
            origin = origin == row ? others[row] : origin == others[row] ? row : origin;
        ELEMENT moved[SPAN];
#define EACH_MOVED UNROLL for (int at = 0; at < SPAN; at++) if (origin != target && left + at < columns)
        EACH_MOVED moved[at] = GET(a, origin, left + at);
        SYNCHRONIZE;
        EACH_MOVED PUT(a, target, left + at, moved[at]);
    }
#endif
}
