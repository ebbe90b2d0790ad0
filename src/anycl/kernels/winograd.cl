// The two ends of Winograd's F(4x4, 3x3): 6 by 6 inputs into the transformed domain, where 36 matrix products
// do the convolution, and their results back into 4 by 4 outputs. The points are 0, 1, -1, 2, -2 and infinity.

#if FORWARD
#define TRANSFORM(to, from) { \
    const VECTOR even = from(4) - 4 * from(2), odd = from(3) - 4 * from(1); \
    const VECTOR wide_even = from(4) - from(2), wide_odd = 2 * (from(3) - from(1)); \
    const VECTOR first = 4 * from(0) - 5 * from(2) + from(4), last = 4 * from(1) - 5 * from(3) + from(5); \
    to(0, first); to(1, even + odd); to(2, even - odd); to(3, wide_even + wide_odd); \
    to(4, wide_even - wide_odd); to(5, last); }
#define SIDE 6
#else
#define TRANSFORM(to, from) { \
    const VECTOR sum = from(1) + from(2), difference = from(1) - from(2); \
    const VECTOR wide_sum = from(3) + from(4), wide_difference = from(3) - from(4); \
    const VECTOR first = from(0) + sum + wide_sum, last = difference + 8 * wide_difference + from(5); \
    to(0, first); to(1, difference + 2 * wide_difference); to(2, sum + 4 * wide_sum); to(3, last); }
#define SIDE 4
#endif

// A CPU has too few registers for a whole tile anyway, and builds loops faster.
#if USES_WORK_GROUPS
#define OUTER_LOOP UNROLL
#else
#define OUTER_LOOP _Pragma("unroll 1")
#endif

#define ACROSS(x) line[x]
#define KEEP(x, value) halfway[y][x] = (value)
#define DOWN(y) halfway[y][x]
#define RESULT(y, value) line[y] = (value)

INLINE void transform_tile(PARAMETERS, INDEX tile, INDEX channel) {
    const INDEX strip = DIVIDE(tile, tiles_across), image = DIVIDE(strip, tiles_down);
    const INDEX first_y = (strip - image * tiles_down) * 4 - top,
        first_x = (tile - strip * tiles_across) * 4 - left;
    VECTOR line[6], halfway[6][SIDE];
    OUTER_LOOP for (int y = 0; y < 6; y++) {
        UNROLL for (int x = 0; x < 6; x++) {
#if FORWARD
            const bool inside = first_y + y >= 0 && first_y + y < height && first_x + x >= 0 && first_x + x < width;
            line[x] = inside ? source(ARGUMENTS, image, first_y + y, first_x + x, channel, WIDTH) : (VECTOR)0;
#else
            line[x] = source(ARGUMENTS, y * 6 + x, tile, channel, WIDTH);
#endif
        }
        TRANSFORM(KEEP, ACROSS)
    }
    OUTER_LOOP for (int x = 0; x < SIDE; x++) {
        TRANSFORM(RESULT, DOWN)
        UNROLL for (int y = 0; y < SIDE; y++) {
#if FORWARD
            store(ARGUMENTS, line[y], y * 6 + x, tile, channel, WIDTH);
#else
            if (first_y + y < height && first_x + x < width)
                store(ARGUMENTS, line[y], (image * height + first_y + y) * width + first_x + x, channel, WIDTH);
#endif
        }
    }
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX item = task * GROUP_SIZE + ITEM, tile = DIVIDE(item, channel_vectors);
        if (tile < tiles) transform_tile(ARGUMENTS, tile, (item - tile * channel_vectors) * WIDTH);
    }
}
