// Some drivers declare this for OpenCL C 3.0 alone.
int __attribute__((overloadable)) dot_4x8packed_ss_int(uint, uint);
