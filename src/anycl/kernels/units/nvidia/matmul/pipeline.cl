// A matrix-unit tile whose items all both copy and multiply.

// With three stages or fewer, the copies need the room more than the multiplications need to overlap.
#define OVERLAP (STAGES > 3 ? SLICES_IN_FLIGHT : 0)
#define AHEAD (STAGES - 1 - OVERLAP)

#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS (STAGES * STAGE_BYTES / 16)

KERNEL(PARAMETERS) {
    TILE_MEMORY(memory);
    const uint ring = SHARED_ADDRESS(memory);
    const int warp = ITEM / 32, lane = ITEM % 32;
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    LOCATE_LINES
    CLEARED_SUMS
    UNROLL for (int stage = 0; stage < AHEAD; stage++) {
        if (block.begin + stage * TILE_DEPTH < block.end) {
            COPY_SLICE(block.begin + stage * TILE_DEPTH, stage)
        }
        COMMIT_COPIES;
    }
    uint stage = 0, vacant = AHEAD;
    _Pragma("unroll 1") for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH) {
        AWAIT_COPIES(AHEAD - 1);
#if SLICES_IN_FLIGHT
        PUBLISH_COPIES;
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        if (SLICES_IN_FLIGHT) multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
        if (at + AHEAD * TILE_DEPTH < block.end) {
            COPY_SLICE(at + AHEAD * TILE_DEPTH, vacant)
        }
        COMMIT_COPIES;
        if (!SLICES_IN_FLIGHT) multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
#if OVERLAP
        AWAIT_SLICES(1, sums);
#else
        AWAIT_SLICES(0, sums);
#endif
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        vacant = vacant + 1 == STAGES ? 0 : vacant + 1;
    }
    AWAIT_SLICES(0, sums);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish(ARGUMENTS, sums, block, memory, warp, lane);
}
