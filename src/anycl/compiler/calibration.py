"""Times a few large tiles once on a GPU that nobody has tuned. Its other tiles follow from the best."""

import logging
import os
import time
from weakref import WeakSet

from anycl.compiler.comparison import tune_one
from anycl.compiler.steps import Program
from anycl.errors import DeviceError, InputError
from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import current
from anycl.kernels import gpu_products
from anycl.kernels.codegen.builder import Alternative, Kernel
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.tuning.results import CALIBRATION, results_for
from anycl.runtime import OpenCLDevice, tuning_files
from anycl.runtime.progress import Stage
from anycl.runtime.tuning_files import Entry

_log = logging.getLogger(__name__)
_PRODUCTS = "matmul portable float32"  # how the kinds that a calibration affects begin
_LEAST_WORK = 10**9  # operations in a plan's products, below which no tile gains what a calibration costs
_BUILD_SECONDS = 3.0  # which leaves time to run and check the tiles within five
_CLEAR_GAIN = 1.05  # for one product to speak for all
# Each core gets six of the largest tiles, which leaves none idle whether it runs one, two or three at a time.
_ROWS_FOR_A_CORE, _COLUMNS, _DEPTH = 128, 768, 512

_tried: WeakSet[OpenCLDevice] = WeakSet()


def calibrated_for(program: Program, device: OpenCLDevice) -> bool:
    """Calibrate if this is the first large work of the device, and say whether that changed its tiles."""
    if device.kind != "gpu" or device.is_simulated or os.environ.get("ANYCL_CALIBRATE") == "0":
        return False
    work = sum(
        current(step.work)
        for step in program.steps
        if isinstance(step, Kernel) and step.tunable and step.tunable.kind.startswith(_PRODUCTS)
    )
    if work < _LEAST_WORK or device in _tried:
        return False
    _tried.add(device)
    return not _has_results(device) and calibrate(device)


def _has_results(device: OpenCLDevice) -> bool:
    """Those of the vendor's other architectures do not count."""
    return any(
        entry.kind.startswith((_PRODUCTS, CALIBRATION))
        and (entry.device == device.name or entry.architecture == device.capabilities.architecture)
        for group in results_for(device).groups
        for entry in group
    )


def calibrate(device: OpenCLDevice) -> bool:
    """Store the best large tile, and say whether it is another than the family's."""
    own_tile = PORTABLE.leaders("float32", device.capabilities)[0]
    default = best = Entry.of(device, CALIBRATION, (), str(own_tile))
    try:
        # This comes first, so that a driver which ends the process or loses the device does so only once.
        provisional = tuning_files.save([default])
    except InputError as error:
        _log.info("%s is not calibrated, as every process would do it again: %s", device.name, error)
        return False
    _log.info("Calibrating %s", device.name)
    try:
        with Stage("calibrating the GPU"):
            if tiles := _built_alternatives(device):
                # A GPU's clock rises as it works, so the first is timed again at the end.
                turns = [*tiles[1:], tiles[0]]
                best = tune_one(device, (CALIBRATION, ()), 1, tiles[0], turns, clear_gain=_CLEAR_GAIN).entry
        tuning_files.save([best])
    except (DeviceError, InputError) as error:
        _log.warning("%s could not be calibrated, and keeps its default tiles: %s", device.name, error)
        return False
    finally:
        if not device.open().stream.failure:
            provisional.unlink(missing_ok=True)
    return best.choice != default.choice


def _built_alternatives(device: OpenCLDevice) -> list[Alternative]:
    """One product on each tile that the driver accepts, for as long as there is time to build another."""
    capabilities, start = device.capabilities, time.monotonic()
    rows = _ROWS_FOR_A_CORE * capabilities.cores
    problem = Problem(Field.fresh((rows, _DEPTH), FLOAT32), Field.fresh((_DEPTH, _COLUMNS), FLOAT32), FLOAT32)
    kind = gpu_products.kind_of(problem, "float32", PORTABLE.name)
    epilogue = Epilogue.plain(Field.fresh((1, rows, _COLUMNS), FLOAT32), FLOAT32)
    alternatives, longest = [], 0.0
    for tile in PORTABLE.leaders("float32", capabilities):
        before = time.monotonic()
        if before + longest > start + _BUILD_SECONDS:
            break
        kernels = gpu_products.multiply_with(problem, kind, tile, 1, epilogue, capabilities)
        try:
            device.build(kernel.source for kernel in kernels)
            alternatives.append(Alternative(str(tile), 1, kernels))
        except DeviceError as error:
            _log.info("%s cannot run: %s", tile, error)
        longest = max(longest, time.monotonic() - before)
    return alternatives
