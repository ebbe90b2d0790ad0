#define SUB_GROUP 32
#define SMALLEST_SUB_GROUP 32

// The value held by the item of this warp whose number differs by the bits of `distance`.
INLINE float exchanged(float value, int distance) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(distance));
    return other;
}

// For a value that all lanes share. The assembler then knows that a branch on it does not divide a warp.
INLINE int of_first_lane(int value) {
    int first;
    asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, 0xffffffff;" : "=r"(first) : "r"(value));
    return first;
}

INLINE int warp_number(void) { return of_first_lane(ITEM / 32); }
