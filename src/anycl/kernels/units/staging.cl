// Puts one operand's chunks into local memory for a FragmentUnit. Written out for "a" and "b".

#if !${X}_ALONG_DEPTH
#undef ${X}_LINE
#undef ${X}_DEPTH
#define ${X}_LINE(turn) ACROSS_LINE(turn, TILE_DEPTH)
#define ${X}_DEPTH(turn) ACROSS_DEPTH(turn, TILE_DEPTH)
#endif

INLINE void ${x}_stage(local uint4 *tile, ${X}_STORED_CHUNK chunk, int turn) {
#if ${X}_ALONG_DEPTH
    put_along(tile, ${X}_LAYOUT, ${X}_LINES, ${X}_LINE(turn), ${X}_DEPTH(turn), as_ushort8(chunk));
#else
    put_across(tile, ${X}_LAYOUT, ${X}_LINES, ${X}_LINE(turn), ${X}_DEPTH(turn), chunk);
#endif
}
