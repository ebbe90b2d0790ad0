#ifdef cl_arm_integer_dot_product_accumulate_int8
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define ACCUMULATED_DOT arm_dot_acc
#else
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define ACCUMULATED_DOT(left, right, sums) (arm_dot(left, right) + (sums))
#endif
