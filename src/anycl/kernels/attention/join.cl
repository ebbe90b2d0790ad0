// Joins the lines of parts.cl. A group takes ACROSS vectors of the result, and for each a team shares out the parts,
// since an item that read them all would wait for memory once for each.

#define MEMBERS (GROUP_SIZE / ACROSS)

// `totals` are the peak and the total.
INLINE void add_part(VALUES *sum, float2 *totals, const VALUES part_sum, const float2 part_totals) {
    const float peak = LARGER(part_totals.x, (*totals).x);
    const float rescale = exp_float((*totals).x - USABLE(peak)), weight = exp_float(part_totals.x - USABLE(peak));
    *sum = *sum * rescale + part_sum * weight;
    *totals = (float2)(peak, (*totals).y * rescale + part_totals.y * weight);
}

KERNEL(PARAMETERS) {
#if MEMBERS > 1
    local VALUES all_sums[GROUP_SIZE];
    local float2 all_totals[GROUP_SIZE];
#endif
    EACH_TASK(task) {
        const INDEX vector = task * ACROSS + ITEM % ACROSS, batch = vector / (VALUE_DEPTH / VALUE_WIDTH);
        const int column = vector % (VALUE_DEPTH / VALUE_WIDTH) * VALUE_WIDTH;
        VALUES sum = 0;
        float2 totals = (float2)(-INFINITY, 0);
        for (int part = ITEM / ACROSS; part < parts; part += MEMBERS) {
            global const float *const line = LINE(min(batch, batches - 1), part);
            add_part(&sum, &totals, JOIN(vload, VALUE_WIDTH)(0, line + column), vload2(0, line + VALUE_DEPTH));
        }
#if MEMBERS > 1
        all_sums[ITEM] = sum, all_totals[ITEM] = totals;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (ITEM < ACROSS)
            _Pragma("unroll 5") for (int member = 1; member < MEMBERS; member++)
                add_part(&sum, &totals, all_sums[member * ACROSS + ITEM], all_totals[member * ACROSS + ITEM]);
#endif
        if (ITEM < ACROSS && batch < batches)
            store(ARGUMENTS, NORMALIZED(VALUES, sum, totals.y), batch, 0, column, VALUE_WIDTH);
    }
}
