// Moves one operand's chunks through registers into local memory, as [step][line]. Written out for "a" and "b".
// A step is STEP_DEPTH elements of the depth, which one STAGED_ELEMENT holds. Four of those make a STAGED.

#define ${X}_PITCH (${X}_LINES / 4 + ${X}_ALONG_DEPTH)  // the odd pitch spreads a transposing store over the banks
#define FETCH_ELEMENT(lane) if (present > lane) chunk.s##lane = from[lane * next];

INLINE ${X}_STORED_CHUNK ${x}_fetch(PARAMETERS, global const ${X}_STORED *matrix, Place line, INDEX at) {
    const Place step = ${x}_depth_at(ARGUMENTS, at);
    const int present = ${x}_present(ARGUMENTS, line, step, at);
    global const ${X}_STORED *from = matrix + (OFFSET(line) + OFFSET(step));
    ${X}_STORED_CHUNK chunk = (${X}_STORED_CHUNK)0;
#if ${X}_ALIGNED && ${X}_WHOLE_CHUNKS
    if (present) chunk = *(global const ${X}_STORED_CHUNK *)from;
#else
    const INDEX next = ${X}_ALONG_DEPTH ? ${X}_DEPTH_STRIDE : ${X}_LINE_STRIDE;
    EACH_IN_CHUNK(FETCH_ELEMENT)
#endif
    return chunk;
}

INLINE void ${x}_stage(local STAGED *tile, ${X}_STORED_CHUNK stored, int turn) {
    const STAGED chunk = ${X}_DECODE(stored);
    const int step = ${X}_DEPTH(turn) / STEP_DEPTH;
#if ${X}_ALONG_DEPTH
    local STAGED_ELEMENT *column = (local STAGED_ELEMENT *)(tile + step * ${X}_PITCH) + ${X}_LINE(turn);
    column[0] = chunk.x;
    column[4 * ${X}_PITCH] = chunk.y;
    column[8 * ${X}_PITCH] = chunk.z;
    column[12 * ${X}_PITCH] = chunk.w;
#else
    tile[step * ${X}_PITCH + ${X}_LINE(turn) / 4] = chunk;
#endif
}
