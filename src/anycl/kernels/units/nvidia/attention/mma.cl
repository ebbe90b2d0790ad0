// Attention's two products with mma.sync. Each warp has 16 queries.

#define PUBLISH_TILES

INLINE void add_scores(float scores[KEYS / 8][4], uint query_tile, uint key_tile, int warp, int lane) {
    uint left[4], right[4];
    UNROLL for (int step = 0; step < DEPTH_STEPS; step++) {
        LOAD_FRAGMENTS("", left, CHUNK_IN(query_tile, QUERIES, warp * 16 + lane % 16, step * 2 + lane / 16));
        UNROLL for (int pair = 0; pair < KEYS / 16; pair++) {
            const int line = pair * 16 + lane / 16 * 8 + lane % 8;
            LOAD_FRAGMENTS("", right, CHUNK_IN(key_tile, KEYS, line, step * 2 + lane / 8 % 2));
            MULTIPLY_FRAGMENTS(scores[pair * 2], left, right[0], right[1]);
            MULTIPLY_FRAGMENTS(scores[pair * 2 + 1], left, right[2], right[3]);
        }
    }
}

INLINE void add_values(float sums[COLUMNS / 8][4], uint weights[KEY_STEPS][4], uint value_tile, int lane) {
    uint right[4];
    UNROLL for (int step = 0; step < KEY_STEPS; step++)
        UNROLL for (int pair = 0; pair < COLUMNS / 16; pair++) {
#if ELEMENT_BYTES == 2
            LOAD_FRAGMENTS(".trans", right, CHUNK_IN(value_tile, KEYS, step * 16 + lane % 16, pair * 2 + lane / 16));
#else
            UNROLL for (int place = 0; place < 4; place++) {
                const int line = step * 8 + lane % 4 * 2 + place % 2, chunk = pair * 4 + place / 2 * 2 + lane / 16;
                asm volatile("ld.shared.b32 %0, [%1];" : "=r"(right[place])
                             : "r"(CHUNK_IN(value_tile, KEYS, line, chunk) + lane / 4 % 4 * 4) : "memory");
            }
#endif
            MULTIPLY_FRAGMENTS(sums[pair * 2], weights[step], right[0], right[1]);
            MULTIPLY_FRAGMENTS(sums[pair * 2 + 1], weights[step], right[2], right[3]);
        }
}
