"""`anycl.kernel`: the user's own OpenCL C, built under the portable prelude and called on arrays."""

import hashlib
import logging
import numbers
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.array.context import NeedsValueError, is_tracing
from anycl.array.core import Array, common_device, data_node
from anycl.array.creation import asarray
from anycl.errors import DeviceError, DtypeError, InputError
from anycl.execution.lazy import realize
from anycl.execution.stored import Stored
from anycl.graph.dtypes import FLOAT32, FLOAT64, computed_as, kind_of
from anycl.runtime import BuildError, KernelSource, Launch, OpenCLDevice, prelude
from anycl.runtime.grid import GridRules
from anycl.runtime.source import Parameter

_log = logging.getLogger(__name__)

_C_TYPES = {
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float16": "half",
    "bfloat16": "ushort",
    "float32": "float",
    "float64": "double",
}
_DTYPES = {c_type: np.dtype(name) for name, c_type in _C_TYPES.items() if name not in ("bool", "bfloat16")}
# What LOAD(p, i) and STORE(p, i, v) expand to, where an element is not its own value.
_ACCESS = {
    "float16": ("vload_half(i, p)", "vstore_half((float)(v), i, p)"),
    "bfloat16": ("as_float((uint)(p)[i] << 16)", "((p)[i] = anycl_bfloat16(v))"),
    "bool": ("(p)[i]", "((p)[i] = (v) != 0)"),
}
_TO_BFLOAT16 = (
    "INLINE ushort anycl_bfloat16(float v) "
    "{ return isnan(v) ? 0x7fc0 : (as_uint(v) + 0x7fff + ((as_uint(v) >> 16) & 1)) >> 16; }"
)
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class _Built:
    launch: Launch
    parameters: tuple[Parameter, ...]
    written: frozenset[int]
    rules: GridRules


