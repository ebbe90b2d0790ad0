// A wgmma tile whose last LOADERS items only copy. A group goes on from tile to tile, so that they can run ahead
// during an epilogue. With two TEAMS the tiles alternate, and one team multiplies during the other's epilogue.

#define WARPS ((GROUP_SIZE - LOADERS) / 32)
#define TEAM_WARPS (WARPS / TEAMS)
#define FULL(stage) (signals + (stage) * 16)
#define EMPTY(stage) (FULL(stage) + 8)
#define AWAIT(signal, phase) \
    for (uint done = 0; !done;) \
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" \
                     : "=r"(done) : "r"(signal), "r"(phase) : "memory")
#define RELEASE(stage) \
    if (lane == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(EMPTY(stage)) : "memory")
#define NEXT_STAGE if (++stage == STAGES) stage = 0, phase ^= 1
#define EACH_SLICE(at) _Pragma("unroll 1") for (INDEX at = block.begin; at < block.end; at += TILE_DEPTH)
// Items that only start bulk copies hand most of their registers to the others.
#define HANDS_OVER_REGISTERS (TMA && GROUP_SIZE == 384 && !B_PACKED)
// Each loader that has stored unpacked weights says so. Those who multiply then publish them, since that fence would
// make a loader wait for the weights that it is fetching ahead.
#define SIGNAL_STORES(stage) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(FULL(stage)) : "memory")

#if TMA
#define OWN_MAPS (maps + maps_offset + GROUP_INDEX * 2 * MAP_WORDS)

// By the first warp of loaders.
INLINE void make_maps(PARAMETERS, local uint *drafts) {
    drafts[LOADER] = drafts[MAP_WORDS + LOADER] = 0;
    SYNCHRONIZE_WARP;
    if (LOADER == 0) {
        a_describe(ARGUMENTS, SHARED_ADDRESS(drafts));
        if (B_PACKED) a_describe(ARGUMENTS, SHARED_ADDRESS(drafts + MAP_WORDS));  // a valid map, never used
        else b_describe(ARGUMENTS, SHARED_ADDRESS(drafts + MAP_WORDS));
    }
    SYNCHRONIZE_WARP;
    publish_maps(OWN_MAPS, SHARED_ADDRESS(drafts));
}

INLINE void load_tiles(PARAMETERS, uint ring, uint signals) {
    if (LOADER && !B_PACKED) return;
    global const uint *const a_map = OWN_MAPS, *const b_map = a_map + MAP_WORDS;
    uint stage = 0, phase = 0;
    for (INDEX task = GROUP_INDEX; task < task_count; task += group_count) {
        const Block block = block_of(ARGUMENTS, task);
        const int a_first = a_start(ARGUMENTS, block.batch, 1) / A_CHUNK;
        const int b_first = b_start(ARGUMENTS, block.batch, 1) / B_CHUNK;
#if B_PACKED
        LOCATE_LINES
#endif
        EACH_SLICE(at) {
            AWAIT(EMPTY(stage), phase ^ 1);
            if (LOADER == 0) {
                asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                             :: "r"(FULL(stage)), "n"(B_PACKED ? A_LINES * SLICE_BYTES : STAGE_BYTES) : "memory");
                a_copy_slice(a_map, a_first, block.row, at, A_TILE(stage), FULL(stage));
                if (!B_PACKED) b_copy_slice(b_map, b_first, block.column, at, B_TILE(stage), FULL(stage));
            }
#if B_PACKED
            FILL_B(at, stage)
            SIGNAL_STORES(stage);
#endif
            NEXT_STAGE;
        }
    }
}
#else
INLINE void load_tiles(PARAMETERS, uint ring, uint signals) {
    uint stage = 0, phase = 0;
    for (INDEX task = GROUP_INDEX; task < task_count; task += group_count) {
        const Block block = block_of(ARGUMENTS, task);
        LOCATE_LINES
        EACH_SLICE(at) {
            AWAIT(EMPTY(stage), phase ^ 1);
            COPY_SLICE(at, stage)
            asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(FULL(stage)) : "memory");
            if (B_PACKED) { SIGNAL_STORES(stage); }
            NEXT_STAGE;
        }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}
#endif

INLINE void multiply_tiles(PARAMETERS, uint ring, uint signals, local uint4 *room, int group_warp) {
    const int team = TEAMS > 1 ? group_warp / TEAM_WARPS : 0, warp = group_warp - team * TEAM_WARPS, lane = ITEM % 32;
    uint stage = 0, phase = 0, turn = 0;
    for (INDEX task = GROUP_INDEX; task < task_count; task += group_count, turn ^= TEAMS - 1) {
        const Block block = block_of(ARGUMENTS, task);
        if (turn != team) {
            stage += (block.end - block.begin + TILE_DEPTH - 1) / TILE_DEPTH;
            phase ^= stage / STAGES % 2;
            stage %= STAGES;
            continue;
        }
        CLEARED_SUMS
        // A signal tells only two phases apart, so a team must not wait on one before its turn has come.
        if (TEAMS > 1 && task != GROUP_INDEX)
            asm volatile("bar.sync %0, %1;" :: "r"(1 + team), "n"(WARPS * 32) : "memory");
        uint previous = 0;
        EACH_SLICE(at) {
            AWAIT(FULL(stage), phase);
            if (!TMA || B_PACKED) PUBLISH_COPIES;
            multiply_slice(sums, A_TILE(stage), B_TILE(stage), warp, lane);
            AWAIT_SLICES(1, sums);
            if (at != block.begin) RELEASE(previous);
            previous = stage;
            NEXT_STAGE;
        }
        if (TEAMS > 1 && task + group_count < task_count)
            asm volatile("bar.arrive %0, %1;" :: "r"(2 - team), "n"(WARPS * 32) : "memory");
        AWAIT_SLICES(0, sums);
        RELEASE(previous);
        finish(ARGUMENTS, sums, block, room, warp, lane);
    }
}

// The ring, a piece for each warp's epilogue, drafts of two maps, and two signals for each stage.
#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS ((STAGES * STAGE_BYTES + WARPS * PIECE_BYTES) / 16 + 16 + STAGES)
#define HAS_PREPARATION

KERNEL(PARAMETERS) {
    TILE_MEMORY(memory);
    local uint4 *const room = memory + STAGES * STAGE_BYTES / 16, *const drafts = room + WARPS * PIECE_BYTES / 16;
    const uint ring = SHARED_ADDRESS(memory), signals = SHARED_ADDRESS(drafts + 16);
    const int warp = warp_number();
#if TMA
    if (PREPARING && warp == WARPS) make_maps(ARGUMENTS, (local uint *)drafts);
#endif
    if (PREPARING && ITEM < STAGES) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                     :: "r"(FULL(ITEM)), "n"((TMA ? 1 : LOADERS) + B_PACKED * LOADERS) : "memory");
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(EMPTY(ITEM)), "n"(TEAM_WARPS) : "memory");
        if (TMA) PUBLISH_COPIES;
    }
    if (!WORKING) return;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp >= WARPS) {
#if HANDS_OVER_REGISTERS
        asm volatile("//HEAD .minnctapersm 1\n//LATE setmaxnreg.dec.sync.aligned.u32 40;");
#endif
        load_tiles(ARGUMENTS, ring, signals);
    } else {
#if HANDS_OVER_REGISTERS
        asm volatile("//LATE setmaxnreg.inc.sync.aligned.u32 232;");
#endif
        multiply_tiles(ARGUMENTS, ring, signals, room, warp);
    }
}
