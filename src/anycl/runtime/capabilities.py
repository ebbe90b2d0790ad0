"""What kernels may assume of a device: a pure function of its facts, with every driver quirk in one place."""

from dataclasses import dataclass

from anycl.errors import DeviceError
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.gpu_families import UNKNOWN, GpuFamily, gpu_family

MULTIPLY_ADD_FORMS = ("a*b+c", "fma", "mad")
SHUFFLE_FUNCTIONS = {
    "cl_intel_subgroups": "intel_sub_group_shuffle_xor",
    "cl_khr_subgroup_shuffle": "sub_group_shuffle_xor",
}
WIDE_VECTORS = {"vectors_of_32_bytes": 32, "vectors_of_64_bytes": 64}  # features that a probe checks

_DOT_EXTENSIONS = ("cl_khr_integer_dot_product", "cl_arm_integer_dot_product_int8")
_DOT_FLAGS = ("avx512_vnni", "avx_vnni", "avx512bw", "avx2", "ssse3")
# Elsewhere the plain form is never slower, and on some CPU drivers the others are ten times slower.
_GPUS_THAT_PREFER_MAD = ("amd", "qualcomm")
# llvmpipe silently ends a work-item's loops after 65,535 trips in all. Counts are rough, hence the margin.
_LLVMPIPE_LOOP_LIMIT = 49152
_APPLE_SILICON_TICK = 125e-9 / 3  # Apple's driver gives its 24 MHz clock's count, and not nanoseconds
_SIMD_BYTES = {"avx512": 64, "avx2": 32, "sse": 16, "neon": 16}


