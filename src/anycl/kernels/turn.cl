// Transposes WIDTH vectors of WIDTH lanes in registers. Each round moves one bit from a lane's number to its line's.
INLINE void turn(VECTOR lines[WIDTH]) {
    UNROLL for (int round = 1; round < WIDTH; round *= 2) {
        VECTOR next[WIDTH];
        UNROLL for (int pair = 0; pair < WIDTH / 2; pair++) {
            next[pair] = (VECTOR)(lines[2 * pair].even, lines[2 * pair + 1].even);
            next[pair + WIDTH / 2] = (VECTOR)(lines[2 * pair].odd, lines[2 * pair + 1].odd);
        }
        UNROLL for (int line = 0; line < WIDTH; line++) lines[line] = next[line];
    }
}
