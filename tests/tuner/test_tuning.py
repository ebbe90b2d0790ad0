import dataclasses
import json
import os

import pytest

import anycl.array as xp
from anycl.cli import main
from anycl.graph.sizes import current
from anycl.kernels import tuning
from anycl.kernels.builder import Alternative, Number
from anycl.kernels.matmul.choice import Chooser, Kind, choose
from anycl.runtime import Capabilities, disk_cache
from anycl.tuner import search
from anycl.tuner.search import tune_one
from anycl.tuner.supervisor import Progress, tune
from anycl.tuner.workloads import ProductWorkload, tunable_kernels
from tests.comparing import check, random
from tests.conftest import device_named

# As version 1 wrote it: every later release must read this.
VERSION_1 = """{"version": 1, "results": [
{"device": "Some GPU", "vendor": "amd", "architecture": "gfx1010", "kind": "matmul portable float32 dl", \
"extents": [1, 512, 512, 512], "choice": "portable 64x64x16/8x8", "parts": 2}
]}
"""
KIND = Kind("float32", (), "dl")
GPU = Capabilities(False, False, cooperative=True, compute_units=20, max_group_size=256, local_memory=32768)


@pytest.fixture(autouse=True)
def own_results(tmp_path, monkeypatch):
    """An empty folder of results, beside the kernels that other tests have built."""
    shared, own = disk_cache.directory(), tmp_path / "cache"
    own.mkdir()
    for folder in shared.iterdir() if shared.exists() and os.name == "posix" else ():
        if folder.name != "tuning":
            (own / folder.name).symlink_to(folder)
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(own))


@pytest.fixture
def gpu(real_device):
    """A device with so little local memory that it has few tiles to try."""
    device = real_device if real_device.capabilities.cooperative else device_named("opencl-gpu-form")
    return device.simulating(dataclasses.replace(device.capabilities, local_memory=14000))


def entry(**changes):
    return dataclasses.replace(tuning.parse(VERSION_1.encode(), "")[0], **changes)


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
    tuning.save([entry()])
    (tmp_path / "in.json").write_text(text)
    assert main(["tune", "--import", str(tmp_path / "in.json")]) == 1
    assert message in capsys.readouterr().err
    assert tuning.user_entries() == [entry()]


def test_later_results_win_and_survive_compacting_and_clearing_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path / "alone"))
    for saved in (entry(), entry(extents=(1, 8, 8, 8)), entry(parts=4)):
        tuning.save([saved])
    tuning.compact()
    disk_cache.clear()
    assert tuning.user_entries() == [entry(parts=4), entry(extents=(1, 8, 8, 8))]
    assert len(list(tuning.user_folder().iterdir())) == 1


def test_the_most_trusted_result_for_a_like_shape_is_taken():
    groups = [
        [entry(choice="no such tile"), entry(extents=(1, 64, 64, 64), parts=1)],
        [entry()],
        [entry(parts=4)],
    ]
    chooser = Chooser(KIND, GPU, tuning.Results(groups))
    tile, parts = choose(chooser, (1, 500, 512, 512))
    assert (str(tile), parts) == (entry().choice, 2)
    far = (1, 4096, 512, 512)
    assert choose(chooser, far) == choose(Chooser(KIND, GPU, tuning.Results()), far)


def test_every_shipped_result_names_a_tile_that_exists():
    hopper = dataclasses.replace(GPU, max_group_size=1024, local_memory=49152, inline_ptx=90)
    assert tuning._shipped()
    for shipped in tuning._shipped():
        _, unit, arithmetic, loader = shipped.kind.split()
        kind = Kind(arithmetic, () if unit == "portable" else (unit,), loader)
        assert shipped.choice in map(str, Chooser(kind, hopper, tuning.Results()).tiles)


def test_a_search_in_a_child_process_applies_at_once(gpu):
    progress = Progress()
    tune(gpu, [ProductWorkload(1, 64, 64, 64)], 300, progress, lambda: None)
    (tuned,) = progress.tuned
    assert progress.finished and len(tuned.timings) > 1 and tuned.seconds_after <= tuned.seconds_before
    assert tuning.user_entries() == [tuned.entry]
    other = next(
        name.partition(" in ")[0] for name in tuned.timings if not name.startswith(tuned.entry.choice + " in")
    )
    tuning.save([dataclasses.replace(tuned.entry, choice=other)])
    assert (
        f"[{other}]"
        in check(xp.matmul, gpu, random(64, 64), random(64, 64, seed=1)).report.steps[0].description
    )


def test_a_quick_kernel_with_a_wrong_result_is_rejected(gpu):
    ((kernel, tunable),) = tunable_kernels(lambda: ProductWorkload(1, 1024, 2048, 120).run(gpu))
    # The same kernel, told that the depth ends early.
    numbers = [Number(16, number.dtype) if number.value == 120 else number for number in kernel.numbers]
    wrong = Alternative("wrong", 1, [dataclasses.replace(kernel, numbers=numbers)])
    tuned = tune_one(
        gpu, (tunable.kind, tuple(map(current, kernel.extents))), 1, tunable.chosen, [wrong], lambda _: None
    )
    assert tuned.entry.choice == tunable.chosen.choice and tuned.seconds_after == tuned.seconds_before


class Crashing:
    def run(self, device):
        os._exit(1)


def test_a_child_that_dies_is_an_error_and_not_a_hang(gpu):
    from anycl import DeviceError

    with pytest.raises(DeviceError, match="ended or hung"):
        tune(gpu, [Crashing()], 300, Progress(), lambda: None)


class CrashingOnSmallTiles(ProductWorkload):
    def run(self, device):
        timed = search._seconds

        def seconds(trial, alternative, best):
            return (
                os._exit(1)
                if "32x64" in alternative.choice and best < float("inf")
                else timed(trial, alternative, best)
            )

        search._seconds = seconds
        super().run(device)


def test_a_tile_that_ends_the_child_is_left_out_and_the_search_goes_on(gpu):
    progress = Progress()
    tune(gpu, [CrashingOnSmallTiles(1, 64, 64, 64)], 300, progress, lambda: None)
    assert progress.finished and {choice for _, choice in progress.barred} == {"portable 32x64x16/4x4"}
    assert progress.tuned[0].timings and tuning.user_entries() == [progress.tuned[0].entry]
