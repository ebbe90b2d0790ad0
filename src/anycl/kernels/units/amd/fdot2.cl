// Each lane of `left` and `right` is a pair of halves, and each sum takes the two products of one lane.
#define ADD_PAIR(lane) __builtin_amdgcn_fdot2(as_half2(left.lane), as_half2(right.lane), sums.lane, false)

INLINE float4 add_pairs(uint4 left, uint4 right, float4 sums) {
    return (float4)(ADD_PAIR(x), ADD_PAIR(y), ADD_PAIR(z), ADD_PAIR(w));
}
