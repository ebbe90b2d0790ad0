// Forms for floats on a CPU that has doubles, which replace those of functions.cl and are written as they are.
// A CPU driver computes these one lane at a time, some 30 times slower than NumPy. Its exp, log and sqrt of
// doubles are vector code, and have digits to spare for the textbook formulas.

INLINE $T log2_$T($T x) {
    return convert_$T(log(convert_double$N(x)) * M_LOG2E);
}

INLINE $T log10_$T($T x) {
    return convert_$T(log(convert_double$N(x)) * M_LOG10E);
}

INLINE $T log1p_$T($T x) {
    return fabs(x) < 0x1p-26f ? x : convert_$T(log(convert_double$N(x) + 1));
}

INLINE $T expm1_$T($T x) {
    return fabs(x) < 0x1p-26f ? x : convert_$T(exp(convert_double$N(x)) - 1);
}

INLINE $T sinh_$T($T x) {
    const double$N rising = exp(convert_double$N(fabs(x)));
    return fabs(x) < 0x1p-13f ? x : copysign(convert_$T((rising - 1 / rising) / 2), x);
}

INLINE $T cosh_$T($T x) {
    const double$N rising = exp(convert_double$N(fabs(x)));
    return convert_$T((rising + 1 / rising) / 2);
}

INLINE $T asinh_$T($T x) {
    const double$N size = convert_double$N(fabs(x));
    return fabs(x) < 0x1p-13f ? x : copysign(convert_$T(log(size + sqrt(size * size + 1))), x);
}

INLINE $T acosh_$T($T x) {
    const double$N wide = convert_double$N(x);
    return x < 1 ? ($T)NAN : convert_$T(log(wide + sqrt(wide * wide - 1)));
}

INLINE $T atanh_$T($T x) {
    const double$N wide = convert_double$N(x);
    return fabs(x) < 0x1p-13f ? x : convert_$T(log((1 + wide) / (1 - wide)) / 2);
}

INLINE $T hypot_$T($T x, $T y) {
    const double$N first = convert_double$N(x), second = convert_double$N(y);
    const $T length = convert_$T(sqrt(first * first + second * second));
    return (fabs(x) == INFINITY) | (fabs(y) == INFINITY) ? ($T)INFINITY : length;
}

INLINE $T pow_$T($T x, $T y) {
    const $T size = convert_$T(exp(convert_double$N(y) * log(convert_double$N(fabs(x)))));
    const $INT is_whole = rint(y) == y, is_odd = is_whole & (rint(y * 0.5f) != y * 0.5f);
    const $INT has_no_root = (x < 0) & (x != -INFINITY) & (rint(y) != y);
    const $T whole = is_odd ? copysign(fabs(x) == 1 ? ($T)1 : size, x) : fabs(x) == 1 ? ($T)1 : size;
    return y == 0 ? ($T)1 : has_no_root ? ($T)NAN : whole;
}

INLINE $T tan_$T($T x) {
    return sin_$T(x) / cos_$T(x);
}

INLINE $T atan2_$T($T y, $T x) {
    const $INT is_steep = fabs(y) > fabs(x);
    const $T larger = is_steep ? fabs(y) : fabs(x), smaller = is_steep ? fabs(x) : fabs(y);
    const $T slope = (smaller == 0) & (larger == 0) ? ($T)0 : smaller == larger ? ($T)1 : smaller / larger;
    // Turning by an eighth of a circle brings the slope below tan(pi / 8), where Taylor's series is short.
    const $INT turns = slope > 0.41421356f;
    const $T t = turns ? (slope - 1) / (slope + 1) : slope, u = fabs(t) < 0x1p-13f ? ($T)0 : t, v = u * u;
    const $T tail = -1 / 3.0f + v * (1 / 5.0f + v * (-1 / 7.0f + v * (1 / 9.0f + v * (-1 / 11.0f + v * (1 / 13.0f
        + v * (-1 / 15.0f + v * (1 / 17.0f)))))));
    const $T flat = t + t * v * tail + (turns ? ($T)M_PI_4_F : ($T)0), angle = is_steep ? M_PI_2_F - flat : flat;
    return copysign(as_$INT(x) < 0 ? M_PI_F - angle : angle, y);
}

INLINE $T atan_$T($T x) {
    return atan2_$T(x, ($T)1);
}

INLINE $T asin_$T($T x) {
    return atan2_$T(x, sqrt((1 - x) * (1 + x)));
}

INLINE $T acos_$T($T x) {
    return atan2_$T(sqrt((1 - x) * (1 + x)), x);
}
