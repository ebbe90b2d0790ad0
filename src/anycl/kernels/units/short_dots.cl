// Follows dots.cl, for left bytes so small that several dot products can be added up in 16 bits. Where the unit widens
// pairs of products in a step of its own, that step is then taken once for them all.

#ifdef PAIR_SUMS
#define HAS_SHORT_DOTS 1
INLINE DOTS add_short_dots(DOTS left, DOTS right, DOTS shorts) {
    shorts = __builtin_astype(
        LANES_OF(short, shorts) + SIZED(pmaddubsw)(LANES_OF(char, left), LANES_OF(char, right)), DOTS);
    // A compiler that reordered the additions would keep all the products at once, and spill them.
    __asm__("" : "+v"(shorts));
    return shorts;
}
#define WIDENED_DOTS(shorts, factor) PAIR_SUMS(shorts, (DOTS)((factor) * 0x10001))
#else
#define HAS_SHORT_DOTS 0
#endif
