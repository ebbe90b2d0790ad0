"""The header in front of every program: a device's capabilities, in OpenCL C 1.2."""

from anycl.runtime.capabilities import SHUFFLE_FUNCTIONS, Capabilities

BUILD_OPTIONS = "-cl-std=CL1.2 -w"  # some drivers print a count of warnings on the process's stderr

_MULTIPLY_ADD = {"a*b+c": "((a) * (b) + (c))", "fma": "fma((a), (b), (c))", "mad": "mad((a), (b), (c))"}


def prelude(capabilities: Capabilities) -> str:
    """The text that precedes kernels on a device with these capabilities."""
    extensions = {"cl_khr_fp16": capabilities.fp16, "cl_khr_fp64": capabilities.fp64}
    group_index = "get_group_id(0)"
    if capabilities.launch_work_limit is not None:
        # Only the later parts of a split launch pay for the division.
        group_index += " + (get_global_offset(0) ? get_global_offset(0) / get_local_size(0) : 0)"
    definitions = {
        "HAS_FP16": int(capabilities.fp16),
        "HAS_FP64": int(capabilities.fp64),
        "MULTIPLY_ADD(a, b, c)": _MULTIPLY_ADD[capabilities.multiply_add],
        "INLINE": "static inline __attribute__((always_inline))",
        "UNROLL": '_Pragma("unroll")',
        "GROUP_INDEX": f"({group_index})",
    }
    if capabilities.division != "approximate":
        definitions["DIVIDES_EXACTLY" if capabilities.division == "exact" else "DIVIDES_BY_RECIPROCAL"] = 1
    if capabilities.shuffle_extension:
        extensions["cl_khr_subgroups"] = capabilities.shuffle_extension == "cl_khr_subgroup_shuffle"
        definitions["SUB_GROUP_SHUFFLE_XOR"] = SHUFFLE_FUNCTIONS[capabilities.shuffle_extension]
    if capabilities.checks_bounds:
        definitions["INLINE"] = "static"  # inlining leaves an instruction that Oclgrind does not know
    lines = [f"#pragma OPENCL EXTENSION {name} : enable" for name, present in extensions.items() if present]
    lines += [f"#define {name} {value}" for name, value in definitions.items()]
    if capabilities.hides_widening:
        # Mesa 22 compares an int that was widened to a long wrongly with a constant. Adding a zero that it
        # cannot see through stops it. Where the name is a driver's own macro, it must stay that.
        for name in (f"convert_long{lanes}" for lanes in ("", 2, 3, 4, 8, 16)):
            hidden = f"({name}(x) + (long)(get_num_groups(0) == 0))"
            lines += [f"#ifndef {name}", f"#define {name}(x) {hidden}", "#endif"]
    return "\n".join(lines) + "\n"
