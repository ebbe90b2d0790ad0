// The multiply tile for Hopper's wgmma: four warps multiply ITEM_ROWS by all the columns, from local memory,
// while they go on with other work. The driver's own target rejects these instructions, so they are built as
// comments that start with //LATE, which the runtime uncomments once it has changed the target.

#define SUM_ROWS (ITEM_ROWS / 64)
#define WARP_COLUMN(warp) 0
#define SUM_ROW(warp, band) ((warp) / 4 * ITEM_ROWS + (band) * 64 + (warp) % 4 * 16)
#define SLICES_IN_FLIGHT 1
#define AWAIT_SLICES(count, sums) \
    asm volatile("//LATE wgmma.wait_group.sync.aligned " #count ";" ::: "memory"); \
    if (count == 0) \
        UNROLL for (int band = 0; band < SUM_ROWS; band++) asm volatile("" : SUM_OPERANDS(sums[band]) :: "memory")

INLINE void multiply_slice(SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4], uint a_tile, uint b_tile, int warp,
    int lane) {
    asm volatile("//LATE wgmma.fence.sync.aligned;" ::: "memory");
    const ulong left = DESCRIPTOR(a_tile + warp / 4 * ITEM_ROWS * 128, 8192), right = DESCRIPTOR(b_tile, 8192);
    UNROLL for (int step = 0; step < 4; step++)
        UNROLL for (int band = 0; band < SUM_ROWS; band++)
            asm volatile("//LATE " SUM_WGMMA : SUM_OPERANDS(sums[band])
                         : "l"(left + band * 512 + step * (A_ALONG_DEPTH ? 2 : 128)),
                             "l"(right + step * (B_ALONG_DEPTH ? 2 : 128)));
    asm volatile("//LATE wgmma.commit_group.sync.aligned;" ::: "memory");
}
