// The multiply tile for NVIDIA's mma.sync: each warp multiplies ITEM_ROWS by ITEM_COLUMNS, from registers.

#define SUM_ROWS (ITEM_ROWS / 16)
#define WARP_ROW(warp) ((warp) / (B_LINES / ITEM_COLUMNS) * ITEM_ROWS)
#define WARP_COLUMN(warp) ((warp) % (B_LINES / ITEM_COLUMNS) * ITEM_COLUMNS)
#define SUM_ROW(warp, band) (WARP_ROW(warp) + (band) * 16)
#define SLICES_IN_FLIGHT 0
#define AWAIT_SLICES(count, sums)

#if SUMS_ARE_DOUBLE
// The order of the depth is free as long as both operands agree, so a lane takes both halves of one chunk.
#define TWO_DOUBLES(first, second, from) \
    asm volatile("ld.shared.v2.f64 {%0, %1}, [%2];" : "=d"(first), "=d"(second) : "r"(from) : "memory")
INLINE void multiply_slice(SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4], uint a_tile, uint b_tile, int warp,
    int lane) {
    UNROLL for (int step = 0; step < 2; step++) {
        const int chunk = lane % 4 * 2 + step;
        double left[SUM_ROWS][4], first, second;
        UNROLL for (int band = 0; band < SUM_ROWS; band++)
            UNROLL for (int low = 0; low < 2; low++)
                TWO_DOUBLES(left[band][low], left[band][low + 2],
                    a_tile + SWIZZLED(SUM_ROW(warp, band) + low * 8 + lane / 4, chunk));
        UNROLL for (int part = 0; part < ITEM_COLUMNS / 8; part++) {
            TWO_DOUBLES(first, second, b_tile + SWIZZLED(WARP_COLUMN(warp) + part * 8 + lane / 4, chunk));
            UNROLL for (int band = 0; band < SUM_ROWS; band++)
                MULTIPLY_FRAGMENTS(sums[band][part], left[band], first, second);
        }
    }
}
#else
// Sixteen lines by 32 bytes of depth. The bits `line_half` and `depth_half` of a lane pick its 8 by 8 matrix.
#define LOAD_BLOCK(along_depth, to, tile, line, line_half, depth_half) \
    if (along_depth) \
        LOAD_FRAGMENTS("", to, (tile) + IN_SLICE((line) + (line_half) * 8 + lane % 8, step * 2 + (depth_half))); \
    else LOAD_FRAGMENTS(".trans", to, (tile) + (line) / 64 * PANEL_BYTES \
        + SWIZZLED(step * 16 + (depth_half) * 8 + lane % 8, (line) % 64 / 8 + (line_half)))

INLINE void multiply_slice(SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4], uint a_tile, uint b_tile, int warp,
    int lane) {
    UNROLL for (int step = 0; step < SLICE_BYTES / 32; step++) {
        uint left[SUM_ROWS][4], right[ITEM_COLUMNS / 16][4];
        UNROLL for (int band = 0; band < SUM_ROWS; band++) {
            LOAD_BLOCK(A_ALONG_DEPTH, left[band], a_tile, SUM_ROW(warp, band), lane / 8 % 2, lane / 16);
        }
        UNROLL for (int pair = 0; pair < ITEM_COLUMNS / 16; pair++) {
            LOAD_BLOCK(B_ALONG_DEPTH, right[pair], b_tile, WARP_COLUMN(warp) + pair * 16, lane / 16, lane / 8 % 2);
        }
        UNROLL for (int band = 0; band < SUM_ROWS; band++)
            UNROLL for (int part = 0; part < ITEM_COLUMNS / 8; part++)
                MULTIPLY_FRAGMENTS(sums[band][part], left[band], right[part / 2][part % 2 * 2],
                    right[part / 2][part % 2 * 2 + 1]);
    }
}
#endif
