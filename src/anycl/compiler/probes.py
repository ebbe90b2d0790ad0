"""Finds out which matrix units work, by building a product on each and checking its result."""

import logging
from contextlib import suppress
from functools import cache

import numpy as np

from anycl.compiler.trial import Trial
from anycl.errors import DeviceError
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul import gpu, nvidia
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.matmul.tiles import space
from anycl.runtime import Capabilities, Device, OpenCLDevice, disk_cache

_log = logging.getLogger(__name__)
# More than one tile and one ring of stages, and a multiple of neither.
_ROWS, _COLUMNS, _DEPTH = 136, 264, 456


def matrix_units(device: Device, arithmetic: str, capabilities: Capabilities) -> tuple[str, ...]:
    """Those of `nvidia.possible_units` that work on this device."""
    assert isinstance(device, OpenCLDevice)
    return _working_units(device, arithmetic, capabilities)


@cache
def _working_units(device: OpenCLDevice, arithmetic: str, capabilities: Capabilities) -> tuple[str, ...]:
    possible = nvidia.possible_units(arithmetic, capabilities)
    probes = {unit: _probe(arithmetic, unit, capabilities) for unit in possible}
    entries = {
        unit: disk_cache.entry_name("probe", device.facts.identity, kernel.source.name)
        for unit, kernel in probes.items()
    }
    untried = [unit for unit in possible if disk_cache.read(entries[unit]) is None]
    with suppress(DeviceError):  # together they build sooner, and one that fails does so again below
        device.build([probes[unit].source for unit in untried])
    for unit in untried:
        if cause := _failure(device, arithmetic, probes[unit]):
            _log.warning(
                "%s cannot use %s for %s, so such products are slower: %s",
                device.name,
                unit,
                arithmetic,
                cause,
            )
            return tuple(possible[: possible.index(unit)])  # each builds on those before it
        disk_cache.write(entries[unit], b"passed")
    return tuple(possible)


def _probe(arithmetic: str, unit: str, capabilities: Capabilities) -> Kernel:
    if arithmetic == "bfloat16":
        import ml_dtypes  # noqa: F401  # teaches NumPy the name
    dtype = FLOAT32 if arithmetic == "tf32" else np.dtype(arithmetic)
    a, b = Field.fresh((_ROWS, _DEPTH), dtype), Field.fresh((_DEPTH, _COLUMNS), dtype, (1, 0))
    output = Field.fresh((1, _ROWS, _COLUMNS), computed_as(dtype))
    problem, units = Problem(a, b, output.dtype), (unit,) if unit == "mma" else ("wgmma", unit)
    # The smallest, which is the quickest to build, of those that use the unit.
    tiles = [tile for tile in space(arithmetic, units, capabilities) if unit == "mma" or tile.loaders]
    tile = min(tiles, key=lambda tile: tile.rows * tile.columns)
    kind, epilogue = gpu.kind_of(problem, arithmetic, units), Epilogue.plain(output, output.dtype)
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
