"""The child process of a probe: it loads drivers, and builds and checks a kernel on each device.

It reports each step before taking it, so the parent knows what crashed or hung.
"""

import ctypes
import dataclasses
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anycl.errors import DeviceError
from anycl.runtime.capabilities import SHUFFLE_FUNCTIONS, WIDE_VECTORS, capabilities_of
from anycl.runtime.child import say
from anycl.runtime.discovery import pocl
from anycl.runtime.discovery.drivers import mapped_libraries
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.prelude import prelude
from anycl.runtime.source import BuildError

_REQUIRED = ("floats", "integers", "half_storage", "vectors")
_OPTIONAL = (
    "barriers",
    "global_offset",
    "fp64",
    "fp16",
    "inline_ptx",
    "long_loops",
    "widening",
    *SHUFFLE_FUNCTIONS,
    *WIDE_VECTORS,
)
# The macros by which a compiler shows its target, widest first.
_SIMD_MACROS = {"avx512": "__AVX512F__", "avx2": "__AVX__", "sse": "__SSE2__", "neon": "__ARM_NEON"}


def main(request: dict[str, Any]) -> None:
    try:
        _try_drivers(request)
    except (ImportError, OSError) as error:
        say(step="failed", reason=f"it does not load: {error}")
    else:
        say(step="done")


def _try_drivers(request: dict[str, Any]) -> None:
    from anycl.runtime.discovery import queries

    before = mapped_libraries()
    say(step="list")
    listed = queries.list_devices(request["settings"])
    say(step="listed", files=[file for file in mapped_libraries() if file not in before])
    if request["best_only"]:
        listed = queries.best_of(listed)
    elif not listed:
        for library in request["libraries"]:
            ctypes.CDLL(library)  # the loader skips a library that does not load, and hides the reason
    for place, (handle, facts) in enumerate(listed[request["first"] :]):
        say(step="try", facts=dataclasses.asdict(facts))
        reason = None
        try:
            if not facts.refusal:
                context = _context(handle)
                if facts.type == "CPU":
                    facts = dataclasses.replace(facts, simd=_compilers_target(context, handle))
                    pocl.link_built_ins(request["libraries"], facts)
                    if pocl.has_built_ins_too_wide(request["libraries"], facts):
                        facts = dataclasses.replace(facts, failed_probes=("vectors_of_32_bytes",))
                failed = failed_features(context, handle, facts, [] if place else request["fatal"])
                facts = dataclasses.replace(facts, failed_probes=(*failed, *facts.failed_probes))
        except DeviceError as error:
            reason = str(error)
        say(step="tried", facts=dataclasses.asdict(facts), reason=reason)


def _context(handle: Any) -> Any:
    from anycl.runtime.opencl import cl

    try:
        return cl.Context([handle])
    except cl.Error as error:
        raise DeviceError(f"it gives no context: {error}") from error


def _compilers_target(context: Any, handle: Any) -> str:
    """Read from the log of a build that fails on purpose, so that no built-in function is linked yet."""
    from anycl.runtime.programs import compile_program

    branches = "".join(
        f"#elif defined {macro}\n#error target_is_{simd}\n" for simd, macro in _SIMD_MACROS.items()
    )
    try:
        compile_program(context, handle, f"#if 0\n{branches}#else\n#error no_target\n#endif\n")
    except BuildError as error:
        if found := re.search(r"target_is_(\w+)", error.log):
            return found[1]
    return ""


def failed_features(
    context: Any, handle: Any, facts: DeviceFacts, fatal: Sequence[list[str]] = ()
) -> list[str]:
    """The optional features that the device claims and fails at. Raises DeviceError if it is of no use.

    `fatal` lists the sets of features that ended an earlier child.
    """
    from anycl.runtime.opencl import cl

    capabilities = capabilities_of(facts)
    claims = {
        "barriers": capabilities.uses_work_groups,
        "global_offset": True,
        "fp64": capabilities.fp64,
        "fp16": capabilities.fp16,
        "inline_ptx": capabilities.inline_ptx > 0,
        "widening": True,
        "long_loops": capabilities.loop_limit is None,
        **{name: capabilities.uses_work_groups and facts.has_extension(name) for name in SHUFFLE_FUNCTIONS},
        **{name: capabilities.vector_bytes >= size for name, size in WIDE_VECTORS.items()},
    }
    features = [feature for feature in _OPTIONAL if claims[feature]]

    def problem(tried: list[str]) -> str | None:
        if tried in fatal:
            return "it crashed or hung"
        say(step="check", features=tried)
        try:
            wrong = _wrong_answers(context, handle, facts, tried)
        except (cl.Error, DeviceError) as error:
            return f"it cannot run a test kernel: {error}"
        return f"it answers wrongly ({', '.join(wrong)})" if wrong else None

    if problem(features) is None:  # one build is enough for a sound device
        return []
    if reason := problem([]):
        raise DeviceError(reason)
    kept: list[str] = []
    for feature in features:
        if problem([*kept, feature]) is None:
            kept.append(feature)
    return [feature for feature in features if feature not in kept]


def _wrong_answers(context: Any, handle: Any, facts: DeviceFacts, features: list[str]) -> list[str]:
    import numpy as np

    from anycl.runtime.memory import block_of
    from anycl.runtime.opencl import Kernel, cl, enqueue_kernel, enqueue_read
    from anycl.runtime.programs import compile_program

    lacks = tuple(feature for feature in _OPTIONAL if feature not in features)
    capabilities = capabilities_of(dataclasses.replace(facts, failed_probes=lacks))
    checks = [*_REQUIRED, *(feature for feature in features if feature not in WIDE_VECTORS)]
    group = min(64, capabilities.max_group_size) if {"barriers", *SHUFFLE_FUNCTIONS} & {*features} else 1
    lines = [prelude(capabilities), f"#define GROUP {group}"]
    for slot, check in enumerate(checks):
        lines += [f"#define TRY_{check.upper()}", f"#define SLOT_{check.upper()} {slot}"]
    # A new name each time, or the driver's own cache could hide a broken compiler or linker.
    name = f"check_{uuid.uuid4().hex}"
    text = Path(__file__).with_suffix(".cl").read_text()
    lines += [f"#define check {name}", text.replace("$N", str(capabilities.vector_bytes // 4))]
    kernel = Kernel(compile_program(context, handle, "\n".join(lines)), name)

    passed = np.zeros(len(checks), np.int32)
    arrays = [
        passed,
        np.array([3, 7, 70_000, 0.5, *range(1, 17)], np.float32),
        np.array([1.5, 0], np.float16),
    ]
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
    arguments = [*(block_of(buffer)[2] for buffer in buffers), np.int64(1_234_567_890_123).tobytes()]
    for index, data in enumerate(arguments):
        kernel.set_argument(index, len(data), data)  # a failure shows at the launch
    queue = cl.CommandQueue(context, handle)
    enqueue_kernel(kernel.call(queue, ((group,), (group,), None)))
    if "global_offset" in features:
        enqueue_kernel(kernel.call(queue, ((group,), (group,), (group,))))
    enqueue_read(queue, buffers[0], passed)
    return [check.replace("_", " ") for check, result in zip(checks, passed, strict=True) if result != 1]
