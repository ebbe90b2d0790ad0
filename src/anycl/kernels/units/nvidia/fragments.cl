// What NVIDIA's matrix-unit kernels share. A local pointer cast to an integer is a shared-space address.

#define SHARED_ADDRESS(pointer) ((uint)(ulong)(pointer))
// The byte offset of a 16-byte chunk in rows of 128 bytes, permuted so that a column touches every bank.
#define SWIZZLED(row, chunk) ((row) * 128 + ((chunk) ^ (row) % 8) * 16)
// The same for the rows of a product's slice, which may be half as long.
#define IN_SLICE(row, chunk) (SLICE_BYTES == 128 ? SWIZZLED(row, chunk) : (row) * 64 + ((chunk) ^ (row) / 2 % 4) * 16)
// An operand that lies across its lines has a panel for each 64 of them, with a row of 128 bytes for each depth.
#define PANEL_BYTES (64 * SLICE_BYTES)
#define SYNCHRONIZE_WARP asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

// LOCAL_CHUNKS, aligned as swizzled tiles must be.
#ifdef IS_LINK
#define TILE_MEMORY(name) LOCAL_ARRAY(uint4, name, LOCAL_CHUNKS)
#else
#define TILE_MEMORY(name) LOCAL_ARRAY(uint4, name, LOCAL_CHUNKS) __attribute__((aligned(1024)))
#endif

INLINE void store_chunk(uint to, uint4 chunk) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w) : "memory");
}

#if IS_TURING
// Turing copies through registers, and only whole chunks: `bytes` is 16, or 0 for a chunk of zeros.
#define COPY_CHUNK(to, from, bytes) store_chunk(to, (bytes) ? *(global const uint4 *)(from) : (uint4)0)
#define AWAIT_ALL_COPIES
#else
// Copies 16 bytes, of which those past the first `bytes` are zeros, while the item goes on.
#define COPY_CHUNK(to, from, bytes) \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes) : "memory")
#define AWAIT_ALL_COPIES asm volatile("cp.async.wait_all;" ::: "memory")
#endif
#define COMMIT_COPIES asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(in_flight) asm volatile("cp.async.wait_group %0;" :: "n"(in_flight) : "memory")
// wgmma and the TMA reach local memory by another route than the items do.
#define PUBLISH_COPIES asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
// For wgmma: a tile's address, the bytes from 64 lines across to the next 64 and from 8 rows to the next 8, and
// its swizzle.
#define DESCRIPTOR(address, panel_bytes) \
    ((ulong)(((address) & 0x3FFFF) >> 4) | (ulong)((panel_bytes) >> 4) << 16 | 64UL << 32 | 1UL << 62)

// Four 8 by 8 matrices of 16-bit elements. Each lane names one row.
#define LOAD_FRAGMENTS(order, to, from) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"((to)[0]), "=r"((to)[1]), "=r"((to)[2]), "=r"((to)[3]) : "r"(from) : "memory")

// Adds a product to 16 by 8 sums. A lane holds two neighbours of row lane / 4, and the two 8 rows below.
#if IS_TURING
// Its instruction takes half the depth, and for bytes half the rows too.
#if OF_BYTES
#define MULTIPLY_QUARTER(sum, left, right) \
    asm volatile("mma.sync.aligned." MMA_FORM " {%0, %1}, {%2}, {%3}, {%0, %1};" \
                 : "+r"((sum)[0]), "+r"((sum)[1]) : "r"(left), "r"(right))
#define MULTIPLY_HALF(sum, upper, lower, right) MULTIPLY_QUARTER(sum, upper, right); MULTIPLY_QUARTER((sum) + 2, lower, right)
#else
#define MULTIPLY_HALF(sum, upper, lower, right) \
    asm volatile("mma.sync.aligned." MMA_FORM " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
                 : "+f"((sum)[0]), "+f"((sum)[1]), "+f"((sum)[2]), "+f"((sum)[3]) : "r"(upper), "r"(lower), "r"(right))
#endif
#define MULTIPLY_FRAGMENTS(sum, left, first, second) \
    do { MULTIPLY_HALF(sum, (left)[0], (left)[1], first); MULTIPLY_HALF(sum, (left)[2], (left)[3], second); } while (0)
#else
#define MULTIPLY_FRAGMENTS(sum, left, first, second) \
    asm volatile("mma.sync.aligned." MMA_FORM " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+" SUM_REGISTER((sum)[0]), "+" SUM_REGISTER((sum)[1]), "+" SUM_REGISTER((sum)[2]), \
                   "+" SUM_REGISTER((sum)[3]) \
                 : FRAGMENT_REGISTER((left)[0]), FRAGMENT_REGISTER((left)[1]), FRAGMENT_REGISTER((left)[2]), \
                   FRAGMENT_REGISTER((left)[3]), FRAGMENT_REGISTER(first), FRAGMENT_REGISTER(second))
#endif
