// Hopper's TMA moves a whole slice for one instruction, given a map of the tensor in global memory. The
// host never learns a buffer's address, so each group drafts its own maps in local memory and publishes them.

#define MAP_WORDS 32
#define SET_IN_MAP(field, operands, value) \
    asm volatile("//LATE tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " operands ";" \
                 :: "r"(draft), value : "memory")
#define SET_LONG_IN_MAP(field, operands, value) \
    asm volatile("//LATE tensormap.replace.tile." field ".shared::cta.b1024.b64 [%0], " operands ";" \
                 :: "r"(draft), "l"(value) : "memory")

// Boxes of 128 bytes by `box_rows`, swizzled, with zeros past the edges. The third axis has a stride of 16 bytes,
// and so reaches the start of each matrix however the batch is laid out.
INLINE void draft_map(uint draft, global const void *start, int element_bytes, int length, int count, long stride,
    int box_rows) {
    SET_LONG_IN_MAP("global_address", "%1", start);
    SET_IN_MAP("rank", "%1", "n"(2));  // one less than it is
    if (element_bytes == 1) SET_IN_MAP("elemtype", "%1", "n"(0));
    else if (element_bytes == 2) SET_IN_MAP("elemtype", "%1", "n"(1));
    else SET_IN_MAP("elemtype", "%1", "n"(2));
    SET_IN_MAP("swizzle_mode", "%1", "n"(3));
    SET_IN_MAP("global_dim", "0, %1", "r"(length));
    SET_IN_MAP("global_dim", "1, %1", "r"(count));
    SET_IN_MAP("global_dim", "2, %1", "r"(INT_MAX));
    SET_LONG_IN_MAP("global_stride", "0, %1", stride * element_bytes);
    SET_LONG_IN_MAP("global_stride", "1, %1", 16L);
    SET_IN_MAP("box_dim", "0, %1", "r"(128 / element_bytes));
    SET_IN_MAP("box_dim", "1, %1", "r"(box_rows));
    SET_IN_MAP("box_dim", "2, %1", "r"(1));
    SET_IN_MAP("element_stride", "0, %1", "r"(1));
    SET_IN_MAP("element_stride", "1, %1", "r"(1));
    SET_IN_MAP("element_stride", "2, %1", "r"(1));
}

// Two maps, by a whole warp.
INLINE void publish_maps(global uint *to, uint drafts) {
    UNROLL for (int map = 0; map < 2; map++)
        asm volatile("//LATE tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
                     "[%0], [%1], 128;" :: "l"(to + map * MAP_WORDS), "r"(drafts + map * 128) : "memory");
    UNROLL for (int map = 0; map < 2; map++)
        asm volatile("//LATE fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                     :: "l"(to + map * MAP_WORDS) : "memory");
    // Some assemblers let a copy overtake that fence.
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

INLINE void copy_box(global const uint *map, int along, int across, int matrix, uint to, uint signal) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(to), "l"(map), "r"(along), "r"(across), "r"(matrix), "r"(signal) : "memory");
}