class Kernel:
    """What `anycl.kernel` returns. It is built for each device and element type at the first call."""

    def __init__(self, source: str, name: str, writes: Sequence[str | int], dtype: np.dtype | None) -> None:
        self._source, self._name, self._writes, self._dtype = source, name, tuple(writes), dtype
        self._code = _COMMENTS.sub(" ", source)
        self._built: dict[tuple[OpenCLDevice, np.dtype], _Built] = {}

    def __repr__(self) -> str:
        return f"<anycl kernel {self._name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._source, self._name, self._writes, self._dtype)

    def __call__(
        self, *arguments: Any, grid: int | Sequence[int], group: int | Sequence[int] | None = None
    ) -> None:
        """Queue the kernel over a grid of up to three axes. Does not wait."""
        if is_tracing():
            raise NeedsValueError(f"the kernel {self._name} cannot be called inside a traced function")
        device = common_device(arguments)
        if not isinstance(device, OpenCLDevice):
            raise DeviceError(
                f"the kernel {self._name} is OpenCL C, so it cannot run on NumPy. "
                "Put its arrays on an OpenCL device; `anycl doctor` says how to get one"
            )
        dtype = self._dtype
        if dtype is None:
            dtype = next((x.dtype for x in arguments if isinstance(x, Array | np.ndarray)), FLOAT32)
        with device.lock:
            built = self._built.get((device, dtype)) or self._build(device, dtype)
            if len(arguments) != len(built.parameters):
                names = ", ".join(parameter.name for parameter in built.parameters)
                raise InputError(
                    f"the kernel {self._name} takes ({names}), and got {len(arguments)} arguments"
                )
            ranges = built.rules.ranges(
                _sizes("grid", grid), None if group is None else _sizes("group", group)
            )
            arrays = {}
            for index, (parameter, argument) in enumerate(zip(built.parameters, arguments, strict=True)):
                if parameter.space == "private":
                    built.launch.set_value(index, self._scalar(parameter, argument))
                else:
                    arrays[index] = self._array(parameter, argument, device, index in built.written)
            built.launch.set_ranges(ranges)
            _run(built, arrays, device)

    def _build(self, device: OpenCLDevice, dtype: np.dtype) -> _Built:
        if dtype == FLOAT64 and not device.capabilities.fp64:
            raise DeviceError(f"the kernel {self._name} is for float64, which {device.name} does not have")
        header = _header(
            dtype, uses_double=dtype == FLOAT64 or re.search(r"\bdouble", self._code) is not None
        )
        text = f'{header}\n#line 1 "{self._name}.cl"\n{self._source}'
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        source = KernelSource(f"{self._name}_{digest}", text, 1, standalone=True, user_function=self._name)
        try:
            parameters = device.describe(source).parameters
        except BuildError as error:
            lines_before = (prelude(device.capabilities) + header).count("\n") + 3  # with two #line marks
            raise self._explain(error, device, lines_before) from None
        if (limit := device.capabilities.loop_limit) and re.search(r"\b(for|while|goto)\b", self._code):
            message = "%s silently cuts loops short: keep each work-item of %s under %d iterations in all."
            _log.warning(message, device.name, self._name, limit)
        written = frozenset(self._position(parameters, name) for name in self._writes)
        built = _Built(device.launch(source), parameters, written, GridRules.of(device, source, self._code))
        self._built[device, dtype] = built
        return built

    def _explain(self, error: BuildError, device: OpenCLDevice, lines_before: int) -> BuildError:
        """The compiler's words, after the user's own line that they are about."""
        log, file, lines = error.log, f"{self._name}.cl", self._source.split("\n")

        def renumber(place: re.Match[str]) -> str:
            line = int(place[1]) - lines_before
            return f"{file}:{line}" if 0 < line <= len(lines) and not place[0].count(".h:") else place[0]

        if file not in log:  # some compilers ignore #line
            log = re.sub(r"[^\s:]+:(\d+)(?=:\d+: )", renumber, log)
        for report in log.splitlines():
            place = re.search(rf"\b{self._name}\.cl[^\d\n]{{1,8}}(\d+)", report)
            if "error" in report and place and 0 < int(place[1]) <= len(lines):
                where = f"at line {place[1]}:\n    {lines[int(place[1]) - 1].strip()}"
                return BuildError(
                    f"the kernel {self._name} does not build on {device.name}, {where}\n{log}", log
                )
        return error

    def _position(self, parameters: Sequence[Parameter], name: str | int) -> int:
        for index, parameter in enumerate(parameters):
            if name in (parameter.name, index):
                if parameter.read_only:
                    raise InputError(
                        f"`writes` names {parameter.name!r}, which the kernel {self._name} cannot change"
                    )
                return index
        names = ", ".join(parameter.name for parameter in parameters)
        raise InputError(f"`writes` names {name!r}, but the kernel {self._name} takes ({names})")

    def _declared(self, parameter: Parameter) -> tuple[np.dtype | None, int]:
        """The parameter's element type and vector width; None for a struct or the like."""
        name = parameter.type_name
        aliases = re.findall(rf"\btypedef\s+([\w\s]+?)\s+{re.escape(name)}\s*;", self._code)
        name = re.sub(r"unsigned\s*", "u", aliases[0] if len(aliases) == 1 else name)
        parts = re.fullmatch(r"([a-z]+)(\d*)", name)
        return (_DTYPES.get(parts[1]), int(parts[2] or 1)) if parts else (None, 1)

    def _scalar(self, parameter: Parameter, value: Any) -> bytes:
        subject = f"argument {parameter.name!r} of the kernel {self._name}, of type {parameter.type_name},"
        dtype, width = self._declared(parameter)
        if dtype is None:
            if not isinstance(value, np.generic):
                raise DtypeError(f"{subject} needs a NumPy scalar of that exact layout")
            return value.tobytes()
        items = list(value) if isinstance(value, tuple | list | np.ndarray) and width > 1 else [value]
        wanted = numbers.Real if dtype.kind == "f" else numbers.Integral
        if len(items) != width or not all(isinstance(item, wanted | np.bool_) for item in items):
            shown = "an array" if isinstance(value, Array) else repr(value)
            raise DtypeError(f"{subject} cannot be {shown}")
        try:
            convert = float if dtype.kind == "f" else int
            return np.array(
                [*map(convert, items), *[0] * (width == 3)], dtype
            ).tobytes()  # 3 take the room of 4
        except OverflowError:
            raise InputError(f"{subject} cannot hold {value}") from None

    def _array(self, parameter: Parameter, value: Any, device: OpenCLDevice, written: bool) -> Array:
        subject = f"argument {parameter.name!r} of the kernel {self._name}"
        if parameter.space == "local":
            raise InputError(f"{subject} is local memory; declare it inside the kernel instead")
        if isinstance(value, np.ndarray) and not written:
            value = asarray(value, device=device)
        if not isinstance(value, Array):
            raise DtypeError(f"{subject} must be an anycl array, got {type(value).__name__}")
        declared = self._declared(parameter)[0]
        if declared is not None and declared != _DTYPES[_C_TYPES[value.dtype.name]]:
            raise DtypeError(f"{subject} points to {parameter.type_name}, but the array is {value.dtype}")
        return value


