// Each lane of `left` and `right` is four bytes, and each lane of `sums` takes the four products of its own lane.
// Nothing saturates. The right bytes are signed. The left ones are signed on a GPU, and unsigned on a CPU.

#if USES_WORK_GROUPS && DOT_WIDTH > 1
INLINE int add_dot(int left, int right, int sums) {
    ADD_DOTS;
    return sums;
}
#define ADD_DOT_IN(lane) sums.s##lane = add_dot(left.s##lane, right.s##lane, sums.s##lane);
#endif

INLINE DOTS add_dots(DOTS left, DOTS right, DOTS sums) {
#if USES_WORK_GROUPS && DOT_WIDTH > 1
    EACH_DOT(ADD_DOT_IN)
#else
    ADD_DOTS;
#endif
    return sums;
}

// For left bytes of 0 to 127.
INLINE DOTS add_small_dots(DOTS left, DOTS right, DOTS sums) {
    ADD_SMALL_DOTS;
    return sums;
}
