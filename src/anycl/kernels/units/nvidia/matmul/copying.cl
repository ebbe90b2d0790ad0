// Copies one operand's chunks to local memory, for the matrix units. Written out for "a" and "b".
// A tile has a row of SLICE_BYTES for each line, or panels if the operand lies across its lines.

INLINE uint ${x}_in_tile(int turn) {
#if ${X}_ALONG_DEPTH
    return IN_SLICE(${X}_LINE(turn), ${X}_DEPTH(turn) / ${X}_CHUNK);
#else
    return ${X}_LINE(turn) / 64 * PANEL_BYTES + SWIZZLED(${X}_DEPTH(turn), ${X}_LINE(turn) % 64 / 8);
#endif
}

#if IS_TURING
INLINE void ${x}_stage(uint tile, ${X}_STORED_CHUNK chunk, int turn) {
    store_chunk(tile + ${x}_in_tile(turn), as_uint4(chunk));
}
#else
INLINE void ${x}_copy(PARAMETERS, global const ${X}_STORED *matrix, Place line, INDEX begin, uint tile, int turn) {
    const INDEX at = begin + ${X}_DEPTH(turn);
    const Place step = ${x}_depth_at(ARGUMENTS, at);
    const int bytes = ${x}_present(ARGUMENTS, line, step, at) * sizeof(${X}_STORED);
    global const ${X}_STORED *const from = matrix + (OFFSET(line) + OFFSET(step));
#if ${X}_PATCHES && HAS_OUTSIDE
    // These copies pass the first-level cache by, so they would queue up if all read one place of the border.
    const uint place = (uint)(OFFSET(line) + OFFSET(step)) % BORDER_LENGTH;
    COPY_CHUNK(tile + ${x}_in_tile(turn), bytes ? from : border + border_offset + place, 16);
#else
    COPY_CHUNK(tile + ${x}_in_tile(turn), from, bytes);
#endif
}
#endif
