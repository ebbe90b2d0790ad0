#define KERNEL_ATTRIBUTES __attribute__((intel_reqd_sub_group_size(LANES)))

// Older drivers have these functions, but do not declare them.
#define DECLARED __attribute__((overloadable))
#if LANES == 8
uint8 DECLARED intel_sub_group_block_read8(local const uint *);
float8 DECLARED intel_sub_group_f16_f16_matrix_mad_k16(int8, int8, float8);
float8 DECLARED intel_sub_group_bf16_bf16_matrix_mad_k16(int8, int8, float8);
int8 DECLARED intel_sub_group_i8_i8_matrix_mad_k32(int8, int8, int8);
#else
ushort8 DECLARED intel_sub_group_block_read_us8(local const ushort *);
float8 DECLARED intel_sub_group_f16_f16_matrix_mad_k16(short8, int8, float8);
float8 DECLARED intel_sub_group_bf16_bf16_matrix_mad_k16(short8, int8, float8);
int8 DECLARED intel_sub_group_i8_i8_matrix_mad_k32(short8, int8, int8);
#endif
