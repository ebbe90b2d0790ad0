#define SUB_GROUP 32
#define SMALLEST_SUB_GROUP 32

// The value held by the item of this warp whose number differs by the bits of `distance`.
INLINE float exchanged(float value, int distance) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(distance));
    return other;
}
