// Attention for one query on any GPU, as in decoding. For the scores each item takes one key. For the result the
// items form SLICES rows, each of which takes every SLICES-th key, with one vector of it for each item.

#define VECTORS (VALUE_DEPTH / 4)
#define SLICES (GROUP_SIZE / VECTORS)

KERNEL(PARAMETERS) {
    TEAM_SCRATCH(float);
    local float4 query[DEPTH / 4], exchange[GROUP_SIZE];
    local float weights[KEYS];
    const INDEX batch = GROUP_INDEX;
    const int slice = ITEM / VECTORS, part = ITEM % VECTORS;
    for (int at = ITEM; at < DEPTH / 4; at += GROUP_SIZE) query[at] = query_at(ARGUMENTS, batch, 0, at * 4, 4);
    barrier(CLK_LOCAL_MEM_FENCE);
    float peak = -INFINITY, total = 0;
    float4 sum = 0;
    for (INDEX block = 0; block < keys; block += KEYS) {
        const INDEX key = min(block + ITEM, keys - 1);
        float4 products = 0;
        _Pragma("unroll 16") for (int at = 0; at < DEPTH / 4; at++)
            products = MULTIPLY_ADD(query[at], key_at(ARGUMENTS, batch, key, at * 4, 4), products);
        const float product = products.x + products.y + (products.z + products.w);
        const float own = scores_at(ARGUMENTS, product, batch, 0, block + ITEM), before = peak;
        peak = fmax(peak, own);
        FOLD_TEAM(LARGER, peak)
        const float rescale = exp(before - USABLE(peak)), weight = exp(own - USABLE(peak));
        total = total * rescale + weight;
        weights[ITEM] = weight;
        barrier(CLK_LOCAL_MEM_FENCE);

        sum *= rescale;
        const int present = slice < SLICES ? min((INDEX)KEYS, keys - block) : 0;
        _Pragma("unroll 4") for (int at = slice; at < present; at += SLICES)
            sum = MULTIPLY_ADD((float4)weights[at], value_at(ARGUMENTS, batch, block + at, part * 4, 4), sum);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    FOLD_TEAM(SUM, total)
    exchange[ITEM] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice == 0) {
        for (int other = 1; other < SLICES; other++) sum += exchange[other * VECTORS + part];
        store(ARGUMENTS, NORMALIZED(float4, sum, total), batch, 0, part * 4, 4);
    }
}
