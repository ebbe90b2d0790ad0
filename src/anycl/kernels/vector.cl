// The vector of a product with one row. An RMS norm is linear but for one factor, so a kernel multiplies by the
// vector as it is, sums its squares on the way, and scales its results by NORM_FACTOR.

// Needs VECTOR and WIDTH. `squares` gains the squares of the lanes before their weights.
INLINE VECTOR vector_at(PARAMETERS, const INDEX at, VECTOR *squares) {
    const VECTOR value = unweighted_at(ARGUMENTS, at, WIDTH);
#if NORMALIZES
    *squares = MULTIPLY_ADD(value, value, *squares);
    return value * norm_weights_at(ARGUMENTS, at, WIDTH);
#else
    return value;
#endif
}

#if NORMALIZES
#define NORM_FACTOR(squares) (1 / sqrt((squares) / VECTOR_LENGTH + epsilon))
#else
#define NORM_FACTOR(squares) 1.0f
#endif
