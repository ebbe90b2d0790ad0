// What the kernels that pass over blocks of keys share: their scores, and which blocks a mask hides.

// The scores of `count` keys from `key` on, and minus infinity for those past the end.
INLINE VECTOR scores_at(PARAMETERS, VECTOR products, INDEX batch, INDEX query, INDEX key) {
    if (key >= keys) return (VECTOR)(-INFINITY);
    const int count = LANES_BEFORE(key, keys);
    const VECTOR scores = score(ARGUMENTS, products, batch, min(query, queries - 1), key, count);
    return FILL_LANES(scores, count, -INFINITY);
}

// Dropout applies to the weights once they have joined their query's total.
#if DROPS
#define DROP(weights, query, key) weights *= dropout(ARGUMENTS, batch, query, key, WIDTH);
#else
#define DROP(weights, query, key)
#endif

// The first round leaves out the blocks of keys that a mask hides. A mask that is only very low, not infinite,
// still gives weight to them for a query that has seen nothing else. Then a second round takes them in.
#define SAW_NOTHING(peak) (!((peak) > -1e30f))
#define FAILS_AT(limit, query, key) (!limit(ARGUMENTS, batch, query, key, 1))
#define FAILS_AT_CORNERS(limit) \
    (FAILS_AT(limit, first, block) && FAILS_AT(limit, first, last_key) && FAILS_AT(limit, last_query, block) \
        && FAILS_AT(limit, last_query, last_key))

// The first block from `block` on that belongs to this round, for the queries from `first` on.
INLINE INDEX next_block(PARAMETERS, int round, INDEX batch, INDEX first, INDEX block) {
    for (; block < keys; block += KEYS) {
        const INDEX last_query = min(first + QUERIES, queries) - 1, last_key = min(block + KEYS, keys) - 1;
        if (IS_HIDDEN == round) break;
    }
    return block;
}

// The following block is found first, as PoCL's compiler aborts on that search after a loop's last barrier.
#define EACH_BLOCK(block) \
    for (INDEX block = next_block(ARGUMENTS, round, batch, first, 0), following; \
        block < keys && (following = next_block(ARGUMENTS, round, batch, first, block + KEYS), true); block = following)

// Under a causal mask the last queries have the most to do, so they start first.
#define FIRST_QUERY(task, batch) ((((batch) + 1) * query_blocks - 1 - (task)) * QUERIES)

#if USES_WORK_GROUPS
INLINE bool any_item(bool vote, local int *ballot) {
    if (ITEM == 0) *ballot = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (vote) atomic_or(ballot, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    return *ballot;
}
#endif
