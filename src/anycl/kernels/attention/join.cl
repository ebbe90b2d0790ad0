// Joins the lines of parts.cl. An item takes one vector of one head's result.

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX vector = task * GROUP_SIZE + ITEM, batch = vector / (VALUE_DEPTH / VALUE_WIDTH);
        const int column = vector % (VALUE_DEPTH / VALUE_WIDTH) * VALUE_WIDTH;
        if (batch < batches) {
            float peak = -INFINITY, total = 0;
            VALUES sum = 0;
            _Pragma("unroll 8") for (int part = 0; part < parts; part++)
                peak = LARGER(LINE(batch, part)[VALUE_DEPTH], peak);
            _Pragma("unroll 8") for (int part = 0; part < parts; part++) {
                global const float *const line = LINE(batch, part);
                const float rescale = exp_float(line[VALUE_DEPTH] - USABLE(peak));
                total += line[VALUE_DEPTH + 1] * rescale;
                sum += JOIN(vload, VALUE_WIDTH)(0, line + column) * rescale;
            }
            store(ARGUMENTS, NORMALIZED(VALUES, sum, total), batch, 0, column, VALUE_WIDTH);
        }
    }
}
