// Puts one operand's chunks into local memory, as [step][line]. Written out for "a" and "b".
// A step is STEP_DEPTH elements of the depth, which one STAGED_ELEMENT holds. Four of those make a STAGED.

#define ${X}_PITCH (${X}_LINES / 4 + ${X}_ALONG_DEPTH)  // the odd pitch spreads a transposing store over the banks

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
