// Attention's two products with Hopper's wgmma. Each four warps have 64 queries.

#define PUBLISH_TILES PUBLISH_COPIES
// The empty statements keep other uses of the registers from moving in between.
#define BEGIN_PRODUCT(operands) \
    asm volatile("" : operands :: "memory"); \
    asm volatile("//LATE wgmma.fence.sync.aligned;" ::: "memory")
#define END_PRODUCT(operands) \
    asm volatile("//LATE wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory"); \
    asm volatile("" : operands :: "memory")

INLINE void add_scores(float scores[KEYS / 8][4], uint query_tile, uint key_tile, int warp, int lane) {
    const ulong left = DESCRIPTOR(query_tile + warp / 4 * 64 * 128, 0), right = DESCRIPTOR(key_tile, 0);
    BEGIN_PRODUCT(SCORE_OPERANDS(scores));
    UNROLL for (int step = 0; step < DEPTH_STEPS; step++)
        asm volatile("//LATE " SCORE_WGMMA : SCORE_OPERANDS(scores)
                     : "l"(left + step / 4 * QUERIES * 8 + step % 4 * 2), "l"(right + step / 4 * KEYS * 8 + step % 4 * 2));
    END_PRODUCT(SCORE_OPERANDS(scores));
}

INLINE void add_values(float sums[COLUMNS / 8][4], uint weights[KEY_STEPS][4], uint value_tile, int lane) {
    const ulong right = DESCRIPTOR(value_tile, KEYS * 128);
    UNROLL for (int place = 0; place < KEY_STEPS * 4; place++) asm volatile("" : "+r"(weights[place / 4][place % 4]));
    BEGIN_PRODUCT(SUM_OPERANDS(sums));
    UNROLL for (int step = 0; step < KEY_STEPS; step++)
        asm volatile("//LATE " SUM_WGMMA : SUM_OPERANDS(sums)
                     : "r"(weights[step][0]), "r"(weights[step][1]), "r"(weights[step][2]), "r"(weights[step][3]),
                         "l"(right + step * 128));
    END_PRODUCT(SUM_OPERANDS(sums));
}
