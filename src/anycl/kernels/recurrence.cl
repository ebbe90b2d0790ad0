// A step of a recurrent layer: the last hidden state times the weights, and then the cell.
//
// A task has ROWS rows of the batch and a block of UNITS hidden units, with the columns of all their gates.
// Every unit needs the whole of the last state, and groups cannot wait for each other. So with several blocks
// a launch is one step. With one block, a task needs nothing from any other, and runs many steps.
//
// The product is shared out as jobs: TILE_ROWS rows by VECTORS vectors, over one of SLICES slices of the depth.
// The weights are packed as [phase][layer][block][panel][depth][PANEL vectors].
// `history` is [state][step][row][layer][PITCH].

#define COLUMN_VECTORS (GATES * UNITS / WIDTH)
#define COLUMN_JOBS (COLUMN_VECTORS / VECTORS)
#define JOBS (COLUMN_JOBS * SLICES * (ROWS / TILE_ROWS))
#define CHUNKS (HIDDEN / CHUNK)
#define TURNS ((CHUNKS + SLICES - 1) / SLICES)
#define ROW_CELLS (UNITS / CELL_WIDTH)
#define STATE_IS_LOCAL (USES_WORK_GROUPS && BLOCKS == 1 && !QUANTIZES)
// With a cell for each item, its operands can be on their way while the product is computed.
#define FETCHES_EARLY (USES_WORK_GROUPS && ROWS * ROW_CELLS <= GROUP_SIZE)

#undef LOCAL_CHUNKS
#define LOCAL_CHUNKS (SLICES * ROWS * COLUMN_VECTORS * sizeof(VECTOR) / 16)

#if USES_WORK_GROUPS
#define GROUP_WIDE local
#define WAIT_FOR_GROUP barrier(CLK_LOCAL_MEM_FENCE)
#define COLUMN(job, part) ((job) % COLUMN_JOBS + (part) * COLUMN_JOBS)  // neighbours read neighbouring vectors
#else
#define GROUP_WIDE
#define WAIT_FOR_GROUP
#define COLUMN(job, part) ((job) % COLUMN_JOBS * VECTORS + (part))
#endif
#if STATE_IS_LOCAL
#define STATE_SPACE local
#else
#define STATE_SPACE global
#endif

// A phase need not use every gate, and a job that lies within an unused one is skipped.
#define IS_USED(phase, gate) \
    (PHASES == 1 || (USES_WORK_GROUPS && VECTORS > 1) || USED_GATES >> ((phase) * GATES + (gate)) & 1)
#define SLICE(job) ((job) / COLUMN_JOBS % SLICES)
#define WEIGHTS(block, job, part, depth) \
    READ_WEIGHTS((block) + ((COLUMN(job, part) / PANEL * HIDDEN + (depth)) * PANEL + COLUMN(job, part) % PANEL) * WIDTH)
#define STATE(state, step, row) \
    (history + history_offset + ((((state) * (steps + 1) + (step)) * batch + (row)) * LAYERS + layer) * PITCH)

// Adds CHUNK places of the depth to the sums. `weights` is an expression of `at` and `part`.
#define ADD_CHUNK(first, weights) { \
    SCALAR left[TILE_ROWS][CHUNK]; \
    UNROLL for (int row = 0; row < TILE_ROWS; row++) READ_CHUNK(left[row], from[row] + (first)); \
    UNROLL for (int at = 0; at < CHUNK; at++) \
        UNROLL for (int part = 0; part < VECTORS; part++) { \
            const VECTOR right = weights; \
            UNROLL for (int row = 0; row < TILE_ROWS; row++) \
                sums[row][part] = MULTIPLY_ADD((VECTOR)left[row][at], right, sums[row][part]); \
        } }
#if CHUNK == 4
#define READ_CHUNK(to, address) { const VECTOR four = *(STATE_SPACE const VECTOR *)(address); \
    to[0] = four.x; to[1] = four.y; to[2] = four.z; to[3] = four.w; }
#else
#define READ_CHUNK(to, address) to[0] = *(address)
#endif

