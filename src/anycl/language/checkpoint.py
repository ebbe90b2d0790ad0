"""What a model's files hold, whichever format they are in. Tensors go by GGUF's names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from anycl.errors import ModelError
from anycl.execution.model_files import Files
from anycl.graph.dtypes import BFLOAT16_BITS, FLOAT16, FLOAT32
from anycl.language.architecture import Architecture
from anycl.language.tokenizer import Tokenizer

# As both formats name them.
FLOATS: dict[str, np.dtype] = {"F32": FLOAT32, "F16": FLOAT16, "BF16": BFLOAT16_BITS}


def for_arithmetic(dtype: np.dtype) -> np.dtype:
    """The same type, as one that NumPy and matrix units compute with."""
    return np.dtype(import_module("ml_dtypes").bfloat16) if dtype == BFLOAT16_BITS else dtype


def widened(values: np.ndarray) -> np.ndarray:
    if values.dtype == BFLOAT16_BITS:
        return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(FLOAT32)
    return values.astype(FLOAT32)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of a file. With a `block_format`, each row of `data` is the bytes of its blocks."""

    shape: tuple[int, ...]
    data: np.ndarray
    block_format: str | None = None

    def rows(self, start: int, count: int) -> "Tensor":
        return replace(self, shape=(count, *self.shape[1:]), data=self.data[start : start + count])


@dataclass(frozen=True, eq=False)
class Checkpoint:
    architecture: Architecture
    tensors: Mapping[str, Tensor]
    files: Files
    read_tokenizer: Callable[[], Tokenizer]
    generation: Mapping[str, Any]  # defaults for the options of `generate`
    has_adjacent_pairs: bool = False  # in a head. Otherwise a rotation's pair is half of its span apart
    norm_offset: float = 0.0  # what a norm's weights were stored less

    def tensor(self, name: str, *shape: int) -> Tensor:
        if name not in self.tensors:
            raise ModelError(f"the tensor {name} is missing")
        if (found := self.tensors[name]).shape != shape:
            raise ModelError(f"the tensor {name} has the shape {found.shape}, but the config needs {shape}")
        return found

    @property
    def vocabulary(self) -> int:
        """How many tokens have an embedding."""
        if (embeddings := self.tensors.get("token_embd.weight")) is None or len(embeddings.shape) != 2:
            raise ModelError("it has no token embeddings")
        return embeddings.shape[0]
