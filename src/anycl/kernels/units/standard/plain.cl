// The product of one byte of `left` and the same byte of `right`.
#if USES_WORK_GROUPS
#define BYTE_PRODUCT(byte) as_char4(left).s##byte * as_char4(right).s##byte
#else
#define BYTE_PRODUCT(byte) (left >> 8 * byte & 255) * (right << 24 - 8 * byte >> 24)
#endif
