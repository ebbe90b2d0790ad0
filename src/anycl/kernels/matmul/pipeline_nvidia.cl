// Feeds a matrix-unit tile from a ring of STAGES slices in local memory, and runs the epilogue.
//
// If SPECIALISED, the last LOADERS items only copy, and a group goes on from tile to tile so that they can run
// ahead during the epilogue. Otherwise every item both copies and multiplies.

#define STAGE_BYTES ((A_LINES + B_LINES) * 128)
#define WARPS ((GROUP_SIZE - SPECIALISED * LOADERS) / 32)
// The epilogue passes through local memory in pieces of 8 rows, to give each lane a whole vector of one row.
#define PIECE (ITEM_COLUMNS < 256 / SUM_BYTES ? ITEM_COLUMNS : 256 / SUM_BYTES)
#define PIECE_PITCH (PIECE + 8)
#define PIECE_BYTES (8 * PIECE_PITCH * SUM_BYTES)

#define LOCATE_LINES \
    global const A_STORED *const a_matrix = a + a_offset + a_start(ARGUMENTS, block.batch, 1); \
    global const B_STORED *const b_matrix = b + b_offset + b_start(ARGUMENTS, block.batch, 1); \
    Place a_lines[A_TURNS], b_lines[B_TURNS]; \
    UNROLL for (int turn = 0; turn < A_TURNS; turn++) \
        a_lines[turn] = a_line_at(ARGUMENTS, block.row + A_LINE(turn)); \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        b_lines[turn] = b_line_at(ARGUMENTS, block.column + B_LINE(turn));

#define COPY_SLICE(at, stage) \
    UNROLL for (int turn = 0; turn < A_TURNS; turn++) \
        a_copy(ARGUMENTS, a_matrix, a_lines[turn], at, A_TILE(stage), turn); \
    UNROLL for (int turn = 0; turn < B_TURNS; turn++) \
        b_copy(ARGUMENTS, b_matrix, b_lines[turn], at, B_TILE(stage), turn);
#define A_TILE(stage) (ring + (stage) * STAGE_BYTES)
#define B_TILE(stage) (A_TILE(stage) + A_LINES * 128)

#define CLEARED_SUMS \
    SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4]; \
    UNROLL for (int band = 0; band < SUM_ROWS; band++) \
        UNROLL for (int place = 0; place < ITEM_COLUMNS / 2; place++) sums[band][place / 4][place % 4] = 0;

// wgmma reads local memory by another route than the one that the copies wrote it by.
#if SLICES_IN_FLIGHT
#define PUBLISH_COPIES asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#else
#define PUBLISH_COPIES
#endif

INLINE void finish(PARAMETERS, SCALAR sums[SUM_ROWS][ITEM_COLUMNS / 8][4], Block block, local SCALAR *piece,
    int warp, int lane) {
    const int across = PIECE / WIDTH;
    UNROLL for (int eight = 0; eight < SUM_ROWS * 2; eight++)
        UNROLL for (int first = 0; first < ITEM_COLUMNS; first += PIECE) {
            SYNCHRONIZE_WARP;
            UNROLL for (int part = 0; part < PIECE / 8; part++) {
                const SCALAR *pair = sums[eight / 2][first / 8 + part] + eight % 2 * 2;
                ((local JOIN(SCALAR, 2) *)(piece + lane / 4 * PIECE_PITCH))[part * 4 + lane % 4] =
                    (JOIN(SCALAR, 2))(pair[0], pair[1]);
            }
            SYNCHRONIZE_WARP;
            UNROLL for (int pass = 0; pass < across / 4; pass++) {
                const int line = pass * (32 / across) + lane / across;
                const VECTOR value = ((local VECTOR *)(piece + line * PIECE_PITCH))[lane % across];
                const INDEX row = block.row + SUM_ROW(warp, eight / 2) + eight % 2 * 8 + line;
                const INDEX column = block.column + WARP_COLUMN(warp) + first + lane % across * WIDTH;
                STORE_INSIDE(value, block, row, column);
            }
        }
}

