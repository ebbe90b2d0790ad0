// Functions that generated expressions call. Each paragraph is added to a kernel that names it, for one type:
// $T is that type, of $W lanes of $E. $INT, $UINT and $USHORT have as many lanes, and $N is $W, or nothing for 1.
// A paragraph that serves several functions lists their names, and calls each $NAME.

INLINE $T read_lanes_$T(global const $E *from, long step, int count) {
#if $USES_WORK_GROUPS
    // A GPU may keep an array in memory, so each lane is named.
    $T lanes = 0;
#define LANE(name, lane) if (lane < count) lanes.name = from[lane * step];
    $EACH_LANE
#undef LANE
    return lanes;
#else
    // Lane by lane, a layer with 24 channels would take over twice as long. The builtins know no address spaces.
#if $IS_FLOAT && $W == 16 && defined(__AVX512F__)
    if (step == 1) return __builtin_ia32_loadups512_mask((void *)(size_t)from, ($T)0, (1 << max(count, 0)) - 1);
#elif $IS_FLOAT && $W == 8 && defined(__AVX__)
    if (step == 1) return __builtin_ia32_maskloadps256((void *)(size_t)from, (int8)(0, 1, 2, 3, 4, 5, 6, 7) < count);
#endif
    $E lanes[$W];
    for (int lane = 0; lane < $W; lane++) lanes[lane] = lane < count ? from[lane * step] : 0;
    return vload$N(0, lanes);
#endif
}

INLINE void write_lanes_$T($T value, global $E *to, long step, int count) {
#if $USES_WORK_GROUPS
#define LANE(name, lane) if (lane < count) to[lane * step] = value.name;
    $EACH_LANE
#undef LANE
#else
#if $IS_FLOAT && $W == 16 && defined(__AVX512F__)
    if (step == 1) return __builtin_ia32_storeups512_mask((void *)(size_t)to, value, (1 << max(count, 0)) - 1);
#elif $IS_FLOAT && $W == 8 && defined(__AVX__)
    if (step == 1)
        return __builtin_ia32_maskstoreps256((void *)(size_t)to, (int8)(0, 1, 2, 3, 4, 5, 6, 7) < count, value);
#endif
    $E lanes[$W];
    vstore$N(value, 0, lanes);
    for (int lane = 0; lane < $W; lane++)
        if (lane < count) to[lane * step] = lanes[lane];
#endif
}

INLINE $T read_unaligned_$T(global const $E *from) {
    // PoCL's vload and vstore move narrow lanes one by one, and its vstore16 is three stores.
    typedef $T __attribute__((aligned(1))) Unaligned;
    return *(global const Unaligned *)from;
}

INLINE void write_unaligned_$T($T value, global $E *to) {
    typedef $T __attribute__((aligned(1))) Unaligned;
    *(global Unaligned *)to = value;
}

INLINE $T from_half_$T($USHORT bits) {
    return vload_half$N(0, (const half *)&bits);
}

INLINE $USHORT to_half_$T($T value) {
    $USHORT bits;
    vstore_half$N(value, 0, (half *)&bits);
    return bits;
}

INLINE $T from_bfloat_$T($USHORT bits) {
    return as_$T(convert_$UINT(bits) << 16);
}

INLINE $USHORT to_bfloat_$T($T value) {
    const $UINT bits = as_$UINT(value), nearest_even = bits + 0x7FFFu + (bits >> 16 & 1u);
    return convert_$USHORT((value != value ? bits | 0x400000u : nearest_even) >> 16);
}

INLINE $T round_within_$T($T x, $T lowest, $T highest) {
#if $IS_DOUBLE || $USES_WORK_GROUPS
    return rint(fmin(fmax(x, lowest), highest));
#else
    x = x > lowest ? x : lowest;
    x = x < highest ? x : highest;
    // A sum this large has no digits after the point.
    return (x + 12582912.0f) - 12582912.0f;
#endif
}

