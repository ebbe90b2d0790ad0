// What a device must get right before it is used, and the features that it may turn out to lack.
// $N is the number of lanes that real kernels compute at once. `numbers` ends with 1 to 16.
// The host fills `out` with zeros and launches two groups of GROUP items, the second at a global offset.
// Each check that passes stores 1 in its own slot. Operands come from memory, so nothing is folded.

// A sub-group must be a power of two of neighbouring items. Any item that finds otherwise spoils the slot.
#define TRY_SHUFFLE(shuffle, slot) { \
    const int size = min((int)get_max_sub_group_size(), GROUP); \
    bool right = size > 1 && !(size & (size - 1)); \
    for (int distance = size / 2; distance; distance /= 2) \
        right &= shuffle(item + three, (uint)distance) == (item ^ distance) + three; \
    if (!right) atomic_or(out + slot, 2); \
    else if (item == 0) atomic_or(out + slot, 1); }

// Built-in functions on whole vectors, as real kernels call them: a float may widen to 64 bits in each lane.
INLINE int vectors_are_right(global const float *ramp) {
    const float$N x = vload$N(0, ramp);
    ushort$N bits;
    vstore_half$N(x * 2, 0, (half *)&bits);
    float$N sum = vload_half$N(0, (const half *)&bits) + convert_float$N(abs(convert_long$N(-x)));
#if HAS_FP64
    sum = convert_float$N(fabs(convert_double$N(-sum)));
#endif
    return all(sum == x * 3);
}

kernel void check(global int *out, global const float *numbers, global half *halves, const long big) {
    const int item = get_local_id(0);
    const float three = numbers[0], seven = numbers[1];
#ifdef TRY_BARRIERS
    local int exchanged[GROUP];
    exchanged[item] = item + (int)three;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) out[SLOT_BARRIERS] = exchanged[GROUP - 1] == GROUP + 2;
#endif
#ifdef TRY_CL_INTEL_SUBGROUPS
    TRY_SHUFFLE(intel_sub_group_shuffle_xor, SLOT_CL_INTEL_SUBGROUPS)
#endif
#ifdef TRY_CL_KHR_SUBGROUP_SHUFFLE
    TRY_SHUFFLE(sub_group_shuffle_xor, SLOT_CL_KHR_SUBGROUP_SHUFFLE)
#endif
    if (item != 0) return;
#ifdef TRY_GLOBAL_OFFSET
    if (get_global_offset(0) == GROUP && get_global_id(0) == GROUP && get_group_id(0) == 0)
        out[SLOT_GLOBAL_OFFSET] = 1;
#endif

    const float4 products = MULTIPLY_ADD(vload4(0, numbers), (float4)(seven), (float4)(three));
    out[SLOT_FLOATS] = products.x == 24.0f && products.y == 52.0f && products.w == 6.5f
        && fabs(exp(three) - 20.085537f) < 1e-3f;
    out[SLOT_INTEGERS] = big / (long)seven == 176366841446L && (int)(big >> 32) == 287
        && convert_long(-(int)three) < 0;
    vstore_half(vload_half(0, halves) * three, 1, halves);
    out[SLOT_HALF_STORAGE] = vload_half(1, halves) == 4.5f;
    out[SLOT_VECTORS] = vectors_are_right(numbers + 4);

#ifdef TRY_WIDENING
    out[SLOT_WIDENING] = convert_long((int)seven) > 3;
#endif
#ifdef TRY_FP64
    out[SLOT_FP64] = ((double)big + three) / 4 == 308641972531.5;
#endif
#ifdef TRY_FP16
    out[SLOT_FP16] = (float)((half)three * (half)seven) == 21.0f;
#endif
#ifdef TRY_INLINE_PTX
    int sum;
    asm("add.s32 %0, %1, %2;" : "=r"(sum) : "r"((int)three), "r"((int)seven));
    out[SLOT_INLINE_PTX] = sum == 10;
#endif
#ifdef TRY_LONG_LOOPS
    float total = 0;
    for (int step = 0; step < (int)numbers[2]; step++) total += numbers[3];
    out[SLOT_LONG_LOOPS] = total == 35000.0f;
#endif
}
