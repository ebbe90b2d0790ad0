// A running sum over the items of a group.

#define SEGMENT (GROUP_SIZE < 16 ? GROUP_SIZE : 16)
#define PREFIX_ROOM (GROUP_SIZE + GROUP_SIZE / SEGMENT)

// The sum of the earlier items' values, and the sum of all. A barrier must come before `scratch` is used again.
INLINE uint2 sums_of(local uint *scratch, const uint value) {
    const int segment = ITEM / SEGMENT;
    scratch[ITEM + segment] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (ITEM < GROUP_SIZE / SEGMENT) {
        local uint *own = scratch + ITEM * (SEGMENT + 1);
        uint sum = 0;
        UNROLL for (int at = 0; at < SEGMENT; at++) {
            const uint next = own[at];
            own[at] = sum;
            sum += next;
        }
        own[SEGMENT] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    uint2 sums = (uint2)(scratch[ITEM + segment], 0);
    UNROLL for (int other = 0; other < GROUP_SIZE / SEGMENT; other++) {
        const uint sum = scratch[other * (SEGMENT + 1) + SEGMENT];
        sums += (uint2)(other < segment ? sum : 0, sum);
    }
    return sums;
}
