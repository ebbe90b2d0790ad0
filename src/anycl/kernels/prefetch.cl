// OpenCL's own prefetch does nothing on PoCL, whose compiler has this one.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void *)(ulong)(address), 0, 2)
#else
#define PREFETCH(address)
#endif
