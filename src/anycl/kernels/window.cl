// Pooling and depthwise convolution, channels last. An item computes SPAN neighbouring pixels of one vector of
// channels, so that each input and each weight is loaded once for all of them.

#if SPAN > 1
#define REACH ((SPAN - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1)
#endif
#if WEIGHTED
#define TAKE_IN(sum, value) sum += (value) * weight
#else
#define TAKE_IN(sum, value) sum = COMBINE(sum, value)
#endif

// Rows outside the image are skipped, unless they have a value.
#define HAS_ROW(y) (!HAS_OUTSIDE || ((y) >= 0 && (y) < height))

INLINE VECTOR pixel(PARAMETERS, INDEX image, INDEX y, INDEX x, INDEX channel, int count) {
    const bool is_inside = x >= 0 && x < width && HAS_ROW(y);
#if USES_WORK_GROUPS
    // With no branch around them, a line's loads are in flight together.
    const VECTOR nearest = source(ARGUMENTS, image, HAS_ROW(y) ? y : 0, clamp(x, (INDEX)0, width - 1), channel, count);
    return is_inside ? nearest : (VECTOR)(OUTSIDE);
#else
    return is_inside ? source(ARGUMENTS, image, y, x, channel, count) : (VECTOR)(OUTSIDE);
#endif
}

INLINE void compute_span(PARAMETERS, INDEX image, INDEX out_y, INDEX out_x, INDEX channel) {
    const int count = LANES_BEFORE(channel, channels);
    const INDEX first_x = out_x * STRIDE_X - left;
#if SPAN > 1 && !USES_WORK_GROUPS
    // A bit for each input of the line that lies in the image.
    const int begin = clamp(-first_x, (INDEX)0, (INDEX)REACH), end = clamp(width - first_x, (INDEX)0, (INDEX)REACH);
    const uint inside = ~0u << begin & ~(~0u << end);
#endif
    VECTOR sums[SPAN];
    UNROLL for (int step = 0; step < SPAN; step++) sums[step] = (VECTOR)(IDENTITY);
    for (int tap_y = 0; tap_y < WINDOW_Y; tap_y++) {
        const INDEX y = out_y * STRIDE_Y - top + tap_y * DILATION_Y;
        if (!HAS_OUTSIDE && (y < 0 || y >= height)) continue;
#if SUMS_LINES
        VECTOR earlier_lines[SPAN];
        UNROLL for (int step = 0; step < SPAN; step++) earlier_lines[step] = sums[step], sums[step] = (VECTOR)0;
#endif
#if SPAN > 1 && !USES_WORK_GROUPS
        // The sums and a row of weights fill a CPU's registers, and the inputs pass by them one at a time.
        VECTOR row_weights[WINDOW_X];
#if WEIGHTED
        UNROLL for (int tap_x = 0; tap_x < WINDOW_X; tap_x++)
            row_weights[tap_x] = weights(ARGUMENTS, tap_y * WINDOW_X + tap_x, channel, count);
#endif
        UNROLL for (int x = 0; x < REACH; x++) {
            const bool is_inside = (inside >> x & 1) && HAS_ROW(y);
            if (!HAS_OUTSIDE && !is_inside) continue;
            const VECTOR value =
                is_inside ? source(ARGUMENTS, image, y, first_x + x, channel, count) : (VECTOR)(OUTSIDE);
            UNROLL for (int tap_x = 0; tap_x < WINDOW_X; tap_x++) {
                const int start = x - tap_x * DILATION_X;
                const VECTOR weight = row_weights[tap_x];
                if (start >= 0 && start % STRIDE_X == 0 && start / STRIDE_X < SPAN)
                    TAKE_IN(sums[start / STRIDE_X], value);
            }
        }
#else
#if SPAN > 1
        VECTOR line[REACH];
        UNROLL for (int x = 0; x < REACH; x++) line[x] = pixel(ARGUMENTS, image, y, first_x + x, channel, count);
        UNROLL
#endif
        for (int tap_x = 0; tap_x < WINDOW_X; tap_x++) {
#if WEIGHTED
            const VECTOR weight = weights(ARGUMENTS, tap_y * WINDOW_X + tap_x, channel, count);
#endif
#if SPAN > 1
            UNROLL for (int step = 0; step < SPAN; step++)
                TAKE_IN(sums[step], line[step * STRIDE_X + tap_x * DILATION_X]);
#else
            const VECTOR value = pixel(ARGUMENTS, image, y, first_x + tap_x * DILATION_X, channel, count);
            TAKE_IN(sums[0], value);
#endif
        }
#endif
#if SUMS_LINES
        UNROLL for (int step = 0; step < SPAN; step++) sums[step] += earlier_lines[step];
#endif
    }
    const INDEX first_row = (image * out_height + out_y) * out_width + out_x;
#if USES_WORK_GROUPS
    UNROLL for (int step = 0; step < SPAN; step++)
        if (out_x + step < out_width) store(ARGUMENTS, sums[step], first_row + step, channel, count);
#else
    // A loop keeps the epilogue to one copy, and runs over a copy of the sums so that they stay in registers.
    VECTOR results[SPAN];
    UNROLL for (int step = 0; step < SPAN; step++) results[step] = sums[step];
    _Pragma("unroll 1") for (int step = 0; step < min((INDEX)SPAN, out_width - out_x); step++)
        store(ARGUMENTS, results[step], first_row + step, channel, count);
#endif
}

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
#if USES_WORK_GROUPS
        const INDEX item = task * GROUP_SIZE + ITEM, span = DIVIDE(item, channel_vectors);
#else
        const INDEX span = task;
#endif
        const INDEX line = DIVIDE(span, line_spans), image = DIVIDE(line, out_height);
        const INDEX out_y = line - image * out_height, out_x = (span - line * line_spans) * SPAN;
#if USES_WORK_GROUPS
        if (image < images) compute_span(ARGUMENTS, image, out_y, out_x, (item - span * channel_vectors) * WIDTH);
#else
        for (INDEX channel = 0; channel < channels; channel += WIDTH)
            compute_span(ARGUMENTS, image, out_y, out_x, OVERLAPS ? min(channel, channels - WIDTH) : channel);
#endif
    }
}
