// The loader of a convolution's left operand. A row is one window of the images, and the depth runs over the
// window's taps and then the channels. An element's place is the sum of its row's and its depth's.

// An offset in memory, and the coordinates .y and .x. It is a vector, as Mesa keeps a struct in memory.
#define Place JOIN(INDEX, 3)
#define PLACE(offset, y, x) ((Place)((INDEX)(x), (INDEX)(y), (INDEX)(offset)))
#define OFFSET(place) (place).z

#if PATCHES
INLINE Place window_at(PARAMETERS, INDEX row) {
    const INDEX line = DIVIDE(row, out_width), image = DIVIDE(line, out_height);
    const INDEX y = (line - image * out_height) * step_y - top, x = (row - line * out_width) * step_x - left;
    return PLACE(image * image_stride + y * y_stride + x * x_stride, y, x);
}

INLINE Place tap_at(PARAMETERS, INDEX at) {
    const INDEX tap = DIVIDE(at, channels), tap_y = DIVIDE(tap, window_width);
    const INDEX y = tap_y * dilation_y, x = (tap - tap_y * window_width) * dilation_x;
    return PLACE(y * y_stride + x * x_stride + at - tap * channels, y, x);
}

#if INDEX_BITS == 32
#define IS_BELOW(value, limit) ((uint)(value) < (uint)(limit))
#else
#define IS_BELOW(value, limit) ((ulong)(value) < (ulong)(limit))
#endif
#define IN_IMAGE(window, tap) (IS_BELOW((window).y + (tap).y, height) & IS_BELOW((window).x + (tap).x, width))
#endif
