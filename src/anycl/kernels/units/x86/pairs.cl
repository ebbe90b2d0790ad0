// pmaddubsw adds two products of bytes in 16 bits, where 2 * 255 * 127 saturates. So whole bytes are widened
// first, the even ones and the odd ones apart, and pmaddwd adds their products in 32 bits.

#define LANES_OF(type, vector) __builtin_astype(vector, type __attribute__((vector_size(4 * DOT_WIDTH))))
#if DOT_WIDTH == 16
#define SIZED(builtin) __builtin_ia32_##builtin##512
#elif DOT_WIDTH == 8
#define SIZED(builtin) __builtin_ia32_##builtin##256
#else
#define SIZED(builtin) __builtin_ia32_##builtin##128
#endif
#define PAIR_SUMS(first, second) \
    __builtin_astype(SIZED(pmaddwd)(LANES_OF(short, first), LANES_OF(short, second)), DOTS)

#define EVEN_PRODUCTS PAIR_SUMS(left & 0xFF00FF, LANES_OF(short, right) << 8 >> 8)
#define ODD_PRODUCTS PAIR_SUMS(LANES_OF(ushort, left) >> 8, LANES_OF(short, right) >> 8)
#define SMALL_PRODUCTS PAIR_SUMS(SIZED(pmaddubsw)(LANES_OF(char, left), LANES_OF(char, right)), (DOTS)0x10001)
