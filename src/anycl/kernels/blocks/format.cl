// Reads block-quantised weights, in the layout of graph/block_formats.py, for LANES neighbouring outputs.
// Loads and arithmetic are apart, so that a kernel can do other work while its loads are on their way.

#define PANEL_OUTPUTS 16
#define STEP_WEIGHTS 32
#define PANEL_OF(words, output) ((words) + (output) / PANEL_OUTPUTS * panel_words)
// The lanes of value number `index` in one of a panel's streams.
#define STREAM_START(type, name) ((global const type *)(panel + name##_start) + lane)
#define STREAM(type, name, index) LOAD_LANES(type, STREAM_START(type, name) + (index) * PANEL_OUTPUTS)

// The parameters of one group, as they are stored. Those that the format lacks cost nothing.
typedef struct {
    BY_OUTPUT(SCALE_STORED) scale, offset;
    BY_OUTPUT(ZERO_POINT_STORED) zero_point;
    BY_OUTPUT(char) multiplier, offset_multiplier;
    // Fills each lane's last word, since Mesa 22 copies an array of padded structures wrongly.
    BY_OUTPUT(char) filler[4 - (sizeof(ZERO_POINT_STORED) + 2) % 4];
} Scaling;

INLINE Scaling fetch_scaling(PARAMETERS, global const uint *panel, int lane, uint at) {
    Scaling scaling;
    scaling.scale = STREAM(SCALE_STORED, scales, at / BLOCK_WEIGHTS);
#if OFFSET_SIGN
    scaling.offset = STREAM(SCALE_STORED, offsets, at / BLOCK_WEIGHTS);
#endif
#if GROUP_WEIGHTS < BLOCK_WEIGHTS
    scaling.multiplier = STREAM(char, multipliers, at / GROUP_WEIGHTS);
#endif
#if OFFSET_SIGN && GROUP_WEIGHTS < BLOCK_WEIGHTS
    scaling.offset_multiplier = STREAM(char, offset_multipliers, at / GROUP_WEIGHTS);
#endif
#if HAS_ZERO_POINTS
    scaling.zero_point = STREAM(ZERO_POINT_STORED, zero_points, at / GROUP_WEIGHTS);
#endif
    return scaling;
}

#define FLOATS BY_OUTPUT(float)
#define WORDS BY_OUTPUT(uint)
#if GROUP_WEIGHTS < BLOCK_WEIGHTS
#define MULTIPLIED(stored, by) (DECODE_SCALE(stored) * JOIN(convert_, FLOATS)(by))
#else
#define MULTIPLIED(stored, by) DECODE_SCALE(stored)
#endif
#define SCALE_OF(scaling) MULTIPLIED((scaling).scale, (scaling).multiplier)
#define OFFSET_OF(scaling) (MULTIPLIED((scaling).offset, (scaling).offset_multiplier) * (float)OFFSET_SIGN)
#if HAS_ZERO_POINTS
#define ZERO_POINT_OF(scaling) DECODE_ZERO_POINT((scaling).zero_point)
#else
#define ZERO_POINT_OF(scaling) ((FLOATS)ZERO_POINT)
#endif

// Which of a step's words hold its quad number `quad`.
#define LOW_WORD(quad) ((quad) * LOW_BITS / 8)
#define HIGH_WORD(quad) (HIGH_BITS ? LOW_BITS + (quad) * HIGH_BITS / 8 : LOW_WORD(quad))
#define FETCH_WORD(step, word) \
    LOAD_LANES(uint, STREAM_START(uint, codes) + (step) * (LOW_BITS + HIGH_BITS) * PANEL_OUTPUTS + (word) * PANEL_OUTPUTS)
#define EACH_BYTE 0x01010101u
#define FIELD(word, bits, quad) ((word) >> (uint)((quad) * (bits) % 8) & ((1u << (bits)) - 1) * EACH_BYTE)

// Four neighbouring codes, in the bytes of each lane.
INLINE WORDS quad_of(WORDS low, WORDS high, uint quad) {
    const WORDS codes = FIELD(low, LOW_BITS, quad) | FIELD(high, HIGH_BITS, quad) << LOW_BITS;
#if defined(CODE_BOOK) && defined(LOOKED_UP)
    return LOOKED_UP((uint4)(CODE_BOOK_WORDS), codes);
#elif defined(CODE_BOOK)
    // Each bit of a code halves the entries that are left, in all four bytes at once.
#define CHOOSE(bit, clear, set) ((clear) ^ (((clear) ^ (set)) & BYTES_WITH(codes >> bit & EACH_BYTE)))
#define BYTES_WITH(flags) (((flags) << 8) - (flags))
    return CODE_BOOK;
#else
    return codes;
#endif
}

// The code at bit `place`, less its zero point. In the mantissa of a power of two, a code is a float without a
// conversion, which many GPUs do slowly. With `exponent_bits` all set beforehand, one mask picks both code and power.
// They are an argument so that the compiler cannot undo this.
INLINE FLOATS level_of(PARAMETERS, WORDS word, uint place, uint bits, FLOATS zero_point) {
    const uint shift = place % 16, power = 150 - shift << 23;
    const WORDS raised = (word >> place - shift | exponent_bits) & ((1u << bits) - 1 << shift | power);
    return WHOLE_ZERO_POINTS ? JOIN(as_, FLOATS)(raised) - (as_float(power) + zero_point) :
        JOIN(as_, FLOATS)(raised) - as_float(power) - zero_point;
}

INLINE FLOATS weight_of(PARAMETERS, WORDS quad, int byte, Scaling scaling) {
    const FLOATS scaled = level_of(ARGUMENTS, quad, 8 * byte, 8, ZERO_POINT_OF(scaling)) * SCALE_OF(scaling);
#if OFFSET_SIGN
    return scaled + OFFSET_OF(scaling);
#else
    return scaled;
#endif
}

// Eight neighbouring weights are two quads, which share their words unless they have 8 bits.
typedef struct {
    WORDS first, second, high;
    Scaling scaling;
    uint quad;
} Octet;

// `at` is a multiple of 4. Only at a multiple of 8 is the second quad valid.
INLINE Octet fetch_octet(PARAMETERS, global const uint *panel, int lane, uint at) {
    const uint step = at / STEP_WEIGHTS, quad = at % STEP_WEIGHTS / 4;
    Octet octet;
    octet.first = FETCH_WORD(step, LOW_WORD(quad));
    octet.second = LOW_BITS == 8 ? FETCH_WORD(step, quad | 1) : octet.first;
    octet.high = FETCH_WORD(step, HIGH_WORD(quad));
    octet.scaling = fetch_scaling(ARGUMENTS, panel, lane, at);
    octet.quad = quad;
    return octet;
}

#define OCTET_WEIGHT(octet, number) weight_of(ARGUMENTS, \
    quad_of((number) < 4 ? (octet).first : (octet).second, (octet).high, (octet).quad + (number) / 4), \
    (number) % 4, (octet).scaling)
#define FOUR_WEIGHTS(octet, first) (float4)(OCTET_WEIGHT(octet, first), OCTET_WEIGHT(octet, first + 1), \
    OCTET_WEIGHT(octet, first + 2), OCTET_WEIGHT(octet, first + 3))