INLINE $T exp_$T($T x) {
#if $IS_DOUBLE || $USES_WORK_GROUPS
    return exp(x);
#else
    // CPU drivers' own exp is a library call, and often not vectorised.
    // Lanes that underflow are set aside, since denormal arithmetic is slow.
    const $INT vanishes = x < -104.0f;
    x = vanishes ? ($T)0 : x > 89.0f ? ($T)89.0f : x;
    const $T shifted = x * 1.44269504f + 12582912.0f, whole = shifted - 12582912.0f;
    const $T r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    const $T tail = (((0.0013933753f * r + 0.008363249f) * r + 0.041666463f) * r + 0.16666576f) * r + 0.5f;
    // Two factors, because the whole power of two need not be a float.
    const $INT power = as_$INT(shifted) - 0x4B400000, first = power >> 1;
    const $T result = (tail * r * r + r + 1.0f) * as_$T((first + 127) << 23) * as_$T((power - first + 127) << 23);
    return vanishes ? ($T)0 : result;
#endif
}

INLINE $T erf_$T($T x) {
#if $IS_DOUBLE
    return erf(x);
#else
    const $T u = x * x, t = fabs(x) > 4.0f ? ($T)4.0f : fabs(x);
    const $T near_zero = ((((((7.8824974e-05f * u - 0.0008018855f) * u + 0.005189312f) * u - 0.026854329f) * u
        + 0.11283597f) * u - 0.37612626f) * u + 0.12837917f) * x + x;
    const $T log_tail = ((((((-1.7622933e-05f * t + 0.0003882919f) * t - 0.0039169355f) * t + 0.024367915f) * t
        - 0.10698823f) * t - 0.63464034f) * t - 1.1288152f) * t + 1.6542826e-05f;
    const $T far_out = 1.0f - exp_$T(log_tail);
    return t < 1.0f ? near_zero : x < 0 ? -far_out : far_out;
#endif
}

INLINE $T tanh_$T($T x) {
#if $IS_DOUBLE
    return tanh(x);
#else
    // The limit also keeps some drivers from answering NaN for large arguments.
    const $T u = x * x, t = fabs(x) > 10.0f ? ($T)10.0f : fabs(x);
    const $T near_zero = x * (1.0f + u * ((((-0.006108379f * u + 0.021005983f) * u - 0.053852987f) * u
        + 0.13332786f) * u - 0.33333328f));
    const $T far_out = 1.0f - 2.0f / (exp_$T(2.0f * t) + 1.0f);
    return t < 0.625f ? near_zero : x < 0 ? -far_out : far_out;
#endif
}

INLINE $T one_plus_erf_$T($T x) {
    const $T t = fabs(x);
    // The binary logarithm of erfc(t). It goes on falling past the range of its fit.
    const $T power = (((((((-1.3037034e-05f * t + 0.00017427959f) * t - 0.0006119996f) * t - 0.0021758298f) * t
        + 0.02942443f) * t - 0.14897904f) * t - 0.9183213f) * t - 1.6279144f) * t;
#if $USES_WORK_GROUPS
    const $T tail = exp2(power);
#else
    const $T tail = exp_$T(power * M_LN2_F);
#endif
    return x < 0 ? tail : 2.0f - tail;
}

INLINE $T one_plus_tanh_$T($T x) {
    return 2.0f / (1.0f + exp_$T(-2.0f * x));
}

INLINE $T ${NAME}_$T($T x) {  // tan asin acos atan sinh cosh asinh acosh atanh expm1 log1p log2 log10
#if $W > 1 && !$USES_WORK_GROUPS
    // PoCL takes minutes to build the vector forms of these.
    $E lanes[$W];
    vstore$N(x, 0, lanes);
    _Pragma("unroll 1") for (int lane = 0; lane < $W; lane++) lanes[lane] = $NAME(lanes[lane]);
    return vload$N(0, lanes);
#else
    return $NAME(x);
#endif
}

