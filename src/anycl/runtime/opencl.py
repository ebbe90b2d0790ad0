"""The one file that reaches under pyopencl's public interface. tests/runtime/test_opencl.py guards it.

Importing the pyopencl package takes as long as importing NumPy, and each of its kernel objects reads a
database. So anycl loads only its compiled module, `cl` here, and makes kernels through the OpenCL loader.
Queues and buffers are pyopencl's own objects, which gain their usual attributes once a program imports it.
"""

import ctypes
import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from anycl.runtime.memory import Finalized


def _compiled_module() -> Any:
    name, package = "pyopencl._cl", importlib.util.find_spec("pyopencl")
    spec = package and importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
    # On Windows the package must run first, to say where its DLLs are.
    if "pyopencl" in sys.modules or sys.platform == "win32" or not (spec and spec.loader):
        return importlib.import_module(name)
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[name] = module
    module.Error.code = property(lambda error: error.args[0].code())
    module.Error.__str__ = lambda error: f"{error.args[0].routine()} failed: {_status_name(error.code)}"
    return module


def _status_name(code: int) -> str:
    return next((name for name, value in vars(cl.status_code).items() if value == code), f"status {code}")


def _loader() -> ctypes.CDLL:
    if sys.platform != "win32":
        return ctypes.CDLL(cl.__file__)  # a library's handle also gives the functions that it links to
    bundled = Path(cl.__file__).parents[1].glob("pyopencl.libs/opencl*.dll")
    return ctypes.CDLL(str(next(bundled, "OpenCL.dll")))


cl = _compiled_module()
loader = _loader()
loader.clCreateKernel.restype = c_void_p

enqueue_barrier = cl._enqueue_barrier_with_wait_list
enqueue_copy = cl._enqueue_copy_buffer
enqueue_marker = cl._enqueue_marker_with_wait_list
enqueue_read = cl._enqueue_read_buffer
enqueue_write = cl._enqueue_write_buffer


def error_of(routine: str, code: int) -> Exception:
    """The `cl.Error` for a status that a call to the loader gave."""
    return cl.LogicError(cl._ErrorRecord(msg="", code=code, routine=routine))


def create_program(context: Any, device: Any, code: str | bytes) -> Any:
    """A program from source text or a binary. pyopencl's public one has a cache whose lock can stall."""
    return cl._Program(context, code) if isinstance(code, str) else cl._Program(context, [device], [code])


def build_program(program: Any, device: Any, options: str) -> Any:
    program._build(options=options.encode(), devices=[device])
    return program


@functools.lru_cache(maxsize=256)  # equal layers have equal grids
def _dimensions(*extent: tuple[int, ...] | None) -> tuple[Any, ...]:
    size, group, offset = (part and byref((c_size_t * len(part))(*part)) for part in extent)
    return len(extent[0] or ()), offset, size, group, 0, None, None


class Kernel(Finalized):
    """A kernel object, which holds its arguments. `set_argument(index, size, data)` gives a status."""

    __slots__ = ("pointer", "set_argument")

    def __init__(self, program: Any, name: str) -> None:
        status = c_int()
        created = loader.clCreateKernel(c_void_p(program.int_ptr), name.encode(), byref(status))
        if status.value:
            raise error_of("clCreateKernel", status.value)
        self.pointer = c_void_p(created)
        self.__del__ = functools.partial(loader.clReleaseKernel, self.pointer)
        self.set_argument = functools.partial(loader.clSetKernelArg, self.pointer)

    @property
    def num_args(self) -> int:
        return self._query("clGetKernelInfo", ctypes.c_uint(), cl.kernel_info.NUM_ARGS).value

    def group_info(self, device: Any, name: str) -> tuple[int, ...]:
        """The answer to a query of `cl.kernel_work_group_info`, padded with zeros to three numbers."""
        answer = (ctypes.c_uint64 if name == "LOCAL_MEM_SIZE" else c_size_t) * 3
        query = getattr(cl.kernel_work_group_info, name)
        return tuple(self._query("clGetKernelWorkGroupInfo", answer(), c_void_p(device.int_ptr), query))

    def argument_info(self, index: int, name: str) -> Any:
        """The answer to a query of `cl.kernel_arg_info`: text for a name, else a number."""
        answer = ctypes.create_string_buffer(4096) if name.endswith("NAME") else ctypes.c_uint64()
        value = self._query("clGetKernelArgInfo", answer, index, getattr(cl.kernel_arg_info, name)).value
        return value.decode() if isinstance(value, bytes) else value

    def call(self, queue: Any, extent: Sequence[tuple[int, ...] | None]) -> tuple[Any, ...]:
        """The arguments of clEnqueueNDRangeKernel, for a global size, local size and offset, and no event."""
        # ctypes passes what `byref` and `from_param` give without converting it again at each call.
        handles = c_void_p.from_param(queue.int_ptr), c_void_p.from_param(self.pointer.value)
        return handles + _dimensions(*extent)

    def _query(self, routine: str, answer: Any, *arguments: Any) -> Any:
        room = c_size_t(ctypes.sizeof(answer))
        if status := getattr(loader, routine)(self.pointer, *arguments, room, byref(answer), None):
            raise error_of(routine, status)
        return answer


def enqueue_kernel(call: tuple[Any, ...]) -> Any:
    """Make a call that `Kernel.call` prepared, and give its event."""
    event = c_void_p()
    if status := loader.clEnqueueNDRangeKernel(*call[:-1], byref(event)):
        raise error_of("clEnqueueNDRangeKernel", status)
    return cl.Event.from_int_ptr(event.value, retain=False)
