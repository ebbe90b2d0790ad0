// Many keys are split into parts. Each leaves a line of its sums, its peak and its total, which a second launch joins.
// With one part that launch has no groups, so one plan serves a context of any length.

#define VALUES JOIN(float, VALUE_WIDTH)
#define LINE(batch, part) (lines + lines_offset + ((batch) * parts + (part)) * (VALUE_DEPTH + 4))

#if !JOINS
INLINE void finish_part(PARAMETERS, VALUES sum, float peak, float total, INDEX batch, INDEX part, int column) {
    if (parts == 1) {
        store(ARGUMENTS, NORMALIZED(VALUES, sum, total), batch, 0, column, VALUE_WIDTH);
    } else {
        JOIN(vstore, VALUE_WIDTH)(sum, 0, LINE(batch, part) + column);
        if (column == 0) vstore2((float2)(peak, total), 0, LINE(batch, part) + VALUE_DEPTH);
    }
}
#endif
