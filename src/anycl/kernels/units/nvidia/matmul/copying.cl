// Copies one operand's chunks straight to local memory, for the matrix units. Written out for "a" and "b".
// A tile is rows of 128 bytes: one for each line, or, across the lines, one for each depth of 64 lines.

INLINE void ${x}_copy(PARAMETERS, global const ${X}_STORED *matrix, Place line, INDEX begin, uint tile, int turn) {
    const INDEX at = begin + ${X}_DEPTH(turn);
    const Place step = ${x}_depth_at(ARGUMENTS, at);
    const int bytes = ${x}_present(ARGUMENTS, line, step, at) * sizeof(${X}_STORED);
#if ${X}_ALONG_DEPTH
    const uint to = tile + SWIZZLED(${X}_LINE(turn), ${X}_DEPTH(turn) / ${X}_CHUNK);
#else
    const uint to = tile + ${X}_LINE(turn) / 64 * 8192 + SWIZZLED(${X}_DEPTH(turn), ${X}_LINE(turn) % 64 / 8);
#endif
    COPY_CHUNK(to, matrix + (OFFSET(line) + OFFSET(step)), bytes);
}
