"""PoCL gets as many threads as the process can keep busy."""

import os
import subprocess
import sys

import pytest

from anycl.runtime.discovery import pocl
from anycl.runtime.discovery.cores import usable_cores

QUOTA, PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "500000 100000"}, 3),
        ("3:cpuset:/other\n0::/job", {"other/cpu.max": "100000 100000"}, 8),
        ("2:cpu,cpuacct:/docker/a:b", {QUOTA: "400000", PERIOD: "100000"}, 4),
        ("2:cpu:/", {QUOTA: "-1", PERIOD: "100000"}, 8),
    ],
)
def test_the_least_of_the_affinity_and_the_quotas_counts(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == expected


@pytest.mark.parametrize(
    ("usable", "setting", "expected"),
    [(3, {}, {"3"}), (8, {}, set()), (3, {"POCL_CPU_MAX_CU_COUNT": "5"}, set())],
)
def test_threads_are_limited_unless_the_user_has_chosen(monkeypatch, usable, setting, expected):
    with monkeypatch.context() as patch:
        patch.setattr(pocl, "usable_cores", lambda: usable)
        patch.setattr("os.cpu_count", lambda: 8)
        patch.setattr("os.environ", setting)
        assert set(pocl.thread_settings().values()) == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinities")
def test_a_process_on_one_core_gets_one_thread_and_passes_no_limit_on(real_device):
    if not real_device.capabilities.is_pocl_cpu:
        pytest.skip("the device is not PoCL's")
    program = f"""
import os, anycl
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
device = anycl.get_device({real_device.name!r})
print(device.capabilities.compute_units, "POCL_MAX_PTHREAD_COUNT" in os.environ)
"""
    environment = {name: value for name, value in os.environ.items() if name not in pocl._THREAD_COUNTS}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == ["1", "False"]


@pytest.mark.parametrize(
    ("threads", "units", "cores", "setting", "expected"),
    [
        ({21, 20}, 2, {4, 6}, {}, {20: {4}, 21: {6}}),
        ({20, 21, 22}, 2, {4, 6}, {}, {20: {4}, 21: {6}, 22: {4}}),
        ({21, 20}, 2, {4, 6}, {"POCL_AFFINITY": "0"}, {}),
        ({21, 20}, 2, {4, 6}, {"niceness": 10}, {}),
        ({21, 20}, 2, {4, 5, 6}, {}, {}),
        ({20, 21, 22}, 3, {4, 6}, {}, {}),
        (set(range(20, 36)), 16, set(range(16)), {}, {}),
    ],
)
def test_threads_are_pinned_only_to_a_few_cores(monkeypatch, threads, units, cores, setting, expected):
    pinned = {}
    with monkeypatch.context() as patch:
        patch.setattr("os.environ", setting)
        patch.setattr("os.sched_getaffinity", lambda _: cores, raising=False)
        patch.setattr("os.nice", lambda _: setting.get("niceness", 0), raising=False)
        patch.setattr("os.sched_setaffinity", pinned.__setitem__, raising=False)
        pocl.pin(threads, units)
    assert pinned == expected
