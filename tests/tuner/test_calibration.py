"""Calibration at first use. Its timings and its clock are made up, so that what it chooses is certain."""

import dataclasses
import itertools
from types import SimpleNamespace

import pytest

import anycl.array as xp
from anycl.compiler import calibration, comparison
from anycl.errors import DeviceError
from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.tuning.results import CALIBRATION, results_for
from anycl.runtime import OpenCLDevice, tuning_files
from anycl.runtime.gpu_families import UNKNOWN
from anycl.runtime.tuning_files import Entry
from tests.comparing import check, random

pytestmark = [pytest.mark.gpu_form, pytest.mark.large]

DEFAULT, SMALLER = "portable 64x64x8/8x4", "portable 32x64x16/4x4"


@pytest.fixture
def new_process(gpu, monkeypatch):
    """Gives a GPU as a new process would find it, on which any product is large enough to calibrate for."""
    monkeypatch.setenv("ANYCL_CALIBRATE", "1")
    monkeypatch.setattr(calibration, "_LEAST_WORK", 10**5)
    monkeypatch.setattr(calibration, "time", SimpleNamespace(monotonic=lambda: 0))
    unknown = {"vendor": "other", "architecture": "", "gpu_family": UNKNOWN, "compute_units": 1}
    capabilities = dataclasses.replace(gpu.capabilities, **unknown)
    if [str(tile) for tile in PORTABLE.leaders("float32", capabilities)] != [DEFAULT, SMALLER]:
        pytest.skip("the device cannot run both tiles")

    def device(**changes):
        made = OpenCLDevice(gpu.handle, gpu.facts, dataclasses.replace(capabilities, **changes))
        made.kind = "gpu"
        return made

    return device


@pytest.fixture
def timings(monkeypatch):
    """The seconds that each tile is said to take, and the tiles that have been timed."""
    given = SimpleNamespace(seconds={DEFAULT: 2.0, SMALLER: 1.0}, timed=[])

    def seconds(trial, alternative, best):
        given.timed.append(alternative.choice)
        return given.seconds[alternative.choice]

    monkeypatch.setattr(comparison, "_seconds", seconds)
    return given


def tile_of_a_product(device, side=256):
    report = check(xp.matmul, device, random(side, 32), random(32, side, seed=1)).report
    return report.steps[0].description.partition("[")[2].rstrip("]")


def stored():
    return [entry.choice for entry in tuning_files.user_entries() if entry.kind == CALIBRATION]


def test_the_faster_tile_applies_at_once_and_is_timed_only_once(new_process, timings):
    assert tile_of_a_product(new_process()) == SMALLER and stored() == [SMALLER]
    timings.timed.clear()
    assert tile_of_a_product(new_process()) == SMALLER and not timings.timed


def test_a_slight_gain_keeps_the_default(new_process, timings):
    timings.seconds[SMALLER] = 1.95
    assert tile_of_a_product(new_process()) == DEFAULT and stored() == [DEFAULT]


def test_a_faster_tile_with_a_wrong_result_is_not_taken(new_process, timings, monkeypatch):
    result = comparison._result
    monkeypatch.setattr(
        comparison, "_result", lambda trial, way: result(trial, way) + (way.choice == SMALLER)
    )
    assert tile_of_a_product(new_process()) == DEFAULT and stored() == [DEFAULT]


def test_no_tile_is_built_once_time_is_short(new_process, timings, monkeypatch):
    monkeypatch.setattr(calibration, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    assert tile_of_a_product(new_process()) == DEFAULT and set(timings.timed) == {DEFAULT}


def test_without_a_place_for_its_result_nothing_is_timed(new_process, timings):
    tuning_files.user_folder().write_text("a file in the folder's place")
    assert tile_of_a_product(new_process()) == DEFAULT and not timings.timed


@pytest.mark.parametrize("error", [KeyboardInterrupt, DeviceError])
def test_a_calibration_that_is_cut_short_is_left_to_a_later_process(new_process, monkeypatch, caplog, error):
    def fail(*_):
        assert stored() == [DEFAULT]  # what a process that died here would leave
        raise error("out of memory")

    monkeypatch.setattr(comparison, "_seconds", fail)
    if error is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            tile_of_a_product(new_process())
    else:
        assert tile_of_a_product(new_process()) == DEFAULT and "could not be calibrated" in caplog.text
    assert not stored()


def test_a_calibration_that_loses_the_device_is_not_repeated(new_process, monkeypatch):
    def reset(trial, *_):
        from anycl.runtime.opencl import error_of

        raise trial.device.open().stream.fail(error_of("clFinish", -5))

    monkeypatch.setattr(comparison, "_seconds", reset)
    with pytest.raises(DeviceError, match="reset the device"):
        tile_of_a_product(new_process())
    assert tile_of_a_product(new_process()) == DEFAULT and stored() == [DEFAULT]


def test_a_driver_that_refuses_the_large_tiles_is_asked_only_once(new_process, timings):
    def refuse(sources):
        raise DeviceError("too large")

    device = new_process()
    device.build = refuse
    assert not calibration.calibrate(device)
    assert stored() == [DEFAULT] and not timings.timed


@pytest.mark.parametrize("reason", ["switched off", "small work", "simulated", "tuned", "shipped"])
def test_when_there_is_no_calibration(new_process, timings, monkeypatch, reason):
    device = new_process(**{"vendor": "nvidia", "architecture": "sm_90"} if reason == "shipped" else {})
    if reason == "switched off":
        monkeypatch.setenv("ANYCL_CALIBRATE", "0")
    elif reason == "simulated":
        device = device.simulating(device.capabilities)
        device.kind = "gpu"
    elif reason == "tuned":
        tuning_files.save([Entry.of(device, "matmul portable float32 dl", (1, 9, 9, 9), DEFAULT)])
    tile_of_a_product(device, 32 if reason == "small work" else 256)
    assert not timings.timed and not stored()


def test_shipped_results_can_be_turned_off(new_process, timings, monkeypatch):
    device = new_process(vendor="nvidia", architecture="sm_90")
    assert any(results_for(device).groups)
    monkeypatch.setenv("ANYCL_SHIPPED_TUNING", "0")
    assert not any(results_for(device).groups)
    assert tile_of_a_product(device) == SMALLER
