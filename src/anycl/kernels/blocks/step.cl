// Multiplies one step of the weights of VECTORS vectors of outputs by ROWS rows of activations.
// The products of a run, which shares its parameters, are summed first, and only then scaled.

#define RUNS (STEP_WEIGHTS / RUN_WEIGHTS)
#define STEP_VECTORS (STEP_WEIGHTS / WIDTH)
#define EACH_ROW UNROLL for (int row = 0; row < ROWS; row++)
#define EACH_PART UNROLL for (int part = 0; part < VECTORS; part++)
#define INTS BY_OUTPUT(int)
// What comes off each code first, since a GPU's dot products take signed bytes.
#define CENTER (USES_WORK_GROUPS && CODE_BITS == 8 ? 128 : 0)

typedef struct {
    WORDS words[LOW_BITS + HIGH_BITS];
    Scaling scalings[RUNS];
} Step;

INLINE void fetch_step(PARAMETERS, Step *to, global const uint *panel, int lane, INDEX step) {
    UNROLL for (int word = 0; word < LOW_BITS + HIGH_BITS; word++) to->words[word] = FETCH_WORD(step, word);
    UNROLL for (int run = 0; run < RUNS; run++)
        to->scalings[run] = fetch_scaling(ARGUMENTS, panel, lane, step * STEP_WEIGHTS + run * RUN_WEIGHTS);
}

// What a product needs of one step of one row, besides its floats.
typedef struct {
#if INT8
    uint quads[STEP_WEIGHTS / 4];
    float scales[RUNS];
    int starts[RUNS];  // of the integer sums, which take off the format's zero point
#endif
    float totals[RUNS];
} Summary;

INLINE void summarize(ROW_SPACE Summary *to, const VECTOR values[STEP_VECTORS]) {
    UNROLL for (int run = 0; run < RUNS; run++) {
#define EACH_VECTOR UNROLL for (int at = run * STEP_VECTORS / RUNS; at < (run + 1) * STEP_VECTORS / RUNS; at++)
        VECTOR totals = 0;
        float total;
#if INT8
        VECTOR peaks = 0;
        float peak;
        EACH_VECTOR {
            const VECTOR size = JOIN(as_, VECTOR)(JOIN(as_, WORDS)(values[at]) & 0x7FFFFFFFu);
            peaks = LARGER(size, peaks);
        }
        FOLD_LANES(LARGER, peak, peaks)
        const float inverse = peak > SMALLEST_PEAK ? 127 / peak : 0;
        EACH_VECTOR {
            // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the lowest bits.
            const VECTOR scaled = values[at] * inverse, raised = scaled + 0x1.8p23f;
            const BY_OUTPUT(uchar) bytes = JOIN(convert_, BY_OUTPUT(uchar))(JOIN(as_, WORDS)(raised));
            STORE_QUADS(bytes, to->quads + at * WIDTH / 4);
            totals += raised - 0x1.8p23f;
        }
        FOLD_LANES(SUM, total, totals)
        // A NaN passes the peak by, but reaches the total.
        to->scales[run] = isnan(total) ? total : peak / 127;
        to->starts[run] = (int)total * (CENTER - ZERO_POINT);
        to->totals[run] = total * to->scales[run];
#else
        EACH_VECTOR totals += values[at];
        FOLD_LANES(SUM, total, totals)
        to->totals[run] = total;
#endif
    }
}

#define QUAD(part, quad) quad_of(steps[part].words[LOW_WORD(quad)], steps[part].words[HIGH_WORD(quad)], quad)
#define RUN_QUADS (RUN_WEIGHTS / 4)
// EACH_RUN and EACH_QUAD write their calls out. Intel's compiler unrolls no loop so long, and leaves its arrays in memory.

#if INT8
// Short sums hold 8 quads of 4 bits, 4 of 5 bits or 2 of 6. A whole byte is taken as two digits of 4 bits.
#define DIGITS (HAS_SHORT_DOTS && CODE_BITS == 8 ? 2 : 1)
#define QUADS_AT_ONCE (CODE_BITS == 6 ? 2 : CODE_BITS == 5 ? 4 : RUN_QUADS)

INLINE void add_quad(INTS whole[ROWS][VECTORS], INTS shorts[ROWS][VECTORS], const Step steps[VECTORS], int quad,
    uint digit, ROW_SPACE const Summary *summaries) {
    INTS codes[VECTORS];
    EACH_PART codes[part] =
        JOIN(as_, INTS)(DIGITS > 1 ? FIELD(QUAD(part, quad), 4, digit) : QUAD(part, quad) ^ CENTER * EACH_BYTE);
    EACH_ROW EACH_PART {
        const INTS activations = as_int(summaries[row].quads[quad]);
#if HAS_SHORT_DOTS
        shorts[row][part] = add_short_dots(codes[part], activations, quad % QUADS_AT_ONCE ? shorts[row][part] : 0);
        if ((quad + 1) % QUADS_AT_ONCE == 0) whole[row][part] += WIDENED_DOTS(shorts[row][part], 1 << 4 * digit);
#else
        whole[row][part] = add_dots(codes[part], activations, whole[row][part]);
#endif
    }
}

