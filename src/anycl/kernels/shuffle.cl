// Exchanges within a sub-group. A driver may choose its size for each kernel, so the kernel asks.
#define SUB_GROUP ((int)get_max_sub_group_size())
#define SMALLEST_SUB_GROUP 1
#define exchanged(value, distance) SUB_GROUP_SHUFFLE_XOR(value, (uint)(distance))