// A cell is given the gates' products, the states, and the operands. This reads all but the products.
#define FETCH(given, row, unit) { \
    UNROLL for (int state = 0; state < STATES; state++) \
        given[GATES + state] = READ_CELL(STATE(state, step, row) + (unit)); \
    operands(ARGUMENTS, given + GATES + STATES, step / PHASES, layer, row, unit, LANES_BEFORE(unit, (INDEX)HIDDEN)); }

#if QUANTIZES
// Copy the task's rows of a layer's `state`, rounded to 256 levels that span the range of all its rows.
// `ends` has room for two floats' bits, which are ordered as ints are unless the floats are negative.
INLINE void quantize(global SCALAR *copy, global const SCALAR *state, const INDEX rows, const INDEX first_row,
                     const INDEX row_count, GROUP_WIDE int *ends) {
    float below = 0, above = 0;
    for (INDEX row = 0; row < rows; row++)
        for (int unit = ITEM; unit < HIDDEN; unit += GROUP_SIZE) {
            const float x = state[row * LAYERS * PITCH + unit];
            below = -x > below ? -x : below;
            above = x > above ? x : above;
        }
#if USES_WORK_GROUPS
    if (ITEM == 0) ends[0] = ends[1] = 0;
    WAIT_FOR_GROUP;
    atomic_max(ends, as_int(below));
    atomic_max(ends + 1, as_int(above));
    WAIT_FOR_GROUP;
    below = as_float(ends[0]);
    above = as_float(ends[1]);
#endif
    const float scale = above + below > 0 ? exact_quotient_float(above + below, 255) : 1;
    const float zero = rint(exact_quotient_float(below, scale));
    for (int row = 0; row < row_count; row++)
        for (int unit = ITEM; unit < HIDDEN; unit += GROUP_SIZE) {
            const float level = rint(exact_quotient_float(state[(first_row + row) * LAYERS * PITCH + unit], scale));
            copy[row * PITCH + unit] = (level > 255 - zero ? 255 - zero : level) * scale;
        }
#if USES_WORK_GROUPS
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
}
#endif

