// Reads one operand's chunks from global memory into registers. Written out for "a" and "b".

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
