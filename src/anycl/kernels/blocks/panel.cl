// For matmul/cpu.cl: unpacks a block of the depth of one of its panels, which all the tiles of a task then share.

INLINE void unpack_block(PARAMETERS, float *to, INDEX first_column, INDEX begin, INDEX end) {
    _Pragma("unroll 1") for (int part = 0; part < VECTORS; part++) {
        const INDEX column = first_column + part * WIDTH;
        global const uint *const panel = PANEL_OF(b + b_offset, min(column, columns - 1));
        _Pragma("unroll 1") for (uint at = begin; at < end; at += 16) UNROLL for (uint eighth = 0; eighth < 16; eighth += 8) {
            const Octet octet = fetch_octet(ARGUMENTS, panel, column % PANEL_OUTPUTS, at / 16 * 16 + eighth);
            UNROLL for (int number = 0; number < 8; number++)
                JOIN(vstore, WIDTH)(OCTET_WEIGHT(octet, number), (at - begin + eighth + number) * VECTORS + part, to);
        }
    }
}