def _run(built: _Built, arrays: dict[int, Array], device: OpenCLDevice) -> None:
    # An array that is passed twice is one buffer, as it would be in C.
    distinct = {id(array): array for array in arrays.values()}
    values = dict(zip(distinct, realize([array.node for array in distinct.values()], device), strict=True))
    buffers = {key: value.buffer for key, value in values.items()}
    # Lazy arrays may still depend on the present values, so whatever the kernel can change is a copy.
    for key in {id(array) for index, array in arrays.items() if not built.parameters[index].read_only}:
        buffers[key] = device.duplicate(buffers[key])
    for index, array in arrays.items():
        built.launch.set_buffer(index, buffers[id(array)])
    device.enqueue([built.launch])
    for array in (arrays[index] for index in sorted(built.written)):
        array.assign(data_node(Stored(device, array.shape, array.dtype, buffer=buffers[id(array)])))


def _header(dtype: np.dtype, *, uses_double: bool) -> str:
    kind_of(dtype)
    load, store = _ACCESS.get(dtype.name, ("(p)[i]", "((p)[i] = (v))"))
    lines = [
        f"#define ELEMENT {_C_TYPES[dtype.name]}",
        f"#define NUMBER {_C_TYPES[computed_as(dtype).name]}",
        f"#define LOAD(p, i) ({load})",
        f"#define STORE(p, i, v) {store}",
    ]
    if dtype.name == "bfloat16":
        lines.append(_TO_BFLOAT16)
    if uses_double:  # mad() on doubles may give any value
        lines += ["#undef MULTIPLY_ADD", "#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))"]
    return "\n".join(lines)


def _sizes(role: str, given: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, given if isinstance(given, Sequence) else (given,)))
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or not 0 <= min(sizes) <= max(sizes) < 1 << 62:
        raise InputError(f"a {role} is one to three sizes, got {given!r}")
    return sizes


def kernel(source: str, name: str, *, writes: str | Iterable[str | int], dtype: Any = None) -> Kernel:
    """The kernel `name` in the OpenCL C `source`, as a function of arrays and numbers.

    `writes` gives the names or positions of the parameters that it changes. `dtype` is the type behind
    ELEMENT, NUMBER, LOAD and STORE; by default it is that of each call's first array.
    """
    if not isinstance(source, str):
        raise DtypeError(f"a kernel's source must be text, got {type(source).__name__}")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is not the name of a function")
    if dtype is not None:
        try:
            dtype = np.dtype(dtype)
        except TypeError as error:
            raise DtypeError(f"{dtype!r} is not a dtype") from error
        kind_of(dtype)
    return Kernel(
        source.removeprefix("\ufeff"),
        name,
        [writes] if isinstance(writes, str | int) else list(writes),
        dtype,
    )
