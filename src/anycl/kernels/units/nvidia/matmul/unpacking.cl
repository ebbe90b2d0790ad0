// Block-quantised weights cannot be copied into the ring. The items that load it fetch them a slice ahead, unpack them
// in registers and store them.

INLINE uint4 unpacked_chunk(PARAMETERS, Octet octet) {
#if UNPACKS_IN_HALVES
    // The half with the bits 0x6400 is 1024, and its lowest byte counts in ones. Each instruction does two weights.
    uint base, scale, offset = 0, pairs[4];
#define TWICE(to, value) asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(to) : "f"(value))
    TWICE(base, 1024 + ZERO_POINT_OF(octet.scaling));
    TWICE(scale, SCALE_OF(octet.scaling));
#if OFFSET_SIGN
    TWICE(offset, OFFSET_OF(octet.scaling));
#endif
    UNROLL for (int pair = 0; pair < 4; pair++) {
        const uint quad = quad_of(pair < 2 ? octet.first : octet.second, octet.high, octet.quad + pair / 2);
        asm("{ .reg .b32 t; prmt.b32 t, %1, 0x64, %2; sub.f16x2 t, t, %3; fma.rn.f16x2 %0, t, %4, %5; }"
            : "=r"(pairs[pair]) : "r"(quad), "r"(pair % 2 ? 0x4342 : 0x4140), "r"(base), "r"(scale), "r"(offset));
    }
    return (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
#else
    return as_uint4(B_FINISHED(octet));
#endif
}

// Memory takes longer than a slice does, so the cache is asked well ahead. A panel's 16 items share that out.
#define SLICES_AHEAD 6
#define SLICE_WORDS (TILE_DEPTH / STEP_WEIGHTS * (LOW_BITS + HIGH_BITS))
#define PREFETCH_WORD(line, word) \
    asm volatile("prefetch.global.L2 [%0];" :: "l"(PANEL_OF(b_matrix, (uint)(line).y) + (word)))
#define EACH_B_LINE UNROLL for (int turn = 0; turn < B_TURNS; turn += B_RUN)

#define FETCH_OCTETS(start) UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
    b_octets[turn] = b_fetch(ARGUMENTS, b_matrix, b_lines[turn], WHOLE_SLICES(start) + B_DEPTH(turn));

#define START_B \
    Octet b_octets[B_TURNS]; \
    FETCH_OCTETS(block.begin) \
    EACH_B_LINE \
        _Pragma("unroll 1") for (INDEX word = LOADER % 16 * 16; word < codes_start; word += 256) \
            PREFETCH_WORD(b_lines[turn], word);

#define FILL_B(at, stage) { \
    Octet octets[B_TURNS]; \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) octets[turn] = b_octets[turn]; \
    FETCH_OCTETS((at) + TILE_DEPTH < block.end ? (at) + TILE_DEPTH : block.begin) \
    if (LOADER % 16 < SLICE_WORDS && (at) + SLICES_AHEAD * TILE_DEPTH < block.end) EACH_B_LINE \
        PREFETCH_WORD(b_lines[turn], \
            codes_start + (((uint)(at) / TILE_DEPTH + SLICES_AHEAD) * SLICE_WORDS + LOADER % 16) * PANEL_OUTPUTS); \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        store_chunk(B_TILE(stage) + IN_SLICE(B_LINE(turn), B_DEPTH(turn) / B_CHUNK), \
            unpacked_chunk(ARGUMENTS, octets[turn])); }
