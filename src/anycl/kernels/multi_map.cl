// Stores several fields of one expression. A task finds the member that it belongs to, and then gives that
// member's tensors the names by which the generated `store` knows the first member's.
KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        INDEX size = 0, first = 0;
        FIND_MEMBER
        {
            TAKE_ITS_TENSORS
            for (int turn = 0; turn < SPAN; turn++) {
                const INDEX at = (((task - first) * SPAN + turn) * GROUP_SIZE + ITEM) * WIDTH;
                if (at < size) store(ARGUMENTS, at, LANES_BEFORE(at, size));
            }
        }
    }
}
