"""The table of converters, and what they share.

A converter takes an operator's inputs as Values, None where one is absent, and gives a Value or a list of
them. Quantised and 16-bit tensors come as float32, and results are brought to the declared type afterwards,
after any fused activation. These keywords are filled in where declared:

    any of the operator's options, by its name in the schema
    version, custom_options  as in the file
    results                  the output Tensors, as declared
    call                     `call(graph, index, inputs)` adds that subgraph's nodes, and gives its outputs
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from anycl.errors import ModelError
from anycl.onnx.builder import Value

Function = TypeVar("Function", bound=Callable[..., Any])
Axes = tuple[int, ...]

CHANNELS_FIRST = (0, 3, 1, 2)
END = np.iinfo(np.int64).max  # of a slice


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    layouts: Mapping[int, Axes]
    keeps_integers: bool
    moves: bool

    @cached_property
    def keywords(self) -> set[str]:
        parameters = signature(self.function).parameters.values()
        return {each.name for each in parameters if each.kind == Parameter.KEYWORD_ONLY}


CONVERTERS: dict[str, Converter] = {}


def converts(
    *kinds: str, layouts: Mapping[int, Axes] | None = None, keeps_integers: bool = False, moves: bool = False
) -> Callable[[Function], Function]:
    """`layouts` permutes inputs by their positions. The first entry's permutation is undone on the results.

    That is done on a quantised tensor's integers, so ONNX's QDQ pattern stays whole around the operator.
    One that `keeps_integers` gets them as they are stored. So does one that only `moves` elements, if their
    scale stays the same.
    """

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(kinds, Converter(function, layouts or {}, keeps_integers, moves)))
        return function

    return register


def like(x: Value, number: Any) -> Value:
    """A constant of the type of `x`."""
    return x.graph.constant(np.array(number, helper.tensor_dtype_to_np_dtype(x.element_type)))


def known(x: Value) -> list[int]:
    """The elements of an input that has to be a constant."""
    if x.array is None or x.array.dtype.kind not in "iu":
        raise ModelError("its axes, steps or amounts must be constant integers")
    return x.array.ravel().tolist()


def integers(x: Value) -> Value:
    """As int64, which ONNX wants of sizes. A constant stays one, so that shapes can be inferred."""
    return x.to_integer() if x.array is None else x.graph.constant(x.array.astype(np.int64))


def axis_of(x: Value, axis: int, added: int = 0) -> int:
    if not -(x.rank + added) <= axis < x.rank + added:
        raise ModelError(f"there is no axis {axis} in a tensor of rank {x.rank + added}")
    return axis % (x.rank + added)


def fixed_size(x: Value, axis: int) -> int:
    if (size := x.size(axis_of(x, axis))) is None:
        raise ModelError(f"axis {axis} of one of its inputs must have a fixed size")
    return size


def activated(x: Value, activation: int) -> Value:
    """By the schema's ActivationFunctionType."""
    match activation:
        case 0:
            return x
        case 1:
            return x.apply("Relu")
        case 2:
            return x.apply("Clip", like(x, -1), like(x, 1))
        case 3:
            return x.apply("Clip", like(x, 0), like(x, 6))
        case 4:
            return x.apply("Tanh")
    raise ModelError(f"the fused activation number {activation} is not supported")
