"""The child process of a probe: it loads drivers, and builds and checks a kernel on each device.

It reports each step before taking it, so the parent knows what crashed or hung.
"""

import ctypes
import dataclasses
import uuid
from importlib import resources
from typing import Any

from anycl.errors import DeviceError
from anycl.runtime.capabilities import SHUFFLE_FUNCTIONS, capabilities_of
from anycl.runtime.child import say
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.prelude import prelude

_REQUIRED = ("floats", "integers", "half_storage")
_OPTIONAL = (
    "barriers",
    "global_offset",
    "fp64",
    "fp16",
    "inline_ptx",
    "long_loops",
    "widening",
    *SHUFFLE_FUNCTIONS,
)


def main(request: dict[str, Any]) -> None:
    try:
        _try_drivers(request)
    except (ImportError, OSError) as error:
        say(step="failed", reason=f"it does not load: {error}")
    else:
        say(step="done")


def _try_drivers(request: dict[str, Any]) -> None:
    from anycl.runtime import queries

    say(step="list")
    listed = queries.list_devices(request["settings"])
    if request["best_only"]:
        listed = queries.best_of(listed)
    elif not listed:
        for library in request["libraries"]:
            ctypes.CDLL(library)  # the loader skips a library that does not load, and hides the reason
    for handle, facts in listed[request["first"] :]:
        say(step="try", facts=dataclasses.asdict(facts))
        try:
            say(step="tried", reason=None, lacks=[] if facts.refusal else failed_features(handle, facts))
        except DeviceError as error:
            say(step="tried", reason=str(error), lacks=[])


def failed_features(handle: Any, facts: DeviceFacts) -> list[str]:
    """The optional features that the device claims and fails at. Raises DeviceError if it is of no use."""
    import pyopencl as cl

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
    }
    features = [feature for feature in _OPTIONAL if claims[feature]]
    try:
        context = cl.Context([handle])  # held, since on Intel's CPU runtime a queue does not hold it
        queue = cl.CommandQueue(context)
    except cl.Error as error:
        raise DeviceError(f"it gives no context: {error}") from error

    def problem(tried: list[str]) -> str | None:
        try:
            wrong = _wrong_answers(queue, facts, tried)
        except (cl.Error, DeviceError) as error:
            return f"it cannot run a test kernel: {error}"
        return f"it answers wrongly ({', '.join(wrong)})" if wrong else None

    if problem(features) is None:  # one build is enough for a sound device
        return []
    if reason := problem([]):
        raise DeviceError(reason)
    return [feature for feature in features if problem([feature])]


def _wrong_answers(queue: Any, facts: DeviceFacts, features: list[str]) -> list[str]:
    import numpy as np
    import pyopencl as cl

    from anycl.runtime.programs import compile_program

    lacks = tuple(feature for feature in _OPTIONAL if feature not in features)
    capabilities = capabilities_of(dataclasses.replace(facts, failed_probes=lacks))
    checks = [*_REQUIRED, *features]
    group = min(64, capabilities.max_group_size) if {"barriers", *SHUFFLE_FUNCTIONS} & {*features} else 1
    lines = [prelude(capabilities), f"#define GROUP {group}"]
    for slot, check in enumerate(checks):
        lines += [f"#define TRY_{check.upper()}", f"#define SLOT_{check.upper()} {slot}"]
    # A new name each time, or the driver's own cache could hide a broken compiler or linker.
    name = f"trial_{uuid.uuid4().hex}"
    lines += [f"#define trial {name}", resources.files(__package__).joinpath("trial.cl").read_text()]
    kernel = cl.Kernel(compile_program(queue.context, queue.device, "\n".join(lines)), name)

    passed = np.zeros(len(checks), np.int32)
    arrays: list[np.ndarray] = [
        passed,
        np.array([3, 7, 70_000, 0.5], np.float32),
        np.array([1.5, 0], np.float16),
    ]
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
    for index, buffer in enumerate(buffers):
        kernel.set_arg(index, buffer)
    kernel.set_arg(len(buffers), np.int64(1_234_567_890_123))
    cl.enqueue_nd_range_kernel(queue, kernel, (group,), (group,))
    if "global_offset" in features:
        cl.enqueue_nd_range_kernel(queue, kernel, (group,), (group,), (group,))
    cl.enqueue_copy(queue, passed, buffers[0])
    return [check.replace("_", " ") for check, result in zip(checks, passed, strict=True) if result != 1]
