"""Finds out which matrix units work, by building a product on each and checking its result."""

import logging
from functools import cache

import numpy as np

from anycl.compiler.trial import Trial
from anycl.errors import DeviceError
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.kernels.fields import Epilogue, Field
from anycl.kernels.matmul import gpu, nvidia
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.matmul.tiles import space
from anycl.runtime import Capabilities, Device, OpenCLDevice, disk_cache

_log = logging.getLogger(__name__)
_ROWS, _COLUMNS, _DEPTH = (
    136,
    264,
    456,
)  # more than one tile and one ring of stages, and a multiple of neither


def matrix_units(device: Device, arithmetic: str, capabilities: Capabilities) -> tuple[str, ...]:
    """The units that multiply in `arithmetic` on this device, slowest first."""
    assert isinstance(device, OpenCLDevice)
    possible = nvidia.possible_units(arithmetic, capabilities)
    return tuple(unit for unit in possible if _works(device, arithmetic, unit, capabilities))


@cache
def _works(device: OpenCLDevice, arithmetic: str, unit: str, capabilities: Capabilities) -> bool:
    if arithmetic == "bfloat16":
        import ml_dtypes  # noqa: F401  # teaches NumPy the name
    dtype = FLOAT32 if arithmetic == "tf32" else np.dtype(arithmetic)
    a, b = Field.fresh((_ROWS, _DEPTH), dtype), Field.fresh((_DEPTH, _COLUMNS), dtype, (1, 0))
    output = Field.fresh((1, _ROWS, _COLUMNS), computed_as(dtype))
    problem, tile = Problem(a, b, output.dtype), next(iter(space(arithmetic, (unit,), capabilities)))
    kind = gpu.kind_of(problem, arithmetic, (unit,))
    kernels = gpu.multiply_with(problem, kind, tile, 1, Epilogue.plain(output, output.dtype), capabilities)
    entry = disk_cache.entry_name("probe", device.facts.identity, kernels[0].source.name)
    if disk_cache.read(entry) is not None:
        return True
    try:
        trial = Trial(device)
        device.enqueue(trial.bind(kernels))
        found, left, right = (trial.read(field.memory).astype(np.float64) for field in (output, a, b))
    except DeviceError as error:
        _log.warning(
            "%s cannot use %s for %s, so such products are slower: %s", device.name, unit, arithmetic, error
        )
        return False
    expected = left.reshape(_ROWS, _DEPTH) @ right.reshape(_COLUMNS, _DEPTH).T
    tolerance = {"tf32": 3e-3, "float64": 1e-13}.get(arithmetic, 1e-5) * np.abs(expected).max()
    if not np.abs(found - expected.reshape(-1)).max() <= tolerance:
        _log.warning("%s answers wrongly with %s for %s, so that is not used.", device.name, unit, arithmetic)
        return False
    disk_cache.write(entry, b"passed")
    return True