@dataclass(frozen=True)
class Capabilities:
    """A device's features and limits. `fp16` and `fp64` are public; sizes are in bytes."""

    fp16: bool  # half arithmetic; every device can store halves
    fp64: bool
    uses_work_groups: bool = False  # kernels use work-groups, local memory and barriers
    compute_units: int = 1
    max_group_size: int = 1  # a power of two
    local_memory: int = 0
    max_allocation: int = 1 << 62
    global_memory: int = 1 << 62
    max_argument_bytes: int = 1024
    vector_bytes: int = 16
    vector_registers: int = 16
    unified_memory: bool = True
    multiply_add: str = "a*b+c"
    multiply_add_forms: tuple[str, ...] = MULTIPLY_ADD_FORMS  # those that a tuner may choose from
    # Of floats: "exact", "approximate" as OpenCL allows, or "reciprocal" to simulate a * (1 / b) as on AMD.
    division: str = "approximate"
    loop_limit: int | None = None  # loop trips of one work-item
    launch_work_limit: int | None = None  # operations in one launch, where a watchdog may end it
    inline_ptx: int = 0  # NVIDIA's compute capability, on its own driver
    amd_builtins: str = ""  # the instruction set, such as "gfx1100", on AMD's own drivers; Mesa has none
    xmx_lanes: int = 0  # of the sub-groups that Intel's matrix instructions need, if the driver has them
    dot_features: tuple[str, ...] = ()  # a GPU's extensions or a CPU's flags for dot products of bytes
    narrowest_sub_group: int = 0  # that a kernel may require of an Intel GPU
    shuffle_extension: str = ""  # the one that lets a sub-group's items exchange values
    is_pocl_cpu: bool = (
        False  # kernels get Clang's extensions, and groups are threads that see the same memory
    )
    hides_widening: bool = False  # from a compiler that gets a widened int wrong (see prelude.py)
    checks_bounds: bool = False  # the driver reports stray accesses, which spare room would hide
    profiling_tick: float = 1e-9  # seconds, in which the driver's events count
    vendor: str = "other"
    architecture: str = ""
    gpu_family: GpuFamily = UNKNOWN

    @property
    def cores(self) -> int:
        """How many parts of the device run whole groups."""
        return max(1, self.compute_units // self.gpu_family.units_per_core)


def capabilities_of(facts: DeviceFacts, *, multiply_add: str | None = None) -> Capabilities:
    """Work out a device's capabilities. `multiply_add` forces that form."""
    if facts.refusal:
        raise DeviceError(f"{facts.name} cannot be used: {facts.refusal}")
    is_cpu = facts.type == "CPU" and not (facts.is_llvmpipe or facts.driver == "oclgrind")
    simd = _simd(facts) if is_cpu else ""
    group_limit = max(1, min(facts.max_work_group_size, facts.max_work_item_sizes[0]))
    if facts.is_llvmpipe:  # which allows no kernel more, so each would be built twice
        group_limit = min(group_limit, 32)
    forms = _multiply_add_forms(facts, multiply_add)
    failed = facts.failed_probes
    narrowed = [size // 2 for feature, size in WIDE_VECTORS.items() if feature in failed]
    return Capabilities(
        fp16=facts.has_extension("cl_khr_fp16") and "fp16" not in failed,
        fp64=facts.has_extension("cl_khr_fp64") and "fp64" not in failed,
        uses_work_groups=not is_cpu and "barriers" not in failed,
        compute_units=max(1, facts.max_compute_units),
        max_group_size=1 << (group_limit.bit_length() - 1),
        local_memory=facts.local_mem_size // local_memory_overcount(facts),
        max_allocation=min(facts.max_mem_alloc_size, facts.global_mem_size),
        global_memory=facts.global_mem_size,
        max_argument_bytes=facts.max_parameter_size,
        vector_bytes=min([_SIMD_BYTES.get(simd, 16), *narrowed]),
        vector_registers=32 if simd in ("avx512", "neon") else 16,
        unified_memory=facts.host_unified_memory,
        multiply_add=forms[0],
        multiply_add_forms=forms,
        division="exact" if is_cpu and facts.driver == "pocl" else "approximate",
        loop_limit=_LLVMPIPE_LOOP_LIMIT if facts.is_llvmpipe or "long_loops" in failed else None,
        launch_work_limit=None if "global_offset" in failed else _launch_work_limit(facts),
        inline_ptx=facts.compute_capability if facts.driver == "nvidia" and "inline_ptx" not in failed else 0,
        amd_builtins=facts.model if facts.driver == "amd" and facts.kind == "gpu" else "",
        xmx_lanes=facts.narrowest_sub_group if facts.has_xmx else 0,
        dot_features=_dot_features(facts, is_cpu),
        narrowest_sub_group=0 if is_cpu else facts.narrowest_sub_group,
        shuffle_extension="" if is_cpu else next(iter(shuffle_extensions(facts)), ""),
        is_pocl_cpu=is_cpu and facts.driver == "pocl",
        hides_widening="widening" in failed,
        checks_bounds=facts.driver == "oclgrind",
        profiling_tick=_APPLE_SILICON_TICK if facts.driver == facts.maker == "apple" else 1e-9,
        vendor=facts.maker,
        architecture=simd or facts.model,
        gpu_family=gpu_family(facts),
    )


def shuffle_extensions(facts: DeviceFacts) -> list[str]:
    return [
        name for name in SHUFFLE_FUNCTIONS if facts.has_extension(name) and name not in facts.failed_probes
    ]


def _dot_features(facts: DeviceFacts, is_cpu: bool) -> tuple[str, ...]:
    if is_cpu:  # other drivers' compilers take neither assembly nor a processor's builtins
        flags = facts.processor_flags.split() if facts.driver == "pocl" else []
        return tuple(flag for flag in _DOT_FLAGS if flag in flags)
    return tuple(name for name in _DOT_EXTENSIONS if facts.kind == "gpu" and facts.has_extension(name))


def local_memory_overcount(facts: DeviceFacts) -> int:
    """How many times over the driver counts a kernel's local memory."""
    return 2 if facts.is_llvmpipe else 1


def _simd(facts: DeviceFacts) -> str:
    if facts.simd:
        return facts.simd
    if facts.maker in ("arm", "apple", "qualcomm"):
        return "neon"
    if facts.driver == "pocl":  # whose native width may be that of the machine that it was built on
        return "sse"
    return {16: "avx512", 8: "avx2"}.get(facts.native_vector_width_float, "sse")


def _multiply_add_forms(facts: DeviceFacts, forced: str | None) -> tuple[str, ...]:
    """The forms that are accurate on this device, the default first."""
    if forced:
        form = forced.replace(" ", "").lower()
        if form not in MULTIPLY_ADD_FORMS:
            raise DeviceError(f"ANYCL_MULTIPLY_ADD is {forced!r}; it must be a*b+c, fma or mad")
        return (form,)
    if facts.is_embedded:
        return ("a*b+c", "fma")  # the embedded profile lets mad() return any value
    if facts.kind == "gpu" and facts.maker in _GPUS_THAT_PREFER_MAD:
        return ("mad", "a*b+c", "fma")
    return MULTIPLY_ADD_FORMS


def _launch_work_limit(facts: DeviceFacts) -> int | None:
    """What the slowest device of this class does in well under Windows' two seconds."""
    if facts.kind != "gpu" or not facts.kernel_exec_timeout:
        return None
    # Intel's compute units are single execution units, far smaller than other makers'.
    small_units = facts.host_unified_memory or facts.maker == "intel"
    return max(1, facts.max_compute_units) * (10**9 if small_units else 8 * 10**9)
