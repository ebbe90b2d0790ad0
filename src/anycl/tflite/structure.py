"""A TFLite file once it has been read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Quantization:
    """An integer stands for `scale * (integer - zero)`. Of several scales, each serves a slice of `axis`."""

    scales: np.ndarray
    zeros: np.ndarray
    axis: int

    def permuted(self, axes: tuple[int, ...]) -> "Quantization":
        return replace(self, axis=axes.index(self.axis))

    def key(self) -> tuple[Any, ...] | None:
        """Equal for tensors between which integers can be moved as they are."""
        return (self.scales[0], self.zeros[0], self.zeros.dtype) if len(self.scales) == 1 else None

    def real(self, integers: np.ndarray) -> np.ndarray:
        shape = [-1 if axis == self.axis else 1 for axis in range(integers.ndim)]
        steps = integers.astype(np.float64) - self.zeros.reshape(shape)
        with np.errstate(over="ignore"):
            return np.asarray(steps * self.scales.reshape(shape), np.float32)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]  # None for a size that may vary. Empty also where the rank is not known
    data: np.ndarray | None
    quantization: Quantization | None
    is_state: bool


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str  # such as "CONV_2D", or a custom operator's name
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]  # by the schema's names, and `version` and `custom_options`

    def subgraphs(self) -> list[int]:
        return [value for name, value in self.options.items() if name.endswith("subgraph_index")]


@dataclass(frozen=True, eq=False)
class Subgraph:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