KERNEL(PARAMETERS) {
#ifdef IS_LINK
    local VECTOR (*const partial)[ROWS][COLUMN_VECTORS] = (local VECTOR (*)[ROWS][COLUMN_VECTORS])pool;
#else
    GROUP_WIDE VECTOR partial[SLICES][ROWS][COLUMN_VECTORS];
#endif
#if STATE_IS_LOCAL
    local VECTOR last_state[ROWS][PITCH / WIDTH];
#elif QUANTIZES
    GROUP_WIDE int ends[2];
#endif
    EACH_TASK(task) {
        const INDEX block = task % BLOCKS, layer = task / BLOCKS % LAYERS, first_row = task / BLOCKS / LAYERS * ROWS;
        const INDEX first_unit = block * UNITS, row_count = min((INDEX)ROWS, batch - first_row);
        const INDEX block_size = HIDDEN * GATES * UNITS;
        global const STORED *const own_weights = weights + weights_offset + (layer * BLOCKS + block) * block_size;
        INDEX step = this_round * steps_in_round;
        const INDEX end = min(step + steps_in_round, steps);
#if HELD_TURNS
        // The first weights of each item's one job stay in its registers through all the steps.
        VECTOR held[HELD_TURNS][CHUNK][VECTORS];
        UNROLL for (int turn = 0; turn < HELD_TURNS; turn++)
            UNROLL for (int at = 0; at < CHUNK; at++)
                UNROLL for (int part = 0; part < VECTORS; part++)
                    held[turn][at][part] = WEIGHTS(own_weights, ITEM, part, (turn * SLICES + SLICE(ITEM)) * CHUNK + at);
#endif
#if STATE_IS_LOCAL
        for (int place = ITEM; place < ROWS * PITCH; place += GROUP_SIZE) {
            const int row = place / PITCH, unit = place % PITCH;
            const bool exists = row < row_count && unit < HIDDEN;
            ((local SCALAR *)last_state)[place] = exists ? STATE(0, step, first_row + row)[unit] : 0;
        }
        WAIT_FOR_GROUP;
#endif
        // PoCL miscompiles barriers in a loop that might not run at all.
        do {
            global const STORED *const packed = own_weights + step % PHASES * LAYERS * BLOCKS * block_size;
#if QUANTIZES
            global SCALAR *const quantized = scratch + scratch_offset + task * ROWS * PITCH;
            quantize(quantized, STATE(0, step, 0), batch, first_row, row_count, ends);
#endif
            CELL given[GIVEN];
#if FETCHES_EARLY
            if (ITEM / UNITS < row_count && first_unit + ITEM % UNITS < HIDDEN)
                FETCH(given, first_row + ITEM / UNITS, first_unit + ITEM % UNITS);
#endif
            for (uint pass = 0; pass < (JOBS + GROUP_SIZE - 1) / GROUP_SIZE; pass++) {
                const uint job = pass * GROUP_SIZE + ITEM;
                const int top = job / (COLUMN_JOBS * SLICES) * TILE_ROWS;
                if (top < row_count && IS_USED(step % PHASES, COLUMN(job, 0) * WIDTH / UNITS)) {
                    STATE_SPACE const SCALAR *from[TILE_ROWS];
                    VECTOR sums[TILE_ROWS][VECTORS];
                    UNROLL for (int row = 0; row < TILE_ROWS; row++) {
#if STATE_IS_LOCAL
                        from[row] = (local SCALAR *)last_state[top + row];
#elif QUANTIZES
                        from[row] = quantized + min((INDEX)(top + row), row_count - 1) * PITCH;
#else
                        // A tile that runs over the edge repeats the last row.
                        from[row] = STATE(0, step, min(first_row + top + row, batch - 1));
#endif
                        UNROLL for (int part = 0; part < VECTORS; part++) sums[row][part] = (VECTOR)0;
                    }
#if HELD_TURNS
                    UNROLL for (int turn = 0; turn < HELD_TURNS; turn++)
                        ADD_CHUNK((turn * SLICES + SLICE(job)) * CHUNK, held[turn][at][part]);
#endif
                    UNROLL_TURNS for (int turn = HELD_TURNS; turn < TURNS; turn++) {
                        const size_t first = (turn * SLICES + SLICE(job)) * CHUNK;
                        if (CHUNKS % SLICES == 0 || first < HIDDEN)
                            ADD_CHUNK(first, WEIGHTS(packed, job, part, first + at));
                    }
                    UNROLL for (int row = 0; row < TILE_ROWS; row++)
                        UNROLL for (int part = 0; part < VECTORS; part++)
                            partial[SLICE(job)][top + row][COLUMN(job, part)] = sums[row][part];
                }
            }
            WAIT_FOR_GROUP;
            for (int pass = 0; pass < (ROWS * ROW_CELLS + GROUP_SIZE - 1) / GROUP_SIZE; pass++) {
                const int row = (pass * GROUP_SIZE + ITEM) / ROW_CELLS, cell = (pass * GROUP_SIZE + ITEM) % ROW_CELLS;
                const INDEX unit = first_unit + cell * CELL_WIDTH;
                if (row < row_count && unit < HIDDEN) {
                    if (!FETCHES_EARLY) FETCH(given, first_row + row, unit);
                    UNROLL for (int gate = 0; gate < GATES; gate++) {
                        given[gate] = (CELL)0;
                        UNROLL for (int slice = 0; slice < SLICES; slice++)
                            given[gate] += ((GROUP_WIDE CELL *)partial[slice][row])[gate * ROW_CELLS + cell];
                    }
                    CELL next[STATES];
                    update(ARGUMENTS, step % PHASES, given, next);
                    UNROLL for (int state = 0; state < STATES; state++)
                        WRITE_CELL(next[state], STATE(state, step + 1, first_row + row) + unit);
#if STATE_IS_LOCAL
                    ((local SCALAR *)last_state[row])[unit] = next[0];
#endif
                }
            }
#if STATE_IS_LOCAL
            WAIT_FOR_GROUP;
#endif
        } while (RUNS_MANY_STEPS && ++step < end);
    }
}
