// Moves one operand's chunks through registers into local memory, as [depth][line]. Written out for "a" and "b".

#define ${X}_PITCH (${X}_LINES / 4 + ${X}_ALONG_DEPTH)  // the odd pitch spreads a transposing store over the banks

INLINE ${X}_STORED_CHUNK ${x}_fetch(PARAMETERS, global const ${X}_STORED *matrix, Place line, INDEX at) {
    const Place step = ${x}_depth_at(ARGUMENTS, at);
    const int present = ${x}_present(ARGUMENTS, line, step, at);
    global const ${X}_STORED *from = matrix + (line.offset + step.offset);
    ${X}_STORED_CHUNK chunk = (${X}_STORED_CHUNK)0;
#if ${X}_ALIGNED && ${X}_WHOLE_CHUNKS
    if (present) chunk = *(global const ${X}_STORED_CHUNK *)from;
#else
    const INDEX next = ${X}_ALONG_DEPTH ? ${X}_DEPTH_STRIDE : ${X}_LINE_STRIDE;
    if (present > 0) chunk.x = from[0];
    if (present > 1) chunk.y = from[next];
    if (present > 2) chunk.z = from[2 * next];
    if (present > 3) chunk.w = from[3 * next];
#endif
    return chunk;
}

INLINE void ${x}_stage(local VECTOR *tile, ${X}_STORED_CHUNK stored, int turn) {
    const VECTOR chunk = ${X}_DECODE(stored);
#if ${X}_ALONG_DEPTH
    local SCALAR *column = (local SCALAR *)(tile + ${X}_DEPTH(turn) * ${X}_PITCH) + ${X}_LINE(turn);
    column[0] = chunk.x;
    column[4 * ${X}_PITCH] = chunk.y;
    column[8 * ${X}_PITCH] = chunk.z;
    column[12 * ${X}_PITCH] = chunk.w;
#else
    tile[${X}_DEPTH(turn) * ${X}_PITCH + ${X}_LINE(turn) / 4] = chunk;
#endif
}