#if SPECIALISED
#define FULL(stage) (SHARED_ADDRESS(signals) + (stage) * 16)
#define EMPTY(stage) (FULL(stage) + 8)
#define AWAIT(signal, phase) \
    for (uint done = 0; !done;) \
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" \
                     : "=r"(done) : "r"(signal), "r"(phase) : "memory")
#define RELEASE(stage) \
    if (lane == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(EMPTY(stage)) : "memory")
#define NEXT_STAGE if (++stage == STAGES) stage = 0, phase ^= 1
#endif

KERNEL(PARAMETERS) {
    local uint4 memory[(STAGES * STAGE_BYTES + SPECIALISED * WARPS * PIECE_BYTES) / 16] __attribute__((aligned(1024)));
    const uint ring = SHARED_ADDRESS(memory);
    const int warp = ITEM / 32, lane = ITEM % 32;
    local SCALAR *const piece =
        (local SCALAR *)(memory + (SPECIALISED * STAGES * STAGE_BYTES + warp * PIECE_BYTES) / 16);
#if SPECIALISED
    local ulong signals[2 * STAGES];
    if (ITEM < STAGES) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(FULL(ITEM)), "r"(LOADERS) : "memory");
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(EMPTY(ITEM)), "r"(WARPS) : "memory");
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    uint stage = 0, phase = 0;
    if (warp >= WARPS) {
        for (INDEX task = GROUP_INDEX; task < task_count; task += group_count) {
            const Block block = block_of(ARGUMENTS, task);
            LOCATE_LINES
            _Pragma("unroll 1") for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH) {
                AWAIT(EMPTY(stage), phase ^ 1);
                COPY_SLICE(at, stage)
                asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(FULL(stage)) : "memory");
                NEXT_STAGE;
            }
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        return;
    }
    for (INDEX task = GROUP_INDEX; task < task_count; task += group_count) {
        const Block block = block_of(ARGUMENTS, task);
        CLEARED_SUMS
        uint previous = 0;
        _Pragma("unroll 1") for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH) {
            AWAIT(FULL(stage), phase);
            PUBLISH_COPIES;
            multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
            AWAIT_SLICES(1, sums);
            if (at != block.begin) RELEASE(previous);
            previous = stage;
            NEXT_STAGE;
        }
        AWAIT_SLICES(0, sums);
        RELEASE(previous);
        finish(ARGUMENTS, sums, block, piece, warp, lane);
    }
#else
    // With three stages or fewer, the copies need the room more than the multiplications need to overlap.
#define OVERLAP (STAGES > 3 ? SLICES_IN_FLIGHT : 0)
#define AHEAD (STAGES - 1 - OVERLAP)
    const Block block = block_of(ARGUMENTS, GROUP_INDEX);
    LOCATE_LINES
    CLEARED_SUMS
    UNROLL for (int stage = 0; stage < AHEAD; stage++) {
        if (block.begin + stage * TILE_DEPTH < block.end) {
            COPY_SLICE(block.begin + stage * TILE_DEPTH, stage)
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
    uint stage = 0, vacant = AHEAD;
    _Pragma("unroll 1") for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH) {
        asm volatile("cp.async.wait_group %0;" :: "n"(AHEAD - 1) : "memory");
        PUBLISH_COPIES;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (SLICES_IN_FLIGHT) multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
        if (at + AHEAD * TILE_DEPTH < block.end) {
            COPY_SLICE(at + AHEAD * TILE_DEPTH, vacant)
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        if (!SLICES_IN_FLIGHT) multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
#if OVERLAP
        AWAIT_SLICES(1, sums);
#else
        AWAIT_SLICES(0, sums);
#endif
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        vacant = vacant + 1 == STAGES ? 0 : vacant + 1;
    }
    AWAIT_SLICES(0, sums);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish(ARGUMENTS, sums, block, piece, warp, lane);
#endif
}
