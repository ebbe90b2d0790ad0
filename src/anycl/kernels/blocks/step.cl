// Multiplies one step of the weights of VECTORS vectors of outputs by ROWS rows of activations.
// The products of a run, which shares its parameters, are summed first, and only then scaled.

#define RUNS (STEP_WEIGHTS / RUN_WEIGHTS)
#define STEP_VECTORS (STEP_WEIGHTS / WIDTH)
#define EACH_ROW UNROLL for (int row = 0; row < ROWS; row++)
#define EACH_PART UNROLL for (int part = 0; part < VECTORS; part++)
#define INTS LANES_OF(int)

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

INLINE void summarize(SUMMARY_SPACE Summary *to, const VECTOR values[STEP_VECTORS]) {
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
            const LANES_OF(uchar) bytes = JOIN(convert_, LANES_OF(uchar))(JOIN(as_, WORDS)(raised));
            STORE_QUADS(bytes, to->quads + at * WIDTH / 4);
            totals += raised - 0x1.8p23f;
        }
        FOLD_LANES(SUM, total, totals)
        // A NaN passes the peak by, but reaches the total.
        to->scales[run] = peak / 127 + total * 0;
        to->starts[run] = (int)total * -ZERO_POINT;
        to->totals[run] = total * to->scales[run];
#else
        EACH_VECTOR totals += values[at];
        FOLD_LANES(SUM, total, totals)
        to->totals[run] = total;
#endif
    }
}

// A single row has too few sums to hide the latency of its multiplications, so it has several for each.
#define CHAINS (ROWS * VECTORS == 1 && !USES_WORK_GROUPS ? (INT8 ? 2 : 4) : 1)
#define EACH_CHAIN UNROLL for (int chain = 0; chain < CHAINS; chain++)

INLINE void add_step(PARAMETERS, VECTOR sums[ROWS][VECTORS], const Step steps[VECTORS],
    SUMMARY_SPACE const Summary *summaries, VALUE_SPACE const float *values) {
    UNROLL for (int run = 0; run < RUNS; run++) {
#if INT8
        INTS partial[ROWS][VECTORS][CHAINS];
        EACH_ROW EACH_PART EACH_CHAIN partial[row][part][chain] = chain ? 0 : summaries[row].starts[run];
#else
        VECTOR partial[ROWS][VECTORS][CHAINS];
        EACH_ROW EACH_PART EACH_CHAIN partial[row][part][chain] = 0;
#endif
        UNROLL for (int quad = run * RUN_WEIGHTS / 4; quad < (run + 1) * RUN_WEIGHTS / 4; quad++) EACH_PART {
            const WORDS codes = quad_of(steps[part].words[LOW_WORD(quad)], steps[part].words[HIGH_WORD(quad)], quad);
#if INT8
            EACH_ROW partial[row][part][quad % CHAINS] =
                ADD_DOTS(codes, summaries[row].quads[quad], partial[row][part][quad % CHAINS]);
#else
            UNROLL for (int byte = 0; byte < 4; byte++) {
                const VECTOR level = level_of(ARGUMENTS, codes, byte, ZERO_POINT_OF(steps[part].scalings[run]));
                EACH_ROW partial[row][part][byte % CHAINS] = MULTIPLY_ADD(
                    level, (VECTOR)values[row * VALUE_PITCH + quad * 4 + byte], partial[row][part][byte % CHAINS]);
            }
#endif
        }
        EACH_PART {
            const Scaling scaling = steps[part].scalings[run];
            const VECTOR scale = SCALE_OF(scaling);
            // What each unit of the activations' total adds.
            VECTOR offset = INT8 && HAS_ZERO_POINTS ? -scale * ZERO_POINT_OF(scaling) : (VECTOR)0;
#if OFFSET_SIGN
            offset = INT8 && HAS_ZERO_POINTS ? offset + OFFSET_OF(scaling) : OFFSET_OF(scaling);
#endif
            EACH_ROW {
                EACH_CHAIN if (chain) partial[row][part][0] += partial[row][part][chain];
#if INT8
                const VECTOR sum = JOIN(convert_, VECTOR)(partial[row][part][0]) * summaries[row].scales[run];
#else
                const VECTOR sum = partial[row][part][0];
#endif
                sums[row][part] = MULTIPLY_ADD(sum, scale, sums[row][part]);
                if (OFFSET_SIGN || (INT8 && HAS_ZERO_POINTS))
                    sums[row][part] = MULTIPLY_ADD(offset, (VECTOR)summaries[row].totals[run], sums[row][part]);
            }
        }
    }
}

// The activations at `at` of one row, with zeros past the depth. Rows past the last repeat it.
INLINE VECTOR activations_at(PARAMETERS, INDEX row, INDEX at) {
    if (at >= depth) return 0;
    const int count = DEPTH_RAGGED ? min((INDEX)WIDTH, depth - at) : WIDTH;
    const VECTOR values = source(ARGUMENTS, min(row, rows - 1), at, count);
    return DEPTH_RAGGED ? (LANE_NUMBERS < (MASK)(uint)count ? values : (VECTOR)0) : values;
}
