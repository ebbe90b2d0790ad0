"""The attributes that say how a window moves, which convolution and pooling share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from anycl.array.core import Array
from anycl.errors import InputError, ModelError
from anycl.graph.sizes import Size, divide_up
from anycl.onnx.limits import LARGEST_WINDOW

Pads = list[tuple[Size, Size]]


@dataclass(frozen=True)
class Movement:
    """One entry of each for every spatial axis."""

    window: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]

    @classmethod
    def of(
        cls, x: Array, window: Sequence[Size], strides: Sequence[int] = (), dilations: Sequence[int] = ()
    ) -> "Movement":
        ones = (1,) * len(window)
        result = cls(tuple(map(int, window)), strides or ones, dilations or ones)
        fits = x.ndim - 2 == len(window) == len(result.strides) == len(result.dilations) > 0
        if not fits or min(*result.window, *result.strides, *result.dilations) < 1:
            raise InputError(
                f"a window of {list(window)} with strides {list(result.strides)} and dilations "
                f"{list(result.dilations)} does not suit a tensor of shape {x.shape}"
            )
        if max(math.prod(result.spans), math.prod(result.strides)) > LARGEST_WINDOW:
            raise ModelError(
                f"a window that spans {result.spans} in strides of {list(result.strides)} "
                f"is past the limit of {LARGEST_WINDOW:,} elements"
            )
        return result

    @property
    def spans(self) -> list[int]:
        return [(width - 1) * step + 1 for width, step in zip(self.window, self.dilations, strict=True)]


def paired(pads: Sequence[Size], rank: int) -> Pads:
    """ONNX lists all the beginnings, and then all the ends."""
    if pads and len(pads) != 2 * rank:
        raise InputError(f"{rank} spatial axes need {2 * rank} pads, got {list(pads)}")
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def is_same(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InputError(f"auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, got {auto_pad!r}")
    return auto_pad.startswith("SAME")


def window_pads(x: Array, movement: Movement, pads: Sequence[int], auto_pad: str) -> Pads:
    """The padding before and after each spatial axis."""
    if not is_same(auto_pad):
        return paired(() if auto_pad == "VALID" else pads, x.ndim - 2)
    return [
        halves(max((divide_up(size, stride) - 1) * stride + span - size, 0), auto_pad)
        for size, stride, span in zip(x.shape[2:], movement.strides, movement.spans, strict=True)
    ]
