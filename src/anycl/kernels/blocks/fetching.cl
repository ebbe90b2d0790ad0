// Takes the place of matmul/fetching.cl for block-quantised weights. A chunk travels packed, and is unpacked only when
// it is staged.

#define B_FETCHED Octet
#if B_CHUNK == 8
#define B_FINISHED(octet) B_ENCODE((float8)(FOUR_WEIGHTS(octet, 0), FOUR_WEIGHTS(octet, 4)))
#else
#define B_FINISHED(octet) B_ENCODE(FOUR_WEIGHTS(octet, 0))
#endif

// Past the depth, where the other operand is 0, the last step is read again.
INLINE Octet b_fetch(PARAMETERS, global const uint *words, Place line, INDEX at) {
    const uint step = min((uint)at / STEP_WEIGHTS, (uint)(depth - 1) / STEP_WEIGHTS), output = line.y;
    const uint inside = DEPTH_RAGGED ? step * STEP_WEIGHTS | (uint)at % STEP_WEIGHTS : at;
    return fetch_octet(ARGUMENTS, PANEL_OF(words, output), output % PANEL_OUTPUTS, inside);
}
