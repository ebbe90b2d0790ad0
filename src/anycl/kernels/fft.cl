// Fourier transforms of ROWS rows of LENGTH points, by decimation in frequency, in place in a tile.
// A GPU's COMPLEX is one point. A CPU's holds a point of each row, with the parts side by side.
// An index is ACROSS where neighbours in memory belong to different rows.

// Spare places keep strides that are powers of two out of one bank, or one set of a cache.
#define PADDED(at) ((at) + (at) / 16 + (at) / 256)
#define PITCH ((PADDED(LENGTH - 1) + 1) | 1)

// Where the stages leave a bin: its digits are reversed.
INLINE uint place_of(uint bin) {
    uint place = 0;
#define NEXT_DIGIT(radix, span, roots_at) place += bin % radix * (span / radix); bin /= radix;
    STAGES(NEXT_DIGIT)
    return place;
}

// An inverse transform is the conjugate of the conjugate's transform.
INLINE PAIR load_point(PARAMETERS, const INDEX row, const INDEX at) {
#if SOURCE_PARTS == 1
    return (PAIR)(source(ARGUMENTS, min(row, rows - 1), at, 0, 1), (SCALAR)0);
#else
    return source(ARGUMENTS, min(row, rows - 1), at, 0, 2) * (PAIR)((SCALAR)1, source_sign);
#endif
}

// The factor between the two transforms that a long one is made of.
INLINE PAIR twiddled(PARAMETERS, const PAIR value, const INDEX row, const INDEX at) {
#if HAS_TWIDDLES
    const PAIR twiddle = twiddles(ARGUMENTS, min(row, rows - 1), at, 0, 2);
    return value * twiddle.x + (PAIR)(-value.y, value.x) * twiddle.y;
#else
    return value;
#endif
}

INLINE void store_point(PARAMETERS, const PAIR value, const INDEX row, const INDEX at) {
    if (row >= rows) return;
    if (IS_CUT && at >= bins) return;
#if OUTPUT_PARTS == 1
    store(ARGUMENTS, value.x * scale, row, at, 0, 1);
#else
    store(ARGUMENTS, value * (PAIR)(scale, imaginary_scale), row, at, 0, 2);
#endif
}

// Turns transforms of `span` points into `radix` times as many shorter ones.
// If DIRECT, the first stage reads the source itself, and the last one writes the output unless it IS_HALVED.
INLINE void stage(PARAMETERS, TILE_SPACE COMPLEX *tile, const INDEX top, const uint radix, const uint span,
                  const uint roots_at) {
    const uint stride = span / radix, count = LENGTH / radix, tile_rows = ROWS / LANES;
    const bool reads = DIRECT && span == LENGTH, writes = !IS_HALVED && DIRECT && stride == 1;
    const bool is_across = reads ? SOURCE_ACROSS : OUTPUT_ACROSS;
#define EACH_POINT UNROLL for (uint point = 0; point < LARGEST_RADIX; point++) if (point < radix)
#define IN_TILE tile[row * PITCH + PADDED(start + point * stride)]
    for (uint work = ITEM; work < tile_rows * count; work += GROUP_SIZE) {
        const uint row = is_across ? work % tile_rows : work / count;
        const uint number = is_across ? work / tile_rows : work % count;
        const uint start = writes ? place_of(number) : number / stride * span + number % stride;
        COMPLEX x[LARGEST_RADIX];
        EACH_POINT x[point] = reads ? (COMPLEX)(load_point(ARGUMENTS, top + row, start + point * stride).SPREAD) : IN_TILE;
        butterfly(x, radix);
        // With no store between them, these loads wait for memory together.
        if (writes) EACH_POINT x[point].s01 = twiddled(ARGUMENTS, x[point].s01, top + row, number + point * count);
        EACH_POINT {
            if (point && stride > 1) {
                const PAIR root = ((global const PAIR *)(roots + roots_offset))[roots_at + point * stride + number % stride];
                x[point] = x[point] * root.x - TURNED(x[point]) * root.y;
            }
            if (writes) store_point(ARGUMENTS, x[point].s01, top + row, number + point * count);
            else IN_TILE = x[point];
        }
    }
#if USES_WORK_GROUPS
    if (!writes) barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

KERNEL(PARAMETERS) {
    TILE_SPACE COMPLEX tile[ROWS / LANES * PITCH];
    EACH_TASK(task) {
        const INDEX top = task * ROWS;
#if USES_WORK_GROUPS
#define EACH_PLACE(is_across, count, row_step) \
    for (uint work = ITEM, row, at; row = is_across ? work % ROWS : work / (count), \
         at = is_across ? work / ROWS : work % (count), work < ROWS * (count); work += GROUP_SIZE)
#define POINT(row, at) tile[(row) * PITCH + PADDED(at)]
#else
#define EACH_PLACE(is_across, count, row_step) \
    for (uint at = 0; at < (count); at++) UNROLL for (uint row = 0; row < ROWS; row += row_step)
#define POINT(row, at) ((PAIR *)tile)[((row) / LANES * PITCH + PADDED(at)) * LANES + (row) % LANES]
#endif
#if !DIRECT
        EACH_PLACE(SOURCE_ACROSS, LENGTH, 1) POINT(row, at) = load_point(ARGUMENTS, top + row, at);
#if USES_WORK_GROUPS
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
#endif
#define RUN_STAGE(radix, span, roots_at) stage(ARGUMENTS, tile, top, radix, span, roots_at);
        STAGES(RUN_STAGE)
#if IS_HALVED
        // The even and the odd points were transformed as one. Each bin and its mirror image tell them apart.
        EACH_PLACE(OUTPUT_ACROSS, LENGTH / 2 + 1, LANES) {
            const PAIR root = ((global const PAIR *)(roots + roots_offset))[HALVES_AT + at];
            const COMPLEX halving = (COMPLEX)(((PAIR)((SCALAR)0.5f, (SCALAR)-0.5f)).SPREAD);
            const COMPLEX own = tile[row / LANES * PITCH + PADDED(place_of(at))] * (SCALAR)0.5f;
            const COMPLEX mirrored = tile[row / LANES * PITCH + PADDED(place_of(at ? LENGTH - at : 0))] * halving;
            const COMPLEX even = own + mirrored, odd = TURNED(own - mirrored) * root.x + (own - mirrored) * root.y;
            const COMPLEX bins_of_rows[] = {even + odd, (even - odd) * 2 * halving};
            UNROLL for (uint lane = 0; lane < 2 * LANES; lane++)
                store_point(ARGUMENTS, ((const PAIR *)bins_of_rows)[lane], top + row + lane % LANES,
                            lane < LANES ? at : LENGTH - at);
        }
#elif !DIRECT
        EACH_PLACE(OUTPUT_ACROSS, LENGTH, 1)
            store_point(ARGUMENTS, twiddled(ARGUMENTS, POINT(row, place_of(at)), top + row, at), top + row, at);
#endif
    }
}
