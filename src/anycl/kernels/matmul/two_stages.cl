// For a tile whose items fetch the next slice of the depth into registers while they multiply one from local
// memory. The kernel defines A_TILE(stage) and B_TILE(stage), to which `a_stage` and `b_stage` write.

// In each turn an item moves one chunk of an operand from global memory, through registers, to local memory.
#define DECLARE_A(turn) \
    const Place a_line##turn = a_line_at(ARGUMENTS, block.row + A_LINE(turn)); \
    A_FETCHED a_chunk##turn;
#define DECLARE_B(turn) \
    const Place b_line##turn = b_line_at(ARGUMENTS, block.column + B_LINE(turn)); \
    B_FETCHED b_chunk##turn;
#define FETCH_A(turn) if (A_HAS_TURN(turn)) a_chunk##turn = a_fetch(ARGUMENTS, a_matrix, a_line##turn, at + A_DEPTH(turn));
#define FETCH_B(turn) if (B_HAS_TURN(turn)) b_chunk##turn = b_fetch(ARGUMENTS, b_matrix, b_line##turn, at + B_DEPTH(turn));
#define STAGE_A(turn) if (A_HAS_TURN(turn)) a_stage(A_TILE(stage), A_FINISHED(a_chunk##turn), turn);
#define STAGE_B(turn) if (B_HAS_TURN(turn)) b_stage(B_TILE(stage), B_FINISHED(b_chunk##turn), turn);
#define FETCH(start) { const INDEX at = WHOLE_SLICES(start); EACH_A_TURN(FETCH_A) EACH_B_TURN(FETCH_B) }
#define STAGE EACH_A_TURN(STAGE_A) EACH_B_TURN(STAGE_B) barrier(CLK_LOCAL_MEM_FENCE);

#define DECLARE_LOADERS \
    global const A_STORED *const a_matrix = a + a_offset + a_start(ARGUMENTS, block.batch, 1); \
    global const B_STORED *const b_matrix = b + b_offset + b_start(ARGUMENTS, block.batch, 1); \
    EACH_A_TURN(DECLARE_A) \
    EACH_B_TURN(DECLARE_B)

#define EACH_SLICE \
    int stage = 0; \
    FETCH(block.begin) \
    STAGE \
    for (INDEX next = block.begin + TILE_DEPTH; next < block.end + TILE_DEPTH; next += TILE_DEPTH)
// Its body starts and ends with these. A needless last fetch costs less than a branch.
#if A_PROLOGUE
// Here the branch keeps NVIDIA's compiler from moving the extra loads down to their use, and waiting for each.
#define FETCH_NEXT if (next < block.end) FETCH(next)
#else
#define FETCH_NEXT FETCH(next < block.end ? next : block.begin)
#endif
#define STAGE_NEXT stage ^= 1; STAGE
