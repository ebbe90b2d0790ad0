"""Operators that work element by element."""

from collections.abc import Callable
from functools import partial, reduce

from onnx import TensorProto

from anycl.onnx.builder import Value
from anycl.tflite.registry import activated, converts, like

_SAME_IN_ONNX = {
    "ABS": "Abs", "ADD": "Add", "BITWISE_XOR": "BitwiseXor", "CEIL": "Ceil", "COS": "Cos", "DIV": "Div",
    "ELU": "Elu", "EQUAL": "Equal", "EXP": "Exp", "FLOOR": "Floor", "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual", "HARD_SWISH": "HardSwish", "LESS": "Less", "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log", "LOGICAL_AND": "And", "LOGICAL_NOT": "Not", "LOGICAL_OR": "Or", "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max", "MINIMUM": "Min", "MUL": "Mul", "NEG": "Neg", "POW": "Pow", "PRELU": "PRelu",
    "RELU": "Relu", "ROUND": "Round", "SELECT_V2": "Where", "SIGN": "Sign", "SIN": "Sin", "SQRT": "Sqrt",
    "SUB": "Sub", "TANH": "Tanh",
}  # fmt: skip
_SPELT_OUT: dict[str, Callable[..., Value]] = {
    "NOT_EQUAL": lambda x, y: x.apply("Equal", y).apply("Not"),
    "RELU6": lambda x: activated(x, 3),
    "RELU_0_TO_1": lambda x: x.apply("Clip", 0.0, 1.0),
    "RELU_N1_TO_1": lambda x: activated(x, 2),
    "RSQRT": lambda x: x.apply("Sqrt").apply("Reciprocal"),
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda x, y: (difference := x - y) * difference,
}


def _applied(operator: str, x: Value, *others: Value) -> Value:
    return x.apply(operator, *others)


for _kind, _operator in _SAME_IN_ONNX.items():
    converts(_kind)(partial(_applied, _operator))
for _kind, _function in _SPELT_OUT.items():
    converts(_kind)(_function)


@converts("ADD_N")
def add_all(*terms: Value) -> Value:
    return reduce(Value.__add__, terms)


@converts("CAST", keeps_integers=True)
@converts("DENSIFY", "DEQUANTIZE", "QUANTIZE")
def retype(x: Value) -> Value:
    """All the work is in bringing the result to its declared type."""
    return x


@converts("GELU")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return x.apply("Gelu", approximate="tanh" if approximate else "none")


@converts("LEAKY_RELU")
def leaky_relu(x: Value, *, alpha: float = 0.0) -> Value:
    return x.apply("LeakyRelu", alpha=alpha)


def _is_float(x: Value) -> bool:
    return x.element_type in (TensorProto.FLOAT, TensorProto.DOUBLE)


@converts("FLOOR_MOD")
def floor_mod(x: Value, y: Value) -> Value:
    if not _is_float(x):
        return x.apply("Mod", y)
    rest = x.apply("Mod", y, fmod=1)
    return (rest * y.apply("Sign")).apply("Less", like(x, 0)).apply("Where", rest + y, rest)


@converts("FLOOR_DIV")
def floor_divide(x: Value, y: Value) -> Value:
    return (x / y).apply("Floor") if _is_float(x) else (x - floor_mod(x, y)) / y


@converts("SELECT")
def select(condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions chooses whole rows."""
    if condition.rank == 1 < x.rank:
        condition = condition.apply("Unsqueeze", list(range(1, x.rank)))
    return condition.apply("Where", x, y)
