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

// Half 0 of a word is its even bytes as 16-bit numbers, and half 1 its odd ones.
#define LEFT_HALF(words, odd) ((words) >> 8 * (odd) & 0xFF00FF)
#define RIGHT_HALF(words, odd) __builtin_astype(LANES_OF(short, words) << (odd ? 0 : 8) >> 8, DOTS)
#define HALF_PRODUCTS(odd) PAIR_SUMS(LEFT_HALF(left, odd), RIGHT_HALF(right, odd))
// The empty assembly keeps the compiler from regrouping a tile's additions, which would spill its sums.
#define ADD_HALF(sums, left, right) \
    do { sums += PAIR_SUMS(left, right); __asm__ volatile("" : "+v"(sums) : : "memory"); } while (0)
#define SMALL_PRODUCTS PAIR_SUMS(SIZED(pmaddubsw)(LANES_OF(char, left), LANES_OF(char, right)), (DOTS)0x10001)
