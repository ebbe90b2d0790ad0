"""The probes of matrix units, with emulated units and given timings."""

import itertools
import os
import time
import uuid

import numpy as np
import pytest

import anycl.array as xp
from anycl.compiler import probes
from anycl.compiler.unit_checks import Subject, checks_of, judge
from anycl.kernels.matmul.portable import Portable
from anycl.kernels.units.registry import UNITS
from anycl.kernels.units.unit import Unit
from anycl.runtime import KernelLimitError, disk_cache
from tests.comparing import check, random
from tests.conftest import device_named
from tests.kernels.emulated_units import SMALL, Emulated, emulated
from tests.vendors.targets import TARGETS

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
    wait, waits = probes.Child.next_message, itertools.count()
    # The second wait is for the stuck unit. Only that one is cut short, since the others must not run out.
    monkeypatch.setattr(
        probes.Child, "next_message", lambda child, seconds: wait(child, 1 if next(waits) == 1 else seconds)
    )
    built_on = Plain("built on", proven=True, builds_on=("stuck",))
    children = offer(Plain("stuck", hang), built_on, Plain("sound", proven=True))
    faults = [verdict.fault for verdict in probes.unit_verdicts(gpu)]
    assert faults == [f"it hung for {probes._TIME_LIMIT:g} seconds", "it builds on stuck", None]
    assert len(children) == 2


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


@pytest.fixture
def probed_here(gpu, offer, monkeypatch):
    """Makes one unit's probe call this function for its outcome, and gives the unit that is chosen."""
    offer(Plain("plain"))
    monkeypatch.setattr(probes, "can_start_child", lambda: False)
    monkeypatch.setattr(gpu, "has_fallen_back", False)

    def as_a_new_process(outcome):
        monkeypatch.setattr(probes, "judge", lambda *_: outcome())
        probes._probe.cache_clear()
        return chosen(gpu)

    return as_a_new_process


@pytest.mark.parametrize(("outcome", "stores_plans"), [(("slow", 0.9), True), (("wrong", None), False)])
def test_only_a_defect_keeps_plans_from_being_stored(gpu, probed_here, outcome, stores_plans):
    assert probed_here(lambda: outcome) is None and gpu.has_fallen_back != stores_plans


def test_stored_plans_are_dropped_only_when_a_verdict_changes(gpu, probed_here, stored_plans, monkeypatch):
    plan, kept = disk_cache.entry_name("plan", "of this test"), []
    for outcome in (None, 2.0), ("slow", 0.9), ("slow", 0.8), (None, 1.1), (None, 1.2):
        disk_cache.write(plan, b"steps")
        monkeypatch.setattr(probes, "judge", lambda *_, outcome=outcome: outcome)
        probes.unit_verdicts(gpu, refresh=True)
        kept.append(disk_cache.read(plan) is not None)
    assert kept == [True, False, True, False, True]


def test_a_probe_that_ends_its_own_process_is_not_repeated_but_an_interrupted_one_is(gpu, probed_here):
    def interrupted():
        # This is what the next process would find, had the driver ended this one.
        assert [verdict.fault for verdict in probes.unit_verdicts(gpu)] == [
            "it ended the process that probed it"
        ]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        probed_here(interrupted)
    assert probed_here(lambda: (None, 2.0)).name == "plain"


def test_a_unit_is_probed_in_smaller_groups_where_the_driver_limits_a_kernels(gpu, monkeypatch):
    launch, refused = gpu.launch, []

    def as_on_midgard(source):
        if source.group_size > 64:
            refused.append(source.group_size)
            raise KernelLimitError("too many items", source, 64)
        return launch(source)

    monkeypatch.setattr(gpu, "launch", as_on_midgard)
    subject = Subject(Plain("plain", proven=True), "float16")
    monkeypatch.setattr(subject.unit, "probe_tile", lambda *given: next(iter(subject.unit.tiles(*given))))
    assert judge(subject, gpu, gpu.capabilities, unit_is_faster) == (None, None) and len(refused) == 1


@pytest.mark.parametrize("name", ["wmma-gfx11", "fdot2"])
def test_the_checked_product_allows_for_sums_that_err_to_one_side(name):
    """RDNA 3 adds two products at a time, and a negative term can make the sum a last digit too low."""
    product = checks_of(Subject(UNITS[name], "float16"), TARGETS["gfx1100"])[0]
    a, b = (random(*tensor.shape, seed=seed).astype(float) for seed, tensor in enumerate(product.inputs))
    sums = np.zeros((len(a), b.shape[1]))
    for at in range(0, len(b), 2):
        terms = np.array([sums, np.outer(a[:, at], b[at]), np.outer(a[:, at + 1], b[at + 1])])
        digit = np.spacing(np.abs(terms).max(0).astype(np.float32))
        sums = (np.trunc(terms / digit) - (terms < 0)).sum(0) * digit
    assert np.abs(sums - a @ b).max() < product.tolerance / 2 * np.abs(a @ b).max()


def test_without_an_interpreter_to_start_the_probe_runs_here(gpu, offer, monkeypatch):
    children = offer(without_attention("wmma-gfx12"))
    monkeypatch.setattr(probes, "can_start_child", lambda: False)
    assert chosen(gpu).name == "wmma-gfx12" and not children
