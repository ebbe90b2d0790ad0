import dataclasses
import json
import os
import time

import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.cli import main
from anycl.compiler import comparison
from anycl.compiler.comparison import tune_one
from anycl.compiler.trial import Trial
from anycl.graph.sizes import current
from anycl.kernels.codegen.builder import Alternative, Number
from anycl.kernels.tile_selection import Chooser, Kind, choose
from anycl.kernels.tuning import results as tuning
from anycl.runtime import Capabilities, disk_cache, tuning_files
from anycl.tuner import supervisor
from anycl.tuner.supervisor import Progress, tune
from anycl.tuner.workloads import ProductWorkload, tunables
from tests.comparing import Compiled, check, random, weights

# As version 1 wrote it: every later release must read this.
VERSION_1 = """{"version": 1, "results": [
{"device": "Some GPU", "vendor": "amd", "architecture": "gfx1010", "kind": "matmul portable float32 dl", \
"extents": [1, 512, 512, 512], "choice": "portable 64x64x16/8x8", "parts": 2}
]}
"""
KIND = Kind("float32", "portable", "dl")
GPU = Capabilities(
    False, False, uses_work_groups=True, compute_units=20, max_group_size=256, local_memory=32768
)


def entry(**changes):
    return dataclasses.replace(tuning_files.parse(VERSION_1.encode(), "")[0], **changes)


def test_results_are_imported_and_exported_whole(tmp_path):
    (tmp_path / "in.json").write_text(VERSION_1, encoding="utf-8-sig")
    assert main(["tune", "--import", str(tmp_path / "in.json"), "--export", str(tmp_path / "out.json")]) == 0
    assert json.loads((tmp_path / "out.json").read_text()) == json.loads(VERSION_1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not hold"),
        (VERSION_1[:90], "does not hold"),
        ("[]", "does not hold"),
        (VERSION_1.replace(": 1,", ": 2,"), "version 2"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_lost(tmp_path, capsys, text, message):
    tuning_files.save([entry()])
    (tmp_path / "in.json").write_text(text)
    assert main(["tune", "--import", str(tmp_path / "in.json")]) == 1
    assert message in capsys.readouterr().err
    assert tuning_files.user_entries() == [entry()]


def test_later_results_win_and_survive_compacting_and_clearing_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path / "alone"))
    for saved in (entry(), entry(extents=(1, 8, 8, 8)), entry(split_k=4)):
        tuning_files.save([saved])
    tuning_files.compact()
    disk_cache.clear()
    assert tuning_files.user_entries() == [entry(split_k=4), entry(extents=(1, 8, 8, 8))]
    assert len(list(tuning_files.user_folder().iterdir())) == 1


def test_the_most_trusted_result_for_a_like_shape_is_taken():
    groups = [
        [entry(choice="no such tile"), entry(extents=(1, 64, 64, 64), split_k=1)],
        [entry()],
        [entry(split_k=4)],
    ]
    chooser = Chooser(KIND, GPU, tuning.Results(groups))
    tile, split_k = choose(chooser, (1, 500, 512, 512))
    assert (str(tile), split_k) == (entry().choice, 2)
    far = (1, 4096, 512, 512)
    assert choose(chooser, far) == choose(Chooser(KIND, GPU, tuning.Results()), far)


def test_every_shipped_result_names_a_tile_that_exists():
    hopper = dataclasses.replace(GPU, max_group_size=1024, local_memory=49152, inline_ptx=90)
    assert tuning._shipped()
    for shipped in tuning._shipped():
        family, *details = shipped.kind.split()
        if family == "matmul":
            unit, arithmetic, loader = details
            kind = Kind(arithmetic, unit, loader)
            assert str(kind) == shipped.kind
            assert shipped.choice in map(str, Chooser(kind, hopper, tuning.Results()).tiles)


@pytest.mark.slow
def test_a_search_in_a_child_process_applies_at_once(gpu):
    progress = Progress()
    tune(gpu, [ProductWorkload(1, 64, 64, 64)], 300, progress, lambda: None)
    (tuned,) = progress.tuned
    assert progress.finished and len(tuned.timings) > 1 and tuned.seconds_after <= tuned.seconds_before
    assert [saved.choice for saved in tuning_files.user_entries()] == [
        progress.multiply_add,
        tuned.entry.choice,
    ]
    other = next(
        name.partition(" in ")[0] for name in tuned.timings if not name.startswith(tuned.entry.choice + " in")
    )
    tuning_files.save([dataclasses.replace(tuned.entry, choice=other)])
    assert (
        f"[{other}]"
        in check(xp.matmul, gpu, random(64, 64), random(64, 64, seed=1)).report.steps[0].description
    )


def test_a_quick_kernel_with_a_wrong_result_is_rejected(gpu):
    (tunable,) = tunables(lambda: ProductWorkload(1, 1024, 2048, 120).run(gpu))
    (kernel,) = tunable.chosen.kernels
    # The same kernel, told that the depth ends early.
    numbers = [Number(16, number.dtype) if number.value == 120 else number for number in kernel.numbers]
    wrong = Alternative("wrong", 1, [dataclasses.replace(kernel, numbers=numbers)])
    tuned = tune_one(
        gpu, (tunable.kind, tuple(map(current, kernel.extents))), 1, tunable.chosen, [wrong], lambda _: None
    )
    assert tuned.entry.choice == tunable.chosen.choice and tuned.seconds_after == tuned.seconds_before


