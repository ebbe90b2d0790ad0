// Reads one operand's chunks from global memory into registers. Written out for "a" and "b".

#if !${X}_PACKED
// Chunks of narrow elements travel as whole words. Intel's compiler would otherwise give each element a register,
// and wait for the load at once in order to unpack it.
#if ${X}_CHUNK > 4
#define ${X}_FETCHED uint4
#elif ${X}_PROLOGUE
#define ${X}_FETCHED float16
#else
#define ${X}_FETCHED ${X}_STORED_CHUNK
#endif
// With a prologue, a chunk travels with the vectors' values at its depth and a flag that says whether it exists.
// The arithmetic waits until the chunk is needed, so that the multiplications hide the latency of all the loads.
#if ${X}_PROLOGUE
#define ${X}_FINISHED(fetched) (DEPTH_RAGGED && (fetched).sc == 0 ? (float4)0 : ${x}_prologue(ARGUMENTS, fetched))
#else
#define ${X}_FINISHED(fetched) JOIN(as_, ${X}_STORED_CHUNK)(fetched)
#endif
#define FETCH_ELEMENT(lane) if (present > 0x##lane) chunk.s##lane = from[0x##lane * next];

INLINE ${X}_FETCHED ${x}_fetch(PARAMETERS, global const ${X}_STORED *matrix, Place line, INDEX at) {
    const Place step = ${x}_depth_at(ARGUMENTS, at);
    const int present = ${x}_present(ARGUMENTS, line, step, at);
    global const ${X}_STORED *from = matrix + (OFFSET(line) + OFFSET(step));
#if ${X}_PROLOGUE
    // Past the end of the depth, its last chunk is read again.
    const INDEX inside = DEPTH_RAGGED ? min(at, depth - 4) : at;
    return (float16)(*(global const float4 *)(from + (inside - at)), ${x}_vectors(ARGUMENTS, inside), (float4)present);
#elif ${X}_ALIGNED && ${X}_WHOLE_CHUNKS
    ${X}_FETCHED whole = (${X}_FETCHED)0;
#if ${X}_PATCHES && HAS_OUTSIDE
    whole = JOIN(as_, ${X}_FETCHED)((${X}_STORED_CHUNK)outside_value);
#endif
    if (present) whole = *(global const ${X}_FETCHED *)from;
    return whole;
#else
#if ${X}_ALIGNED && ${X}_CHUNK > 4
    if (present == ${X}_CHUNK) return *(global const ${X}_FETCHED *)from;
#endif
    const INDEX next = ${X}_ALONG_DEPTH ? ${X}_DEPTH_STRIDE : ${X}_LINE_STRIDE;
    ${X}_STORED_CHUNK chunk = (${X}_STORED_CHUNK)0;
    EACH_IN_CHUNK(FETCH_ELEMENT)
    return JOIN(as_, ${X}_FETCHED)(chunk);
#endif
}
#endif
