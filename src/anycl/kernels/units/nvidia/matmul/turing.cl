// The mma tile for Turing, whose operands pass through registers on their way to a ring of two stages.

#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS (2 * STAGE_BYTES / 16)

KERNEL(PARAMETERS) {
    TILE_MEMORY(memory);
    const uint ring = SHARED_ADDRESS(memory);
    const int warp = ITEM / 32, lane = ITEM % 32;
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    DECLARE_LOADERS
    CLEARED_SUMS
    EACH_SLICE {
        FETCH_NEXT
        multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
        STAGE_NEXT
    }
    finish(ARGUMENTS, sums, block, memory, warp, lane);
}
