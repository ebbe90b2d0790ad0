// The loader of one operand on a GPU, written out once for "a" and once for "b". A line is a row of A or a
// column of B. A group fetches ${X}_LINES lines by TILE_DEPTH at a time, in chunks of ${X}_CHUNK elements that
// are neighbours in memory: along the depth if ${X}_ALONG_DEPTH, and otherwise across the lines.

#define ${X}_CHUNKS (${X}_LINES * TILE_DEPTH / ${X}_CHUNK)
#define ${X}_TURNS ((${X}_CHUNKS + LOADERS - 1) / LOADERS)
#define ${X}_HAS_TURN(turn) (${X}_CHUNKS % LOADERS == 0 || (turn) * LOADERS + LOADER < ${X}_CHUNKS)
// The line and depth of this item's chunk within the tile.
#if ${X}_PACKED
// Neighbouring lines are neighbours in memory. An item takes a run of chunks, which share words and parameters.
#define ${X}_LINE(turn) INDEX_WITHIN((turn) / ${X}_RUN, ${X}_LINES)
#define ${X}_RUN_NUMBER(turn) (((turn) / ${X}_RUN * LOADERS + (uint)LOADER % LOADERS) / ${X}_LINES)
#define ${X}_DEPTH(turn) (int)((${X}_RUN_NUMBER(turn) * ${X}_RUN + (turn) % ${X}_RUN) * ${X}_CHUNK)
#elif ${X}_ALONG_DEPTH
#define ${X}_ACROSS (TILE_DEPTH / ${X}_CHUNK)
#define ${X}_LINE(turn) INDEX_OVER(turn, ${X}_ACROSS)
#define ${X}_DEPTH(turn) (INDEX_WITHIN(turn, ${X}_ACROSS) * ${X}_CHUNK)
#else
#define ${X}_ACROSS (${X}_LINES / ${X}_CHUNK)
#define ${X}_LINE(turn) (INDEX_WITHIN(turn, ${X}_ACROSS) * ${X}_CHUNK)
#define ${X}_DEPTH(turn) INDEX_OVER(turn, ${X}_ACROSS)
#endif

// Lines past the edge repeat the last one: their sums are never stored.
INLINE Place ${x}_line_at(PARAMETERS, INDEX line) {
    line = min(line, ${X}_ALONG_DEPTH ? $count - 1 : ($count - 1) / ${X}_CHUNK * ${X}_CHUNK);
#if ${X}_PATCHES
    return PATCHES_TRANSPOSED ? tap_at(ARGUMENTS, line) : window_at(ARGUMENTS, line);
#else
    return PLACE(line * ${X}_LINE_STRIDE, line, 0);
#endif
}

INLINE Place ${x}_depth_at(PARAMETERS, INDEX at) {
#if ${X}_PATCHES
    return PATCHES_TRANSPOSED ? window_at(ARGUMENTS, at) : tap_at(ARGUMENTS, at);
#else
    return PLACE(at * ${X}_DEPTH_STRIDE, 0, 0);
#endif
}

// How many elements of the chunk at `line` and `at` exist. The others count as zeros.
INLINE int ${x}_present(PARAMETERS, Place line, Place step, INDEX at) {
    if (DEPTH_RAGGED && at >= depth) return 0;
#if ${X}_PATCHES
    return IN_IMAGE(line, step) ? ${X}_CHUNK : 0;
#else
    return ${X}_WHOLE_CHUNKS ? ${X}_CHUNK : min((INDEX)${X}_CHUNK, ${X}_ALONG_DEPTH ? depth - at : $count - line.y);
#endif
}
