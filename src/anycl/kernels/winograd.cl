// The two ends of Winograd's F(4x4, 3x3): 6 by 6 inputs into the transformed domain, where 36 matrix products
// do the convolution, and their results back into 4 by 4 outputs. The points are 0, 1, -1, 2, -2 and infinity.
// For the weights' gradient, 4 by 4 cotangents go into that domain by the transpose of the way back.

// Takes FROM_SIDE values of row or column number `line` to TO_SIDE.
#if FROM_SIDE == 4
#define TRANSFORM(line, to, from) { \
    const VECTOR even = from(line, 0) + from(line, 2), odd = from(line, 1) + from(line, 3); \
    const VECTOR wide_even = from(line, 0) + 4 * from(line, 2), wide_odd = 2 * from(line, 1) + 8 * from(line, 3); \
    const VECTOR first = from(line, 0), last = from(line, 3); \
    to(line, 0, first) to(line, 1, even + odd) to(line, 2, even - odd) to(line, 3, wide_even + wide_odd) \
    to(line, 4, wide_even - wide_odd) to(line, 5, last) }
#elif TO_SIDE == 6
#define TRANSFORM(line, to, from) { \
    const VECTOR even = from(line, 4) - 4 * from(line, 2), odd = from(line, 3) - 4 * from(line, 1); \
    const VECTOR wide_even = from(line, 4) - from(line, 2), wide_odd = 2 * (from(line, 3) - from(line, 1)); \
    const VECTOR first = 4 * from(line, 0) - 5 * from(line, 2) + from(line, 4); \
    const VECTOR last = 4 * from(line, 1) - 5 * from(line, 3) + from(line, 5); \
    to(line, 0, first) to(line, 1, even + odd) to(line, 2, even - odd) to(line, 3, wide_even + wide_odd) \
    to(line, 4, wide_even - wide_odd) to(line, 5, last) }
#else
#define TRANSFORM(line, to, from) { \
    const VECTOR sum = from(line, 1) + from(line, 2), difference = from(line, 1) - from(line, 2); \
    const VECTOR wide_sum = from(line, 3) + from(line, 4), wide_difference = from(line, 3) - from(line, 4); \
    const VECTOR first = from(line, 0) + sum + wide_sum, last = difference + 8 * wide_difference + from(line, 5); \
    to(line, 0, first) to(line, 1, difference + 2 * wide_difference) to(line, 2, sum + 4 * wide_sum) to(line, 3, last) }
#endif

#if TO_SIDE == 6
#define IS_INSIDE(y, x) (first_y + y >= 0 && first_y + y < height && first_x + x >= 0 && first_x + x < width)
#define LOAD(y, x) (IS_INSIDE(y, x) ? source(ARGUMENTS, image, first_y + y, first_x + x, channel, WIDTH) : (VECTOR)0)
#define STORE(x, y, value) store(ARGUMENTS, value, y * 6 + x, tile, channel, WIDTH);
#else
#define LOAD(y, x) source(ARGUMENTS, y * 6 + x, tile, channel, WIDTH)
#define STORE(x, y, value) \
    if (first_y + y < height && first_x + x < width) \
        store(ARGUMENTS, value, (image * height + first_y + y) * width + first_x + x, channel, WIDTH);
#endif

// Between the two passes a GPU keeps the tile in named variables; matmul/squares.cl says why. A CPU has too few
// registers for a whole tile anyway, and builds loops faster.
#if USES_WORK_GROUPS
#define HALFWAY(x, y) halfway_##y##_##x
#define DECLARE_ONE(y, x) VECTOR HALFWAY(x, y);
#define DECLARE_HALFWAY EACH_POINT(DECLARE_ONE)
#else
#define HALFWAY(x, y) halfway[y][x]
#define DECLARE_HALFWAY VECTOR halfway[FROM_SIDE][TO_SIDE];
#define EACH_ROW(DO) _Pragma("unroll 1") for (int row = 0; row < FROM_SIDE; row++) DO(row)
#define EACH_COLUMN(DO) _Pragma("unroll 1") for (int column = 0; column < TO_SIDE; column++) DO(column)
#endif

#define LOADED(y, x) loaded##x
#define KEEP(y, x, value) HALFWAY(x, y) = (value);
// A row of four leaves the last two unused.
#define TRANSFORM_ROW(y) { \
    const VECTOR loaded0 = LOAD(y, 0), loaded1 = LOAD(y, 1), loaded2 = LOAD(y, 2), loaded3 = LOAD(y, 3); \
    const VECTOR loaded4 = LOAD(y, (FROM_SIDE - 2)), loaded5 = LOAD(y, (FROM_SIDE - 1)); \
    TRANSFORM(y, KEEP, LOADED) }
#define TRANSFORM_COLUMN(x) TRANSFORM(x, STORE, HALFWAY)

INLINE void transform_tile(PARAMETERS, INDEX tile, INDEX channel) {
    const INDEX strip = DIVIDE(tile, tiles_across), image = DIVIDE(strip, tiles_down);
    const INDEX first_y = (strip - image * tiles_down) * 4 - top,
        first_x = (tile - strip * tiles_across) * 4 - left;
    DECLARE_HALFWAY
    EACH_ROW(TRANSFORM_ROW)
    EACH_COLUMN(TRANSFORM_COLUMN)
}

KERNEL_ATTRIBUTES
KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX item = task * GROUP_SIZE + ITEM, tile = DIVIDE(item, channel_vectors);
        if (tile < tiles) transform_tile(ARGUMENTS, tile, (item - tile * channel_vectors) * WIDTH);
    }
}
