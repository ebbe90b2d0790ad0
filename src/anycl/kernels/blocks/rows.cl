// Unpacks chosen rows of block-quantised weights. An item takes four weights at a time.

KERNEL(PARAMETERS) {
    EACH_TASK(row) {
        const INDEX output = chosen(ARGUMENTS, row, 1);
        global const uint *const panel = PANEL_OF(b + b_offset, output);
        for (INDEX at = ITEM * WIDTH; at < depth; at += GROUP_SIZE * WIDTH) {
            const Octet octet = fetch_octet(ARGUMENTS, panel, output % PANEL_OUTPUTS, at);
            store(ARGUMENTS, FOUR_WEIGHTS(octet, 0), row, at, LANES_BEFORE(at, depth));
        }
    }
}