INLINE void sum_run(PARAMETERS, VECTOR to[ROWS][VECTORS], const Step steps[VECTORS], int run,
    ROW_SPACE const Summary *summaries, ROW_SPACE const float *values) {
    INTS whole[ROWS][VECTORS], shorts[ROWS][VECTORS];
    EACH_ROW EACH_PART whole[row][part] = summaries[row].starts[run];
#define ADD_QUAD(quad) add_quad(whole, shorts, steps, run * RUN_QUADS + quad, digit, summaries);
    UNROLL for (uint digit = 0; digit < DIGITS; digit++) { EACH_QUAD(ADD_QUAD) }
    EACH_ROW EACH_PART to[row][part] = JOIN(convert_, VECTOR)(whole[row][part]) * summaries[row].scales[run];
}
#else
// A CPU's single row has too few sums to hide the latency of its multiplications, so it has two for each.
#define CHAINS (ROWS == 1 && !USES_WORK_GROUPS ? 2 : 1)
// A code that is all in one field is read where it lies.
#define IS_ONE_FIELD (CODE_BITS == LOW_BITS)

INLINE void add_quad(PARAMETERS, VECTOR chains[CHAINS][ROWS][VECTORS], const Step steps[VECTORS], int quad,
    ROW_SPACE const float *values) {
    EACH_PART {
        const WORDS word = IS_ONE_FIELD ? steps[part].words[LOW_WORD(quad)] : QUAD(part, quad);
        const VECTOR zero_point = ZERO_POINT_OF(steps[part].scalings[quad / RUN_QUADS]);
        UNROLL for (int byte = 0; byte < 4; byte++) {
            const uint place = byte * 8 + IS_ONE_FIELD * (quad * LOW_BITS % 8);
            const VECTOR level = level_of(ARGUMENTS, word, place, CODE_BITS, zero_point);
            EACH_ROW chains[byte % CHAINS][row][part] = MULTIPLY_ADD(
                level, (VECTOR)values[row * VALUE_PITCH + quad * 4 + byte], chains[byte % CHAINS][row][part]);
        }
    }
}

INLINE void sum_run(PARAMETERS, VECTOR to[ROWS][VECTORS], const Step steps[VECTORS], int run,
    ROW_SPACE const Summary *summaries, ROW_SPACE const float *values) {
    VECTOR chains[CHAINS][ROWS][VECTORS];
    EACH_ROW EACH_PART chains[0][row][part] = chains[CHAINS - 1][row][part] = 0;
#define ADD_QUAD(quad) add_quad(ARGUMENTS, chains, steps, run * RUN_QUADS + quad, values);
    EACH_QUAD(ADD_QUAD)
    EACH_ROW EACH_PART
        to[row][part] = CHAINS > 1 ? chains[0][row][part] + chains[CHAINS - 1][row][part] : chains[0][row][part];
}
#endif

INLINE void add_run(PARAMETERS, VECTOR sums[ROWS][VECTORS], const Step steps[VECTORS], int run,
    ROW_SPACE const Summary *summaries, ROW_SPACE const float *values) {
    VECTOR unscaled[ROWS][VECTORS];
    sum_run(ARGUMENTS, unscaled, steps, run, summaries, values);
    EACH_PART {
        // Not a copy, on which Mesa 22's compiler crashes.
        const Scaling *const scaling = &steps[part].scalings[run];
        const VECTOR scale = SCALE_OF(*scaling);
        // What each unit of the activations' total adds.
        VECTOR offset = INT8 && HAS_ZERO_POINTS ? -scale * ZERO_POINT_OF(*scaling) : (VECTOR)0;
#if OFFSET_SIGN
        offset = INT8 && HAS_ZERO_POINTS ? offset + OFFSET_OF(*scaling) : OFFSET_OF(*scaling);
#endif
        EACH_ROW {
            sums[row][part] = MULTIPLY_ADD(unscaled[row][part], scale, sums[row][part]);
            if (OFFSET_SIGN | (INT8 & HAS_ZERO_POINTS))
                sums[row][part] = MULTIPLY_ADD(offset, (VECTOR)summaries[row].totals[run], sums[row][part]);
        }
    }
}

INLINE void add_step(PARAMETERS, VECTOR sums[ROWS][VECTORS], const Step steps[VECTORS],
    ROW_SPACE const Summary *summaries, ROW_SPACE const float *values) {
#define ADD_RUN(run) add_run(ARGUMENTS, sums, steps, run, summaries, values);
    EACH_RUN(ADD_RUN)
}

// The activations at `at` of one row, with zeros past the depth. Rows past the last repeat it.
// A norm, which only a single row has, is left to vector.cl.
INLINE VECTOR activations_at(PARAMETERS, INDEX row, INDEX at, VECTOR *squares) {
    // With no branch round them, an item's loads are all on their way together.
    const INDEX inside = min(at, (depth - 1) & -WIDTH);
#if NORMALIZES
    VECTOR more_squares = *squares;
    const VECTOR values = vector_at(ARGUMENTS, inside, &more_squares);
    *squares = at < depth ? more_squares : *squares;
#else
    const int count = DEPTH_RAGGED ? min((INDEX)WIDTH, depth - inside) : WIDTH;
    VECTOR values = source(ARGUMENTS, min(row, rows - 1), inside, count);
    if (DEPTH_RAGGED) values = LANE_NUMBERS < (MASK)(uint)count ? values : (VECTOR)0;
#endif
    return at < depth ? values : (VECTOR)0;
}
