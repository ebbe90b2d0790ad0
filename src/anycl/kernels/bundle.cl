// Kernels that do not depend on each other, as one launch whose grid is all of theirs in a row.

KERNEL(PARAMETERS) {
#if USES_WORK_GROUPS
    local uint4 pool[POOL_CHUNKS];
#else
    local uint4 *const pool = 0;
#endif
    EACH_TASK(group) {
        LINKS
    }
}
