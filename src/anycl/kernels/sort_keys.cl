// Unsigned integers that rise as the values do. The zeros are equal, and every NaN is last.
INLINE KEY key_of(const SCALAR value) {
#if IS_FLOAT
    const KEY sign = (KEY)1 << (8 * sizeof(KEY) - 1), bits = JOIN(as_, KEY)(value), magnitude = bits & ~sign;
    return magnitude > JOIN(as_, KEY)((SCALAR)INFINITY) ? ~(KEY)0 : bits & sign ?
        sign - magnitude : sign + magnitude;
#else
    return (KEY)value - (KEY)(LOWEST);
#endif
}
