// The epilogue of a matrix-unit tile. A warp's sums pass through local memory in pieces of 16 rows, which gives
// each lane whole vectors of one row, and lets a loop run one copy of the epilogue on them all.

#define PIECE_COLUMNS (ITEM_COLUMNS < 256 / SUM_BYTES ? ITEM_COLUMNS : 256 / SUM_BYTES)
#define PIECES_ACROSS (ITEM_COLUMNS / PIECE_COLUMNS)
#define PIECES (SUM_ROWS * PIECES_ACROSS)
#define PIECE_BYTES (16 * PIECE_COLUMNS * SUM_BYTES)
// Where a row's 16-byte chunk lies, permuted so that neither writing nor reading meets a bank twice.
#define CHUNK_AT(line, chunk) ((line) * (PIECE_BYTES / 256) + ((chunk) ^ (line) % 4 * 2 ^ (chunk) / 8))
// In one pass a warp takes a vector for each lane.
#define LANES_ACROSS (PIECE_COLUMNS / WIDTH)
#define PASSES (LANES_ACROSS / 2)
#define VECTOR_CHUNKS (WIDTH * SUM_BYTES / 16)
#define PASS_LINE(pass) ((pass) * (32 / LANES_ACROSS) + lane / LANES_ACROSS)
#define PASS_CHUNK(pass, part) piece[CHUNK_AT(PASS_LINE(pass), lane % LANES_ACROSS * VECTOR_CHUNKS + (part))]
#if VECTOR_CHUNKS == 1
#define PASS_VALUE(pass) JOIN(as_, VECTOR)(PASS_CHUNK(pass, 0))
#else
#define PASS_VALUE(pass) JOIN(as_, VECTOR)((uint8)(PASS_CHUNK(pass, 0), PASS_CHUNK(pass, 1)))
#endif

INLINE void put_piece(SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4], int number, local uint4 *piece, int lane) {
    UNROLL for (int part = 0; part < PIECE_COLUMNS / 8; part++)
        UNROLL for (int low = 0; low < 2; low++) {
            const SCALAR *four = sums[number / PIECES_ACROSS][number % PIECES_ACROSS * (PIECE_COLUMNS / 8) + part];
            const int byte = (part * 8 + lane % 4 * 2) * SUM_BYTES;
            local uchar *to = (local uchar *)(piece + CHUNK_AT(low * 8 + lane / 4, byte / 16)) + byte % 16;
            *(local JOIN(SCALAR, 2) *)to = (JOIN(SCALAR, 2))(four[low * 2], four[low * 2 + 1]);
        }
}

INLINE void finish(PARAMETERS, SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4], Block block, local uint4 *room,
    int warp, int lane) {
    local uint4 *const piece = room + ITEM / 32 * (PIECE_BYTES / 16);
    _Pragma("unroll 1") for (int number = 0, bit = 1; number < PIECES; number++, bit *= 2) {
        SYNCHRONIZE_WARP;
        // Registers can be named only by constants, and a compiler that saw `each == number` would use the latter.
        UNROLL for (int each = 0; each < PIECES; each++)
            if (bit >> each & 1) put_piece(sums, each, piece, lane);
        SYNCHRONIZE_WARP;
#if (ITEM_COLUMNS == 256 || OF_BYTES) && !TMA
        // These sums leave no register for the passes' addresses to wait in, so the lane's number is read anew.
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
#endif
        const INDEX row = block.row + SUM_ROW(warp, number / PIECES_ACROSS);
        const INDEX column =
            block.column + WARP_COLUMN(warp) + number % PIECES_ACROSS * PIECE_COLUMNS + lane % LANES_ACROSS * WIDTH;
        if (row + 16 <= rows && column + WIDTH <= columns) {
            // With no branch between them, the epilogue's loads for all the passes are in flight together.
            UNROLL for (int pass = 0; pass < PASSES; pass++)
                store(ARGUMENTS, PASS_VALUE(pass), block.slot, row + PASS_LINE(pass), column, WIDTH);
        } else {
            _Pragma("unroll 1") for (int pass = 0; pass < PASSES; pass++)
                STORE_INSIDE(PASS_VALUE(pass), block, row + PASS_LINE(pass), column);
        }
    }
}
