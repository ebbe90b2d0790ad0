#define SUB_GROUP 32
#define SMALLEST_SUB_GROUP 32

// The value held by the item of this warp whose number differs by the bits of `distance`.
INLINE float exchanged(float value, int distance) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(distance));
    return other;
}

// Taken from one lane, so that the assembler knows that a branch on it does not divide a warp.
INLINE int warp_number(void) {
    int warp;
    asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, 0xffffffff;" : "=r"(warp) : "r"(ITEM / 32));
    return warp;
}
