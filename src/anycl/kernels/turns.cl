// How a group's items share out the chunks of a tile, one each in a turn.

// The last LOADERS items of a group fetch its operands.
#define LOADER (ITEM - (GROUP_SIZE - LOADERS))
// Chunk number turn * LOADERS + LOADER in rows of `across`, written so that turns differ by a constant.
#define INDEX_OVER(turn, across) \
    (LOADERS % (across) ? \
        ((turn) * LOADERS + LOADER) / (across) : (turn) * (LOADERS / (across)) + LOADER / (across))
#define INDEX_WITHIN(turn, across) (LOADERS % (across) ? ((turn) * LOADERS + LOADER) % (across) : LOADER % (across))