def test_indices_that_made_up_data_puts_out_of_range_are_no_error(gpu):
    compiled = Compiled(lambda x, ids: xp.take(x, ids - 100, axis=0), gpu)
    inputs = [xp.asarray(value, device=gpu) for value in (random(50, 40), np.arange(100, 120))]
    (tunable,) = tunables(lambda: compiled.traced(inputs))
    tune_one(gpu, (tunable.kind, (800, 2)), 1, tunable.chosen, [tunable.chosen], lambda _: None)
    gpu.synchronize()


def test_made_up_masks_leave_a_result_to_compare(gpu):
    compiled = Compiled(lambda x, mask: nn.softmax(xp.where(mask, x @ x.mT, -np.inf)) @ x, gpu)
    inputs = [xp.asarray(value, device=gpu) for value in (random(2, 20, 8), random(20) > 0)]
    (tunable,) = tunables(lambda: compiled.traced(inputs))
    result = comparison._result(Trial(gpu), tunable.chosen)
    assert np.isfinite(result).all() and result.std() > 0


class Crashing:
    def run(self, device):
        os._exit(1)


def test_a_child_that_dies_is_an_error_and_not_a_hang(gpu):
    from anycl import DeviceError

    with pytest.raises(DeviceError, match="ended or hung"):
        tune(gpu, [Crashing()], 300, Progress(), lambda: None)


@dataclasses.dataclass(frozen=True)
class FailingOnSmallTiles(ProductWorkload):
    hangs: bool = False

    def run(self, device):
        timed = comparison._seconds

        def seconds(trial, alternative, best):
            if "32x64" in alternative.choice and best < float("inf"):
                time.sleep(600 * self.hangs)
                os._exit(1)
            return timed(trial, alternative, best)

        comparison._seconds = seconds
        super().run(device)


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [False, True])
def test_a_tile_that_ends_or_hangs_the_child_is_left_out_and_the_search_goes_on(gpu, monkeypatch, hangs):
    messages, patience = supervisor._messages, supervisor._PATIENCE_SECONDS

    def impatient_with_that_tile(pipe, deadline):
        supervisor._PATIENCE_SECONDS = patience
        for message in messages(pipe, deadline):
            if "32x64" in getattr(message, "choice", ""):
                monkeypatch.setattr(supervisor, "_PATIENCE_SECONDS", 1)
            yield message

    monkeypatch.setattr(supervisor, "_messages", impatient_with_that_tile)
    progress = Progress()
    tune(gpu, [FailingOnSmallTiles(1, 64, 64, 64, hangs=hangs)], 300, progress, lambda: None)
    assert progress.finished and {choice for _, choice in progress.barred} == {"portable 32x64x16/4x4"}
    assert progress.tuned[0].timings and progress.tuned[0].entry in tuning_files.user_entries()


WINDOW = {"strides": (1, 1), "dilations": (1, 1), "pads": [(1, 1), (1, 1)]}
FAMILIES = {
    "map": (lambda x: x * 2 + 1, (77, 130)),
    "transpose": (lambda x: xp.reshape(x.T, (-1,)), (77, 130)),
    "reduce along": (lambda x: xp.sum(x, axis=1), (7, 9001)),
    "reduce across": (lambda x: xp.max(x, axis=0), (700, 131)),
    "softmax": (nn.softmax, (9, 333)),
    "normalize": (lambda x: nn.normalize(x, 1, 1e-5), (9, 512)),
    "depthwise": (lambda x: nn.conv(x, weights(8, 1, 3, 3), groups=8, **WINDOW), (2, 8, 9, 11)),
    "attention": (lambda x: nn.softmax(x @ x.mT) @ x, (2, 40, 8)),
}


@pytest.mark.sweep(every=4)
@pytest.mark.large
@pytest.mark.parametrize("family", FAMILIES)
def test_a_result_for_each_family_applies_and_is_right(gpu, family):
    function, shape = FAMILIES[family]

    def chosen():
        compiled, x = Compiled(function, gpu), random(*shape)
        compiled.check(x)
        found = tunables(lambda: compiled.traced([xp.asarray(x, device=gpu)]))
        return next(tunable for tunable in found if tunable.kind.startswith(family))

    first, *others = (tunable := chosen()).alternatives()
    assert others and first.choice == tunable.chosen.choice
    # A CPU is slow to build, so there only the ends of the space are run.
    for other in others if gpu.kind == "gpu" else (others[0], others[-1]):
        subject = {"kind": tunable.kind, "extents": tuple(map(current, tunable.extents))}
        tuning_files.save([entry(device=gpu.name, choice=other.choice, split_k=1, **subject)])
        assert chosen().chosen.choice == other.choice
