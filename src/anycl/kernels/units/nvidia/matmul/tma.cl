// One operand's slices through the TMA, laid out as in copying.cl. Written out for "a" and "b".

INLINE void ${x}_describe(PARAMETERS, uint draft) {
#if ${X}_ALONG_DEPTH
    draft_map(draft, $x + ${x}_offset, sizeof(${X}_STORED), depth, $count, ${X}_LINE_STRIDE, ${X}_LINES);
#else
    draft_map(draft, $x + ${x}_offset, sizeof(${X}_STORED), $count, depth, ${X}_DEPTH_STRIDE, TILE_DEPTH);
#endif
}

INLINE void ${x}_copy_slice(global const uint *map, int matrix, int line, int at, uint tile, uint signal) {
#if ${X}_ALONG_DEPTH
    copy_box(map, at, line, matrix, tile, signal);
#else
    UNROLL for (int first = 0; first < ${X}_LINES; first += 64)
        copy_box(map, line + first, at, matrix, tile + first * 128, signal);
#endif
}
