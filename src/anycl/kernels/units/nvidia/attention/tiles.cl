// Attention's operands in local memory, for NVIDIA's matrix units. A tile of `lines` is cut along the depth into
// panels, whose rows have 128 bytes as a product's slices do. One step multiplies 32 bytes of depth.

#define CHUNK (16 / ELEMENT_BYTES)
#define DEPTH_STEPS ((DEPTH + 2 * CHUNK - 1) / (2 * CHUNK))
#define KEY_STEPS (KEYS / (2 * CHUNK))
#define TILE_BYTES(lines, chunks) ((lines) * (((chunks) + 7) / 8) * 128)
#define CHUNK_IN(tile, lines, line, chunk) ((tile) + (chunk) / 8 * ((lines) * 128) + SWIZZLED(line, (chunk) % 8))

// Copies `lines` of `chunks`, with zeros past `count` lines and past `depth`.
INLINE void copy_tile(uint tile, const int lines, const int chunks, global const STORED *matrix, INDEX stride,
    INDEX first, INDEX count, const int depth) {
    // Eight items share a row of one panel, so that an item's turns differ by whole rows.
    const int line = ITEM / 8, chunk = ITEM % 8;
    UNROLL for (int panel = 0; panel < chunks; panel += 8)
        UNROLL for (int top = 0; top < lines; top += GROUP_SIZE / 8)
            if (panel + 8 <= chunks || panel + chunk < chunks) {
                const int at = (panel + chunk) * CHUNK;
                const bool present = first + top + line < count && ((panel + 8) * CHUNK <= depth || at < depth);
                const uint to = tile + panel / 8 * lines * 128 + top * 128 + SWIZZLED(line, chunk);
                COPY_CHUNK(to, matrix + (present ? (first + top + line) * stride + at : 0), present ? 16 : 0);
            }
}

// A block's weights as left operands, which lie in the very lanes that their scores came out in.
INLINE void pack_weights(uint weights[KEY_STEPS][4], float scores[KEYS / 8][4]) {
    UNROLL for (int part = 0; part < KEYS / 8; part++)
        UNROLL for (int low = 0; low < 2; low++) {
            const float first = scores[part][low * 2], second = scores[part][low * 2 + 1];
#if IS_TURING
            asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
                : "=r"(weights[part / 2][part % 2 * 2 + low]) : "f"(first), "f"(second));
#elif ELEMENT_BYTES == 2
            asm("cvt.rn." PAIR_TYPE ".f32 %0, %1, %2;" : "=r"(weights[part / 2][part % 2 * 2 + low])
                : "f"(second), "f"(first));
#else
            // This takes a step's even keys first and then its odd ones. The values are read in that order too.
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(weights[part][low]) : "f"(first));
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(weights[part][low + 2]) : "f"(second));
#endif
        }
}
