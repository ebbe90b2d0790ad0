// An OpenCL driver with one fault, FAULT. It is the driver REAL with some of its entry points replaced.
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CRASHES, HANGS, CRASHES_IN_KERNELS, ANSWERS_WRONGLY, GPU_WITHOUT_CONTEXT, CUSTOM_TYPE, FALSE_FP16, JEALOUS,
       NARROW_COMPILER, CRASHES_ON_WIDE_VECTORS, CRASHES_ON_SCANS, HANGS_ON_SCANS };
// Places in a driver's table of entry points.
enum { GET_DEVICE_IDS = 2, GET_DEVICE_INFO = 3, CREATE_CONTEXT = 4, CREATE_PROGRAM = 26,
       ENQUEUE_KERNEL = 59, ENQUEUE_MARKER = 62 };
enum { TYPE_GPU = 4, TYPE_CUSTOM = 16, INFO_TYPE = 0x1000, INFO_NAME = 0x102B, INFO_EXTENSIONS = 0x1030 };

static void **table;
static void *(*real_address)(const char *);
static int (*real_ids)(void *, uint64_t, unsigned, void **, unsigned *);
static int (*real_info)(void *, unsigned, size_t, void *, size_t *);
static void *(*real_program)(void *, unsigned, const char **, const size_t *, int *);

static int answer(const void *data, size_t size, void *value, size_t *size_out) {
    if (value) memcpy(value, data, size);
    if (size_out) *size_out = size;
    return 0;
}

static int device_info(void *device, unsigned name, size_t room, void *value, size_t *size) {
    const uint64_t type = FAULT == CUSTOM_TYPE ? TYPE_CUSTOM : TYPE_GPU;
    if (name == INFO_TYPE) return answer(&type, sizeof type, value, size);
    if (name == INFO_NAME) return answer("Odd device ", 12, value, size);
    if (name == INFO_EXTENSIONS && FAULT == FALSE_FP16) return answer("cl_khr_fp16 cl_khr_fp64", 24, value, size);
    return real_info(device, name, room, value, size);
}

// The specification lists a custom device only when its type is asked for.
static int custom_ids(void *platform, uint64_t type, unsigned room, void **devices, unsigned *count) {
    return type == TYPE_CUSTOM ? real_ids(platform, 0xFFFFFFFF, room, devices, count) : -1;
}

static void *no_context(void *properties, unsigned count, void *devices, void *notify, void *data, int *error) {
    *error = -2;
    return NULL;
}

static int skip_kernel(void *queue, void *kernel, unsigned axes, void *offset, void *size, void *group,
                       unsigned count, void *events, void *event) {
    if (FAULT == CRASHES_IN_KERNELS) abort();
    return ((int (*)(void *, void *))table[ENQUEUE_MARKER])(queue, event);
}

// The compiler claims a target, whatever the processor is, and crashes on any vector of more than four floats.
static void *create_program(void *context, unsigned count, const char **texts, const size_t *sizes, int *error) {
    const char *parts[] = {"", texts[0]};
    if (FAULT == NARROW_COMPILER) parts[0] = "#undef __AVX512F__\n#undef __AVX__\n";
    if (FAULT == CRASHES_ON_WIDE_VECTORS) parts[0] = "#define __AVX512F__ 1\n";
    if (*parts[0] && (strstr(texts[0], "float8") || strstr(texts[0], "float16"))) abort();
    if (FAULT == CRASHES_ON_SCANS && strstr(texts[0], "void scan_")) abort();
    while (FAULT == HANGS_ON_SCANS && strstr(texts[0], "void scan_")) pause();
    return real_program(context, 2, parts, NULL, error);
}

__attribute__((constructor)) static void load(void) {
    if (FAULT == CRASHES && !getenv("FAULT_IS_GONE")) raise(SIGSEGV);
    while (FAULT == HANGS) pause();
    if (FAULT == JEALOUS && dlopen(REAL, RTLD_NOW | RTLD_NOLOAD)) abort();
    real_address = dlsym(dlopen(REAL, RTLD_NOW), "clGetExtensionFunctionAddress");
    void ***platform;
    ((int (*)(unsigned, void *, unsigned *))real_address("clIcdGetPlatformIDsKHR"))(1, &platform, NULL);
    table = *platform;
    const uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t)table / page * page;
    mprotect((void *)start, (uintptr_t)&table[ENQUEUE_MARKER] - start, PROT_READ | PROT_WRITE);
    real_ids = table[GET_DEVICE_IDS];
    real_info = table[GET_DEVICE_INFO];
    real_program = table[CREATE_PROGRAM];
    if (FAULT >= NARROW_COMPILER) table[CREATE_PROGRAM] = create_program;
    else table[GET_DEVICE_INFO] = device_info;
    if (FAULT == CUSTOM_TYPE) table[GET_DEVICE_IDS] = custom_ids;
    if (FAULT == GPU_WITHOUT_CONTEXT) table[CREATE_CONTEXT] = no_context;
    if (FAULT == ANSWERS_WRONGLY || FAULT == CRASHES_IN_KERNELS) table[ENQUEUE_KERNEL] = skip_kernel;
}

void *clGetExtensionFunctionAddress(const char *name) { return real_address(name); }
