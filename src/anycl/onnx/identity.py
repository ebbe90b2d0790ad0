"""Names a model by its contents, so that stored plans serve it wherever it came from, and no other."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from anycl.execution.model_files import Files
from anycl.onnx.structure import Graph
from anycl.runtime import disk_cache

_LARGE_WEIGHT = 1 << 20  # bytes


def identity_of(graph: Graph, files: Files) -> str:
    """Hashing takes as long as loading, so the result is cached under the stamps of the model's files."""
    entry = files.stamps and all(files.stamps) and disk_cache.entry_name("model", files.stamps)
    if entry and (known := disk_cache.read(entry)):
        return known.decode()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return value.shape, value.tolist()
            digest = hashlib.sha256(np.ravel(value).view(np.uint8).data).digest()
            if value.nbytes > _LARGE_WEIGHT:
                files.release_pages()
            return value.dtype, value.shape, digest
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [item if type(item) is str else plain(item) for item in value]
        return plain(vars(value)) if dataclasses.is_dataclass(value) else value

    files.check_unchanged()
    identity = hashlib.sha256(repr(plain(graph)).encode()).hexdigest()
    if entry:
        disk_cache.write(entry, identity.encode(), quiet=True)
    return identity
