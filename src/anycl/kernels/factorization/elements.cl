// Real or complex elements of a stack of matrices, and the team of items that works on one `matrix` of it.

#define PLACE(m, row, column) (m + m##_offset + (matrix * m##_batch + (row) * m##_row + (column) * m##_column))

#if IS_COMPLEX
#define ELEMENT JOIN(SCALAR, 2)
#define GET(m, row, column) (ELEMENT)(PLACE(m, row, column)[0], PLACE(m, row, column)[m##_part])
#define PUT(m, row, column, value) \
    do { const ELEMENT put = (value); PLACE(m, row, column)[0] = put.x, PLACE(m, row, column)[m##_part] = put.y; } while (0)
#define REAL(z) (z).x
#define FROM_REAL(value) (ELEMENT)((SCALAR)(value), (SCALAR)0)
#define CONJUGATE(z) ((z) * (ELEMENT)((SCALAR)1, (SCALAR)-1))
INLINE SCALAR size_of(const ELEMENT z) { return fabs(z.x) + fabs(z.y); }
INLINE SCALAR squared(const ELEMENT z) { return z.x * z.x + z.y * z.y; }
INLINE ELEMENT times(const ELEMENT a, const ELEMENT b) { return a.x * b + a.y * (ELEMENT)(-b.y, b.x); }
INLINE ELEMENT quotient(const ELEMENT a, const ELEMENT b) {
    const ELEMENT scaled = b / size_of(b);
    return a.x == b.x && a.y == b.y ? FROM_REAL(1) : times(a / size_of(b), CONJUGATE(scaled)) / squared(scaled);
}
#else
#define ELEMENT SCALAR
#define GET(m, row, column) *PLACE(m, row, column)
#define PUT(m, row, column, value) *PLACE(m, row, column) = (value)
#define REAL(z) (z)
#define FROM_REAL(value) (SCALAR)(value)
#define CONJUGATE(z) (z)
INLINE SCALAR size_of(const ELEMENT z) { return fabs(z); }
INLINE SCALAR squared(const ELEMENT z) { return z * z; }
INLINE ELEMENT times(const ELEMENT a, const ELEMENT b) { return a * b; }
// Equal rows cancel only if a / a is 1, which a GPU's division does not promise.
INLINE ELEMENT quotient(const ELEMENT a, const ELEMENT b) {
    if (!USES_WORK_GROUPS) return a / b;
    const SCALAR reciprocal = 1 / b, estimate = a * reciprocal;
    return fma(fma(-estimate, b, a), reciprocal, estimate);
}
#endif
#define ZERO FROM_REAL(0)

// WIDTH neighbours in a column. Only a CPU's real, column-major matrices have a WIDTH above 1.
#define GET_LANES(m, row, column) JOIN(vload, WIDTH)(0, PLACE(m, row, column))
#define PUT_LANES(m, row, column, value) JOIN(vstore, WIDTH)(value, 0, PLACE(m, row, column))

// A team is a whole group, or one item.
#if TEAM > 1
#define EACH_MATRIX EACH_TASK(matrix)
#define MEMBER ITEM
#define SHARED local
#define SYNCHRONIZE barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#else
#define EACH_MATRIX EACH_TASK(task) for (INDEX matrix = task * GROUP_SIZE + ITEM; matrix < matrices; matrix = matrices)
#define MEMBER 0
#define SHARED
#define SYNCHRONIZE
#endif
#define EACH_SHARE(index, first, end) for (int index = (first) + MEMBER; index < (end); index += TEAM)
