"""What a layer's converter is given, and the table of converters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anycl.errors import ModelError
from anycl.onnx.builder import Graph, Value

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])
Vector = TypeVar("Vector", np.ndarray, Value)


class Converter(NamedTuple):
    type: str
    function: Callable[..., Value | Sequence[Value]]
    options_name: str


CONVERTERS: dict[str, Converter] = {}


def type_key(type_name: str) -> str:
    """The same for a type's two spellings, such as InnerProduct and the legacy INNER_PRODUCT."""
    return type_name.replace("_", "").lower()


def converts(type_name: str, options_name: str = "") -> Callable[[Function], Function]:
    """Register a function from a Layer and its bottoms to its tops. `options_name` is the block it reads."""

    def register(function: Function) -> Function:
        CONVERTERS[type_key(type_name)] = Converter(type_name, function, options_name)
        return function

    return register


@dataclass
class Layer:
    """A layer being converted. Its errors are prefixed with its name by the caller."""

    graph: Graph
    options: Any
    top_count: int
    training: bool
    saved_weights: Callable[[], list[np.ndarray]]
    as_value: Callable[[int, tuple[Any, ...], Callable[..., np.ndarray]], Value]  # see `weights`
    used_weights: list[np.ndarray] = field(default_factory=list)

    def weights(self, *shape: int | None) -> Value:
        """As `array`, for weights that are learnt."""
        number = len(self.used_weights)
        value = self.as_value(number, shape, self.array)
        # Training reads the saved array only for weights that start from it.
        self.used_weights += [np.empty(0)] * (len(self.used_weights) == number)
        return value

    def has_weights(self) -> bool:
        return bool(self.saved_weights())

    def array(self, *shape: int | None) -> np.ndarray:
        """The layer's next weights, which must have this shape. One size may be None, for unknown."""
        saved, index = self.saved_weights(), len(self.used_weights)
        if not saved:
            raise ModelError("the .caffemodel has no weights under its name")
        if index >= len(saved):
            raise ModelError(f"it needs more arrays of weights than the {len(saved)} saved; check bias_term")
        array = saved[index]
        rest = array.size // math.prod(size for size in shape if size is not None)
        sizes = [rest if size is None else size for size in shape]
        # Old files pad every shape to four axes with ones.
        if [size for size in sizes if size != 1] != [size for size in array.shape if size != 1]:
            wanted = "x".join("?" if size is None else str(size) for size in shape) or "1"
            raise ModelError(
                f"it needs weights of shape {wanted}, and {'x'.join(map(str, array.shape))} are saved"
            )
        self.used_weights.append(array)
        return array.reshape(sizes)

    def axis(self, x: Value, name: str = "axis") -> int:
        """The option `name` as an axis of `x`, counted from the front."""
        axis = getattr(self.options, name)
        if not -x.rank <= axis < x.rank:
            raise ModelError(f"{name}: {axis} is out of range for {x.rank} axes")
        return axis % x.rank

    def positive(self, name: str) -> int:
        value = getattr(self.options, name)
        if value <= 0:
            raise ModelError(f"{name} must be given, and positive")
        return value

    def require(self, **values: Any) -> None:
        """Refuse options that are supported only with these values."""
        for name, value in values.items():
            if getattr(self.options, name) != value:
                raise ModelError(f"{name}: {str(getattr(self.options, name)).lower()} is not supported")

    def sides(self, name: str, prefix: str, count: int, *, default: int | None, least: int = 1) -> list[int]:
        """A size for each of `count` axes, given once, once per axis, or as `<prefix>_h` and `<prefix>_w`."""
        options = self.options
        written = {descriptor.name: value for descriptor, value in options.ListFields()}
        if f"{prefix}_h" in written or f"{prefix}_w" in written:
            if name in written:
                raise ModelError(f"it gives both {name} and {prefix}_h or {prefix}_w")
            sizes = [getattr(options, f"{prefix}_h"), getattr(options, f"{prefix}_w")]
        elif name in written or default is not None:
            sizes = np.array(written.get(name, default), ndmin=1).tolist()
        else:
            raise ModelError(f"it gives no {name}")
        sizes = sizes * count if len(sizes) == 1 else sizes
        if len(sizes) != count or min(sizes) < least:
            raise ModelError(f"{name} must be {count} sizes of at least {least}, and is {sizes}")
        return sizes


def transposed(matrix: Value) -> Value:
    return matrix.apply("Transpose")


def require_image(x: Value) -> None:
    if x.rank != 4:
        raise ModelError(f"its input must have 4 axes, and has {x.rank}")


def per_channel(values: Vector, x: Value) -> Vector:
    """`values`, shaped to broadcast along the second axis of `x`."""
    return values.reshape(-1, *[1] * (x.rank - 2))
