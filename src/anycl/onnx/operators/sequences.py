"""Sequences of tensors, and optional values."""

from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.core import Array, evaluate, known_values
from anycl.array.promotion import checked_axis
from anycl.errors import BoundsError, InputError, ModelError
from anycl.graph.dtypes import INT64
from anycl.onnx.limits import LONGEST_SEQUENCE
from anycl.onnx.operators.slicing import pieces
from anycl.onnx.registry import operator
from anycl.onnx.values import Tensor, Value, known_scalar

Tensors = tuple[Any, ...]

_MOST_JOINED = 16


def joined(parts: list[Any], axis: int, *, new_axis: bool) -> Any:
    """Concatenate or stack any number of tensors, a few at a time, so that all lengths share a few plans."""
    if isinstance(parts[0], np.ndarray):
        return np.stack(parts, axis) if new_axis else np.concatenate(parts, axis)
    if new_axis:
        parts = [xp.expand_dims(part, axis) for part in parts]
    while len(parts) > _MOST_JOINED:
        starts = range(0, len(parts), _MOST_JOINED)
        parts = [xp.concat(parts[start : start + _MOST_JOINED], axis=axis) for start in starts]
        for part in parts:
            evaluate(part)
    return xp.concat(parts, axis=axis)


def _position(sequence: Tensors, position: Array | None, last: int) -> int:
    place = last if position is None else int(known_scalar(position))
    if not -len(sequence) <= place <= last or last < 0:
        raise BoundsError(f"position {place} is out of range for a sequence of {len(sequence)} tensors")
    return place + len(sequence) if place < 0 else place


@operator("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1) -> tuple[Tensors]:
    return ((),)


@operator("SequenceConstruct", since=11)
def sequence_construct(*tensors: Tensor) -> tuple[Tensors]:
    return (tensors,)


@operator("SequenceLength", since=11)
def sequence_length(sequence: Tensors) -> Array:
    return xp.full((), len(sequence), dtype=INT64)


@operator("SequenceAt", since=11)
def sequence_at(sequence: Tensors, position: Array) -> Tensor:
    return sequence[_position(sequence, position, len(sequence) - 1)]


@operator("SequenceInsert", since=11)
def sequence_insert(sequence: Tensors, tensor: Tensor, position: Array | None = None) -> tuple[Tensors]:
    place = _position(sequence, position, len(sequence))
    return ((*sequence[:place], tensor, *sequence[place:]),)


@operator("SequenceErase", since=11)
def sequence_erase(sequence: Tensors, position: Array | None = None) -> tuple[Tensors]:
    place = _position(sequence, position, len(sequence) - 1)
    return (sequence[:place] + sequence[place + 1 :],)


@operator("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Tensor:
    if not sequence:
        raise InputError("an empty sequence has nothing to join")
    return joined(list(sequence), axis, new_axis=bool(new_axis))


@operator("SplitToSequence", since=11)
def split_to_sequence(
    x: Array | np.ndarray, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> tuple[Tensors]:
    axis = checked_axis(axis, x.ndim)
    if split is not None and split.ndim:
        lengths = known_values(split)
    else:
        length = 1 if split is None else known_scalar(split)
        if length < 1:
            raise InputError(f"the length of a piece must be positive, got {length}")
        count, rest = int(x.shape[axis] // length), x.shape[axis] % length
        if count > LONGEST_SEQUENCE:
            raise ModelError(f"a sequence of {count} tensors is past the limit of {LONGEST_SEQUENCE:,}")
        lengths = [length] * count + ([rest] if rest else [])
    parts: list[Any]
    parts = pieces(x, lengths, axis) if isinstance(x, Array) else np.split(x, np.cumsum(lengths), axis)[:-1]
    if split is None and not keepdims:
        first: Any = (*[slice(None)] * axis, 0, ...)
        parts = [part[first] for part in parts]
    return (tuple(parts),)


@operator("Optional", since=15)
def optional(value: Value = None, *, type: Any = None) -> tuple[Value]:
    return (value,)


@operator("OptionalHasElement", since=15)
def optional_has_element(value: Value = None) -> Array:
    return xp.full((), value is not None)


@operator("OptionalGetElement", since=15)
def optional_get_element(value: Value) -> tuple[Value]:
    if value is None:
        raise InputError("the optional value is empty")
    return (value,)
