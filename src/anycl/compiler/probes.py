"""Finds out which matrix units work, by building a product on each and checking its result."""

import logging
from functools import cache

import numpy as np

from anycl.compiler.trial import Trial
from anycl.errors import DeviceError
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul import gpu
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.units.registry import candidates
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities, Device, OpenCLDevice, disk_cache

_log = logging.getLogger(__name__)
# More than one tile and one ring of stages, and a multiple of neither.
_ROWS, _COLUMNS, _DEPTH = 136, 264, 456


def matrix_unit(device: Device, arithmetic: str, capabilities: Capabilities) -> Unit | None:
    """The best unit that works on this device, if any does."""
    assert isinstance(device, OpenCLDevice)
    return _working_unit(device, arithmetic, capabilities)


@cache
def _working_unit(device: OpenCLDevice, arithmetic: str, capabilities: Capabilities) -> Unit | None:
    for unit in candidates(arithmetic, capabilities):
        kernel = _probe(arithmetic, unit, capabilities)
        entry = disk_cache.entry_name("probe", device.facts.identity, kernel.source.name)
        if disk_cache.read(entry) is None:
            if cause := _failure(device, arithmetic, kernel):
                message = "%s cannot use %s for %s, so such products are slower: %s"
                _log.warning(message, device.name, unit.name, arithmetic, cause)
                continue
            disk_cache.write(entry, b"passed")
        return unit
    return None


def _probe(arithmetic: str, unit: Unit, capabilities: Capabilities) -> Kernel:
    if arithmetic == "bfloat16":
        import ml_dtypes  # noqa: F401  # teaches NumPy the name
    dtype = FLOAT32 if arithmetic == "tf32" else np.dtype(arithmetic)
    a, b = Field.fresh((_ROWS, _DEPTH), dtype), Field.fresh((_DEPTH, _COLUMNS), dtype, (1, 0))
    output = Field.fresh((1, _ROWS, _COLUMNS), computed_as(dtype))
    problem, tile = Problem(a, b, output.dtype), unit.probe_tile(arithmetic, capabilities)
    kind, epilogue = gpu.kind_of(problem, arithmetic, unit.name), Epilogue.plain(output, output.dtype)
    return gpu.multiply_with(problem, kind, tile, 1, epilogue, capabilities)[0]


def _failure(device: OpenCLDevice, arithmetic: str, kernel: Kernel) -> str | None:
    a, b, *_, output = kernel.pointers
    try:
        trial = Trial(device)
        device.enqueue(trial.bind([kernel]))
        found, left, right = (trial.read(pointer.memory).astype(np.float64) for pointer in (output, a, b))
    except DeviceError as error:
        return str(error)
    expected = left.reshape(_ROWS, _DEPTH) @ right.reshape(_COLUMNS, _DEPTH).T
    tolerance = {"tf32": 3e-3, "float64": 1e-13}.get(arithmetic, 1e-5) * np.abs(expected).max()
    return None if np.abs(found - expected.reshape(-1)).max() <= tolerance else "it answers wrongly"
