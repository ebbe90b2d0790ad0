// The probe of a CPU's dot-product unit: a row of sums for any bytes, and one for small ones.

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX at = task * WIDTH;
        const DOTS lefts = left(ARGUMENTS, at, WIDTH), rights = right(ARGUMENTS, at, WIDTH);
        store(ARGUMENTS, add_dots(lefts, rights, (DOTS)1), 0, at, WIDTH);
        store(ARGUMENTS, add_small_dots(lefts & 0x7F7F7F7F, rights, (DOTS)1), 1, at, WIDTH);
    }
}
