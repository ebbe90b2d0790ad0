// What NVIDIA's matrix-unit kernels share. A local pointer cast to an integer is a shared-space address.

#define SHARED_ADDRESS(pointer) ((uint)(ulong)(pointer))
// The byte offset of a 16-byte chunk in rows of 128 bytes, permuted so that a column touches every bank.
#define SWIZZLED(row, chunk) ((row) * 128 + ((chunk) ^ (row) % 8) * 16)
#define SYNCHRONIZE_WARP asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

// Four 8 by 8 matrices of 16-bit elements. Each lane names one row.
#define LOAD_FRAGMENTS(order, to, from) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"((to)[0]), "=r"((to)[1]), "=r"((to)[2]), "=r"((to)[3]) : "r"(from) : "memory")

// Adds a product to 16 by 8 sums. A lane holds two neighbours of row lane / 4, and the two 8 rows below.
#define MULTIPLY_FRAGMENTS(sum, left, first, second) \
    asm volatile("mma.sync.aligned." MMA_FORM " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+" SUM_REGISTER((sum)[0]), "+" SUM_REGISTER((sum)[1]), "+" SUM_REGISTER((sum)[2]), \
                   "+" SUM_REGISTER((sum)[3]) \
                 : FRAGMENT_REGISTER((left)[0]), FRAGMENT_REGISTER((left)[1]), FRAGMENT_REGISTER((left)[2]), \
                   FRAGMENT_REGISTER((left)[3]), FRAGMENT_REGISTER(first), FRAGMENT_REGISTER(second))
