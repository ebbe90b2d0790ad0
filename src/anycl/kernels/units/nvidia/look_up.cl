// The entry of a `table` of 16 bytes at each byte of OUTPUT_LANES words.

// Each of the four low digits of `places`, in base 16, picks one of the eight bytes of `first` and `second`.
INLINE uint permuted(uint first, uint second, uint places) {
    uint bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(first), "r"(second), "r"(places));
    return bytes;
}

// Three bits of a code pick an entry in each half of the table, and the fourth picks the half.
INLINE uint looked_up(uint4 table, uint word) {
    const uint digits = permuted(word | word >> 4, 0, 0x20), within = digits & 0x7777;
    const uint low = permuted(table.x, table.y, within), high = permuted(table.z, table.w, within);
    return permuted(low, high, (digits >> 1 & 0x4444) | 0x3210);
}

#if OUTPUT_LANES == 1
#define LOOKED_UP looked_up
#elif OUTPUT_LANES == 4
#define LOOKED_UP(table, words) \
    (uint4)(looked_up(table, words.x), looked_up(table, words.y), looked_up(table, words.z), looked_up(table, words.w))
#endif
