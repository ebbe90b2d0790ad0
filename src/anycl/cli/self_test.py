"""A numeric check of each kernel family on one device, against the NumPy device."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.gathering import scatter
from anycl.array.nn import packed
from anycl.array.nn.quantized import matmul_integer
from anycl.errors import Error
from anycl.graph import primitives
from anycl.graph.block_formats import GGUF_FORMATS
from anycl.runtime import Device, get_device
from anycl.runtime.child import Child, can_start_child, say

TIME_LIMIT = 120.0  # seconds, for each family

# Of the largest expected value. OpenCL allows some functions 16 units in the last place.
_TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}
_WINDOW: dict[str, Any] = {"strides": (1, 2), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}


@dataclass(frozen=True)
class Check:
    """A function of arrays of these shapes. Odd sizes reach the edges of tiles and groups."""

    function: Callable[..., Array]
    shapes: tuple[tuple[int, ...], ...]
    dtype: str = "float32"

    def run(self, device: Device) -> np.ndarray:
        random = np.random.default_rng(0)
        arrays = [
            xp.asarray(random.normal(size=shape).astype(self.dtype), device=device) for shape in self.shapes
        ]
        return np.asarray(self.function(*arrays))


def _integers(x: Array) -> Array:
    whole = xp.astype(x * 1024, np.int64)
    return whole * 10_000_019 // 7 + whole % 5


def _rows(x: Array) -> Array:
    return xp.take(x, xp.asarray([4, 0, -1, 4], device=x.device), axis=0)


def _sums_at(x: Array, rows: Array) -> Array:
    return scatter(x, [xp.asarray([4, 0, -1, 4], device=x.device)], rows, combine="sum")


def _solve(a: Array, b: Array) -> Array:
    return a.like(primitives.triangular_solve((a / 8).node, b.node, lower=True, unit_diagonal=True))


def _bytes_product(a: Array, b: Array) -> Array:
    a, b = (xp.astype(xp.clip(x * 64, -128, 127), np.int8) for x in (a, b))
    return matmul_integer(a, b)


def _packed_product(x: Array) -> Array:
    """Q6_K has the most parts: codes in two fields, and two scales in each step of 32."""
    blocks = np.random.default_rng(0).integers(0, 256, (19, GGUF_FORMATS["Q6_K"].size), np.uint8)
    blocks[:, -2:] = np.array([0.01], np.float16).view(np.uint8)  # the block's scale, which must be finite
    return packed.from_gguf("Q6_K", [blocks], x.device).linear(x)


CHECKS = {
    "element-wise": Check(lambda x, y: nn.gelu(x) * xp.tanh(40 * y) + xp.exp(y), ((5, 131), (131,))),
    "logarithms": Check(lambda x: xp.log1p(xp.abs(x)), ((263,),)),
    "integers": Check(_integers, ((263,),)),
    "float16": Check(lambda x, y: x * y, ((263,), (263,)), "float16"),
    "float64": Check(lambda x, y: xp.sum(xp.exp(x) * y), ((263,), (263,)), "float64"),
    "transpose": Check(lambda x: xp.concat([x.T, x.T[::-1]]), ((37, 19),)),
    "row reduction": Check(lambda x: xp.sum(x, axis=1), ((3, 1031),)),
    "column reduction": Check(lambda x: xp.max(x, axis=0), ((67, 21),)),
    "scan": Check(lambda x: xp.cumulative_sum(x, axis=1), ((3, 301),)),
    "softmax": Check(nn.softmax, ((5, 77),)),
    "layer norm": Check(lambda x: nn.normalize(x, 1, 1e-5), ((5, 77),)),
    "gather": Check(_rows, ((9, 13),)),
    "scatter": Check(_sums_at, ((9, 13), (4, 13))),
    "sort": Check(xp.argsort, ((3, 101),)),
    "matmul": Check(lambda a, b, bias: a @ b + bias, ((37, 29), (29, 43), (43,))),
    "matrix-vector": Check(xp.matmul, ((37, 131), (131,))),
    "8-bit matmul": Check(_bytes_product, ((19, 37), (37, 21))),
    "packed, one row": Check(_packed_product, ((1, 256),)),
    "packed, many rows": Check(_packed_product, ((11, 256),)),
    "Fourier transform": Check(lambda x: xp.abs(xp.fft.fft(x)), ((3, 120),)),
    "LU": Check(xp.linalg.solve, ((7, 7), (7, 2))),
    "triangular solve": Check(_solve, ((13, 13), (13, 5))),
    "attention": Check(lambda q, k, v: nn.softmax(q @ k.mT / 4) @ v, ((2, 19, 16), (2, 21, 16), (2, 21, 16))),
    "convolution": Check(functools.partial(nn.conv, **_WINDOW), ((1, 5, 9, 11), (7, 5, 3, 3))),
    "depthwise": Check(functools.partial(nn.conv, groups=6, **_WINDOW), ((1, 6, 9, 11), (6, 1, 3, 3))),
    "pooling": Check(lambda x: nn.pool(x, "max", window=(3, 3), **_WINDOW), ((1, 5, 9, 11),)),
}


@dataclass(frozen=True)
class Outcome:
    family: str
    passed: bool
    detail: str


def _families(device: Device) -> list[str]:
    return [
        family for family, check in CHECKS.items() if check.dtype != "float64" or device.capabilities.fp64
    ]


def self_test_in_child(device: Device) -> Iterator[Outcome]:
    """Run the self-test where a driver's crash or hang fails only the family that met it."""
    if not can_start_child():
        yield from self_test(device)
        return
    remaining = _families(device)
    while remaining:
        with Child(_report, device, remaining) as child:
            while remaining and (message := child.next_message(TIME_LIMIT)):
                del remaining[0]
                yield Outcome(**message)
            if child.hung:  # the others may well take as long
                yield Outcome(
                    remaining[0], False, f"it hung for {TIME_LIMIT:g} seconds, so the self-test ends here"
                )
                return
            if remaining:
                yield Outcome(remaining.pop(0), False, child.describe_crash())


def _report(device: Device, families: list[str]) -> None:
    for outcome in self_test(device, families):
        say(**asdict(outcome))


def self_test(device: Device, families: Iterable[str] = ()) -> Iterator[Outcome]:
    """Check these families in this process, or else all that the device should be able to run."""
    for family in families or _families(device):
        check = CHECKS[family]
        expected = check.run(get_device("numpy"))
        try:
            result = check.run(device)
        except Error as error:
            yield Outcome(family, False, str(error))
            continue
        wide = np.float64 if expected.dtype.kind == "f" else np.int64
        difference = (
            np.abs(result.astype(wide) - expected.astype(wide)).max() / np.abs(expected.astype(wide)).max()
        )
        yield Outcome(
            family, bool(difference <= _TOLERANCES.get(expected.dtype.name, 0)), f"error {difference:.1e}"
        )
