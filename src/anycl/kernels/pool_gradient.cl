// The two halves of a max or min pool's backward pass, channels last. The first finds the tap that each window
// chose. In the second, each input pixel asks the few windows that cover it whether they chose it.

#if CHOOSING
INLINE VECTOR pixel_value(PARAMETERS, INDEX image, INDEX row, INDEX column, INDEX channel, int count) {
    VECTOR best = (VECTOR)0, choice = (VECTOR)(-1);
    for (int tap_y = 0; tap_y < WINDOW_Y; tap_y++)
        for (int tap_x = 0; tap_x < WINDOW_X; tap_x++) {
            const INDEX y = row * STRIDE_Y - top + tap_y * DILATION_Y, x = column * STRIDE_X - left + tap_x * DILATION_X;
            if (y < 0 || y >= other_height || x < 0 || x >= other_width) continue;
            const VECTOR value = SIGN * source(ARGUMENTS, image, y, x, channel, count);
            // The first of the largest wins, and a NaN is larger than any number.
#define WINS ((choice < 0) | (!(value <= best) & (best == best)))
            const VECTOR next = WINS ? value : best;
            choice = WINS ? (VECTOR)(tap_y * WINDOW_X + tap_x) : choice;
            best = next;
        }
    return choice;
}
#else
INLINE VECTOR pixel_value(PARAMETERS, INDEX image, INDEX row, INDEX column, INDEX channel, int count) {
    VECTOR sum = (VECTOR)0;
    for (INDEX y = min((row + top) / STRIDE_Y, other_height - 1); y >= 0; y--) {
        const INDEX down = row + top - y * STRIDE_Y;
        if (down > (WINDOW_Y - 1) * DILATION_Y) break;
        for (INDEX x = min((column + left) / STRIDE_X, other_width - 1); x >= 0; x--) {
            const INDEX across = column + left - x * STRIDE_X;
            if (across > (WINDOW_X - 1) * DILATION_X) break;
            if (down % DILATION_Y || across % DILATION_X) continue;
            const VECTOR tap = (VECTOR)(down / DILATION_Y * WINDOW_X + across / DILATION_X);
            const VECTOR share = source(ARGUMENTS, image, y, x, channel, count);
            sum += choices(ARGUMENTS, image, y, x, channel, count) == tap ? share : (VECTOR)0;
        }
    }
    return sum;
}
#endif

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX item = task * GROUP_SIZE + ITEM, pixel = DIVIDE(item, channel_vectors);
        const INDEX line = DIVIDE(pixel, width), image = DIVIDE(line, height);
        const INDEX channel = (item - pixel * channel_vectors) * WIDTH;
        const int count = LANES_BEFORE(channel, channels);
        if (image < images) {
            const VECTOR value = pixel_value(ARGUMENTS, image, line - image * height, pixel - line * width, channel, count);
            store(ARGUMENTS, value, pixel, channel, count);
        }
    }
}
