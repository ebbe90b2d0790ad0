"""The probes of matrix units, with emulated units and given timings."""

import os
import time
import uuid

import numpy as np
import pytest

import anycl.array as xp
from anycl.compiler import probes
from anycl.kernels.matmul.portable import Portable
from anycl.kernels.units.registry import UNITS
from anycl.kernels.units.unit import Unit
from tests.comparing import check, random
from tests.conftest import device_named
from tests.kernels.emulated_units import SMALL, Emulated, emulated

pytestmark = [pytest.mark.gpu_form, pytest.mark.large]


class Plain(Portable, Unit):
    """The portable tile as a unit, with a fault that shows only in the child."""

    arithmetics = ("float16",)

    def __init__(self, name, fault=None, *, proven=False, builds_on=()):
        self.name, self.fault, self.proven, self.builds_on = name, fault, proven, builds_on
        self.parent = os.getpid()

    def exists(self, arithmetic, capabilities):
        return True

    def is_proven(self, capabilities):
        return self.proven

    def product_kernel(self, tiling):
        if self.fault and os.getpid() != self.parent:
            self.fault()
        return super().product_kernel(tiling)


class WithoutExchanges(Emulated):
    def declare_instruction(self, builder, arithmetic):
        super().declare_instruction(builder, arithmetic)
        builder.function("#undef EXCHANGED\n#define EXCHANGED(value, distance) (value)")


def hang():
    time.sleep(100)


def is_portable(kernel):
    return kernel.variant.startswith("portable")


def unit_is_faster(device, kernel):
    return 3.0 if is_portable(kernel) else 1.0


def unit_is_slower(device, kernel):
    return 1.0 if is_portable(kernel) else 2.0


@pytest.fixture
def gpu(real_device):
    device = real_device if real_device.capabilities.uses_work_groups else device_named("opencl-gpu-form")
    if device.capabilities.max_group_size < 256:
        pytest.skip("the device's groups are too small")
    return device


@pytest.fixture
def offer(monkeypatch):
    """Gives the device these units, on which it has no verdicts yet. The result lists the children."""

    def offer(*units, timer=unit_is_faster):
        children, start = [], probes.Child
        monkeypatch.setattr(probes, "Child", lambda *call: children.append(call) or start(*call))
        monkeypatch.setattr(probes, "candidates", lambda name, _: list(units) * (name == "float16"))
        monkeypatch.setattr(probes, "shortest_seconds", timer)
        monkeypatch.setattr(probes, "_VERSION", uuid.uuid4().hex)
        for unit in units:
            monkeypatch.setitem(UNITS, unit.name, unit)
        probes._probe.cache_clear()
        return children

    yield offer
    probes._probe.cache_clear()


def without_attention(name, **changes):
    return emulated(name, shapes=SMALL, attention_keys=(), **changes)


def chosen(device):
    return probes.matrix_unit(device, "float16", device.capabilities)


def multiplied(device):
    inputs = random(37, 40, dtype=np.float16), random(40, 24, dtype=np.float16)
    return check(xp.matmul, device, *inputs, tolerance=2e-3).report.steps[-1].description


def test_a_planted_layout_fault_makes_the_probe_fall_back(gpu, offer, caplog):
    units = without_attention("wmma-gfx11", alternates=False), without_attention("wmma-gfx12")
    children = offer(*units)
    assert chosen(gpu) is units[1]
    assert "falls back from wmma-gfx11 for float16: it answers wrongly" in caplog.text
    assert list(map(str, probes.unit_verdicts(gpu))) == [
        "wmma-gfx11, float16: not used: it answers wrongly (matmul)",
        "wmma-gfx12, float16: works, at 3.0 times the portable tile's speed",
    ]
    assert len(children) == 1  # for both units, and the verdicts were read again from the disk


@pytest.mark.slow
def test_a_unit_that_is_slower_than_the_portable_tile_is_not_used(gpu, offer, caplog):
    children = offer(without_attention("wmma-gfx12"), timer=unit_is_slower)
    assert "[portable " in multiplied(gpu)
    assert "it runs at 0.50 of the portable tile's speed" in caplog.text
    assert probes.unit_verdicts(gpu, refresh=True)[0].speedup == 0.5 and len(children) == 2


@pytest.mark.slow
def test_a_fault_in_attention_alone_is_found(gpu, offer):
    offer(WithoutExchanges(**vars(emulated("wmma-gfx12", shapes=SMALL, attention_keys=(16,)))))
    assert [verdict.fault for verdict in probes.unit_verdicts(gpu)] == ["it answers wrongly (attention)"]


def test_a_unit_that_ends_the_process_is_not_used(gpu, offer, caplog):
    offer(Plain("fatal", os.abort))
    assert chosen(gpu) is None
    assert "falls back from fatal for float16: it crashed" in caplog.text


@pytest.mark.slow
def test_the_units_after_one_that_hangs_are_still_probed(gpu, offer, monkeypatch):
    offer(Plain("sound", proven=True))
    assert chosen(gpu).name == "sound"  # which leaves its kernel built, so that the limit can be short
    children = offer(
        Plain("stuck", hang), Plain("built on", proven=True, builds_on=("stuck",)), UNITS["sound"]
    )
    monkeypatch.setattr(probes, "_TIME_LIMIT", 15)
    faults = [verdict.fault for verdict in probes.unit_verdicts(gpu)]
    assert faults == ["it hung for 15 seconds", "it builds on stuck", None] and len(children) == 2


def test_work_that_assumed_a_proven_unit_is_done_again_if_it_fails(gpu, offer, monkeypatch):
    unit, seen = Plain("proven", proven=True), []
    offer(unit)
    monkeypatch.setattr(probes, "can_start_child", lambda: False)
    monkeypatch.setattr(probes, "judge", lambda *_: ("it answers wrongly", None))

    @probes.overlapping_probes
    def compile():
        seen.append(chosen(gpu))
        return seen[-1]

    assert compile() is None and seen == [unit, None]


def test_without_an_interpreter_to_start_the_probe_runs_here(gpu, offer, monkeypatch):
    children = offer(without_attention("wmma-gfx12"))
    monkeypatch.setattr(probes, "can_start_child", lambda: False)
    assert chosen(gpu).name == "wmma-gfx12" and not children
