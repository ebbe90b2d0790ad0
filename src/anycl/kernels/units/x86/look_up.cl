// Where the compiler has an instruction for it: the entry of a `table` of 16 bytes at each byte of OUTPUT_LANES words.

#define SHUFFLED(builtin, table, words) __builtin_astype(builtin(AS_BYTES(table), AS_BYTES(words)), __typeof__(words))
#define AS_BYTES(words) __builtin_astype(words, char __attribute__((vector_size(4 * OUTPUT_LANES))))
#if OUTPUT_LANES == 16 && defined(__AVX512BW__)
#define LOOKED_UP(table, words) SHUFFLED(__builtin_ia32_pshufb512, (uint16)(table, table, table, table), words)
#elif OUTPUT_LANES == 8 && defined(__AVX2__)
#define LOOKED_UP(table, words) SHUFFLED(__builtin_ia32_pshufb256, (uint8)(table, table), words)
#endif
