// How the groups of one launch wait for each other. OpenCL does not say in which order groups start, so a group's
// work is decided by a ticket that it draws. It waits only for earlier tickets, which running groups hold.

// The first item gets the ticket. The last of all `draws` takes the count back to 0, for the next launch.
INLINE int draw_ticket(global uint *tickets, int draws) {
    int ticket = 0;
    if (ITEM == 0)
        asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(ticket) : "l"(tickets), "r"(draws - 1) : "memory");
    return ticket;
}

INLINE int of_first_item(int value, local int *slot) {
    if (ITEM == 0) *slot = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    return of_first_lane(*slot);
}

// Gives 0. Adding that to the links' offsets keeps a compiler from moving their loads ahead of the wait.
INLINE uint await_groups(global const uint *finished, int count, int size) {
    int seen = 0;
    while (ITEM == 0 && seen < count)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    uint zero;
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, 0; barrier.red.popc.u32 %0, 3, %2, p; }"
                 : "=r"(zero) : "r"(seen), "r"(size) : "memory");
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
#if HAS_TMA
    asm volatile("fence.proxy.async;" ::: "memory");
#endif
    return zero;
}

// The last group of all takes the count back to 0, for the next launch.
INLINE void finish_group(global uint *finished, int groups, int size) {
    asm volatile("barrier.sync 4, %0;" :: "r"(size) : "memory");
    if (ITEM == 0) asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" :: "l"(finished), "r"(groups - 1) : "memory");
}
