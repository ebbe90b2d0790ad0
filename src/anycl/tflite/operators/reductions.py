"""Operators that work along axes."""

from functools import partial

import numpy as np

from anycl.onnx.builder import Value
from anycl.tflite.registry import axis_of, converts, integers, known

_REDUCTIONS = {
    "MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_PROD": "ReduceProd", "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin", "REDUCE_ANY": "ReduceMax", "REDUCE_ALL": "ReduceMin",
}  # fmt: skip


def _reduce(operator: str, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    chosen = sorted({axis_of(x, axis) for axis in known(axes)}) if x.rank else []
    return x.apply(operator, chosen, keepdims=int(keep_dims)) if chosen else x


def _position(operator: str, x: Value, axis: Value) -> Value:
    return x.apply(operator, axis=axis_of(x, *known(axis)), keepdims=0)


for _kind, _operator in _REDUCTIONS.items():
    converts(_kind)(partial(_reduce, _operator))
converts("ARG_MAX")(partial(_position, "ArgMax"))
converts("ARG_MIN")(partial(_position, "ArgMin"))


@converts("TOPK_V2")
def top_k(x: Value, count: Value) -> list[Value]:
    wanted = integers(count).reshape(1) if count.array is None else np.array(known(count))
    return x.graph.nodes("TopK", [x, wanted], 2)


@converts("CUMSUM")
def cumulative_sum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return x.apply("CumSum", axis_of(x, *known(axis)), exclusive=int(exclusive), reverse=int(reverse))