INLINE $T ${NAME}_$T($T x) {  // sin cos
#if $W > 1 && !$USES_WORK_GROUPS
    // One large or infinite lane makes PoCL's vector code get the small lanes beside it wrong.
    if ($IS_DOUBLE || !all(fabs(x) < 30000)) {
        $E lanes[$W];
        vstore$N(x, 0, lanes);
        _Pragma("unroll 1") for (int lane = 0; lane < $W; lane++) lanes[lane] = $NAME(lanes[lane]);
        return vload$N(0, lanes);
    }
#endif
    return $NAME(x);
}

INLINE $T ${NAME}_$T($T x, $T y) {  // fmod pow atan2 hypot nextafter
#if $W > 1 && !$USES_WORK_GROUPS
    // PoCL's vector fmod and pow get some arguments wrong, and the others are slow to build.
    $E left[$W], right[$W];
    vstore$N(x, 0, left);
    vstore$N(y, 0, right);
    _Pragma("unroll 1") for (int lane = 0; lane < $W; lane++) left[lane] = $NAME(left[lane], right[lane]);
    return vload$N(0, left);
#else
    return $NAME(x, y);
#endif
}

INLINE $T quotient_$T($T x, $T y) {
#if defined(DIVIDES_BY_RECIPROCAL) && !$IS_DOUBLE
    return x * (1 / y);
#else
    return x / y;
#endif
}

INLINE $T exact_quotient_$T($T x, $T y) {
#if defined(DIVIDES_EXACTLY) || $IS_DOUBLE
    return x / y;
#else
    // Scaling both keeps the reciprocal and the remainders clear of overflow and of denormals.
    const $T scale = fabs(y) > 0x1p64f ? ($T)0x1p-64f : fabs(y) < 0x1p-64f ? ($T)0x1p64f : ($T)1;
    const $T dividend = x * scale, divisor = y * scale, rough = quotient_$T(($T)1, divisor);
    // Newton's method, in which fma gives each remainder without rounding.
    const $T reciprocal = fma(fma(-divisor, rough, ($T)1), rough, rough), first = dividend * reciprocal;
    const $T second = fma(fma(-divisor, first, dividend), reciprocal, first);
    const $T third = fma(fma(-divisor, second, dividend), reciprocal, second);
    // Those steps lose the sign of a zero, and turn infinities into NaN.
    return (third != 0) & (fabs(third) < INFINITY) ? third : dividend * rough;
#endif
}

INLINE $T floor_modulus_$T($T x, $T y) {
    const $T rest = fmod_$T(x, y);
    return rest == 0 ? copysign(($T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

INLINE $T floor_quotient_$T($T x, $T y) {
    // From the exact remainder, since the rounded x / y can fall on the wrong side of a whole number.
    const $T rest = fmod_$T(x, y), toward_zero = rint(exact_quotient_$T(x - rest, y));
    const $T quotient = (rest != 0) & ((rest < 0) != (y < 0)) ? toward_zero - 1 : toward_zero;
    return y == 0 ? x / y : quotient == 0 ? copysign(($T)0, x / y) : quotient;
}

INLINE $T truncate_divide_$T($T x, $T y) {
    // Dividing by 0, or the lowest value by -1, would trap on a CPU.
    return y == 0 ? 0 : y < 0 && y == ($T)-1 ? ($T)-(ulong)x : x / y;
}

INLINE $T truncate_remainder_$T($T x, $T y) {
    return y == 0 || (y < 0 && y == ($T)-1) ? 0 : x % y;
}

INLINE $T floor_divide_$T($T x, $T y) {
    return truncate_divide_$T(x, y) - (truncate_remainder_$T(x, y) != 0 && (x < 0) != (y < 0));
}

INLINE $T floor_remainder_$T($T x, $T y) {
    const $T rest = truncate_remainder_$T(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

INLINE $T whole_power_$T($T base, $T exponent) {
    if (exponent < 0) return base == 1 || (base == ($T)-1 && !(exponent & 1)) ? 1 : base == ($T)-1 ? base : 0;
    ulong result = 1;
    for (ulong factor = base; exponent; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return result;
}

INLINE $T checked_index_$T($T index, $T extent, global int *fault) {
    if (index < 0) index += extent;
    if (index >= 0 && index < extent) return index;
    *fault = 1;
    return 0;
}
