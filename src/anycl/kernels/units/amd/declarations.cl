// A sub-group is a wave, whose size the chip fixes.
#define KERNEL_ATTRIBUTES
// The uint of the lane whose number differs by the bits of `distance`. The builtin counts lanes in bytes.
#define EXCHANGED(value, distance) ((uint)__builtin_amdgcn_ds_bpermute((ITEM % LANES ^ (distance)) * 4, (int)(value)))
