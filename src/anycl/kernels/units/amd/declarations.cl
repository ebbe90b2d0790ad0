// A sub-group is a wave, whose size the chip fixes.
#define KERNEL_ATTRIBUTES
// The uint of the lane whose number differs by the bits of `distance`. The builtin counts lanes in bytes.
#define EXCHANGED(value, distance) ((uint)__builtin_amdgcn_ds_bpermute((ITEM % LANES ^ (distance)) * 4, (int)(value)))

// A step of 32 bytes takes two instructions, but for one from MI300 on.
#define IN_HALVES(HALF, left, right, sums) HALF((left).hi, (right).hi, HALF((left).lo, (right).lo, sums))
#define GFX11_HALF(left, right, sums) \
    __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, as_int4(left), true, as_int4(right), sums, false)
#define GFX12_HALF(left, right, sums) \
    __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, as_int2(left), true, as_int2(right), sums, false)
#define MFMA_HALF(left, right, sums) __builtin_amdgcn_mfma_i32_16x16x16i8(as_int(left), as_int(right), sums, 0, 0, 0)
#define GFX11_BYTES(left, right, sums) IN_HALVES(GFX11_HALF, left, right, sums)
#define GFX12_BYTES(left, right, sums) IN_HALVES(GFX12_HALF, left, right, sums)
#ifdef __gfx90a__
#define MFMA_BYTES(left, right, sums) IN_HALVES(MFMA_HALF, left, right, sums)
#else
#define MFMA_BYTES(left, right, sums) __builtin_amdgcn_mfma_i32_16x16x32_i8(as_long(left), as_long(right), sums, 0, 0, 0)
#endif
