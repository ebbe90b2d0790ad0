"""Arrays in memory that the caller also reaches, through pyopencl."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from anycl.array.context import is_tracing
from anycl.array.core import Array, ComplexArray, from_numpy
from anycl.array.pending import thread
from anycl.array.promotion import as_dtype, real_dtype
from anycl.array.storage import data_node
from anycl.errors import DeviceError, InputError
from anycl.execution.lazy import realize
from anycl.execution.stored import Stored
from anycl.graph.layout import Layout
from anycl.runtime import OpenCLDevice
from anycl.runtime.selection import device_of_queue

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_pyopencl(value: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def from_pyopencl(value: Any) -> Array:
    """A view of the same memory, on the device of the array's queue."""
    dtype = as_dtype(value.dtype)
    part = real_dtype(dtype)
    if value.queue is None:
        raise InputError("this pyopencl array has no queue; give it one with `with_queue`")
    if any(step % part.itemsize for step in (value.offset, *value.strides)):
        raise InputError(
            f"an offset of {value.offset} and strides of {value.strides} bytes do not fit elements of {dtype}"
        )
    device = device_of_queue(value.queue)
    if value.size == 0:
        return from_numpy(np.empty(value.shape, dtype), device)
    if not hasattr(value.base_data, "context"):
        raise InputError("this pyopencl array is in shared virtual memory, and anycl takes only buffers")
    for event in value.events:
        if event.command_queue != value.queue:
            event.wait()
    buffer = device.adopt(value.base_data)
    shape, strides = tuple(map(int, value.shape)), tuple(int(step) // part.itemsize for step in value.strides)
    if dtype != part:
        shape, strides = (*shape, 2), (*strides, 1)
    layout = Layout(int(value.offset) // part.itemsize, shape, strides)
    count = buffer.nbytes // part.itemsize
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    first, last = (layout.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    if first < 0 or last >= count:
        raise InputError(f"this pyopencl array reaches from element {first} to {last} of a buffer of {count}")
    base = Array(data_node(Stored(device, (count,), part, buffer=buffer)), device)
    base.node.external, base._traced = True, False
    view = base.viewed(layout)
    return view if dtype == part else ComplexArray(view)


def to_pyopencl(x: Array, /) -> Any:
    """A `pyopencl.array.Array` in the memory of `x`. From then on, each sees what is written to the other."""
    if not isinstance(x.device, OpenCLDevice):
        raise DeviceError(f"an array on {x.device.name!r} is not in OpenCL memory")
    if is_tracing():
        raise InputError("a traced function cannot give an array to pyopencl")
    real = x._real
    base, layout, step = real._root, real._placed(), real.dtype.itemsize
    with x.device.lock:
        if not base.is_external:
            base.prepare_overwrite()
            base.node.payload.buffer.leave_pool()
            base.node.payload.host = None
            base.node.external, base._traced = True, False
            base.node.layout = base._placed()
    strides = tuple(stride * step for stride in layout.strides[: x.ndim])
    return x.device.pyopencl_array(base.node.payload.buffer, x.shape, x.dtype, layout.offset * step, strides)


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let work on external memory stay lazy, and so fuse, until it is written or `function` returns."""

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        thread.fusing += 1
        try:
            result = function(*arguments, **options)
        finally:
            thread.fusing -= 1
        if not thread.fusing:
            readers = thread.readers.take()
            for device in {array.device for array in readers}:
                realize([array.node for array in readers if array.device is device], device)
        return result

    return wrapper
