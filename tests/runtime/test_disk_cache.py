"""The cache: a second process builds nothing, and no state of the folder costs more than a rebuild."""

import ctypes
import os
import signal
from pathlib import Path

import pytest

from anycl.runtime import disk_cache

IMPORT = "from tests.runtime.small_kernels import run\n"


def builds(machine, calls, **options):
    output, errors = machine.run(f"{IMPORT}print({calls})", **options)
    return output[0], errors


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_warned", False)
    monkeypatch.setattr(disk_cache, "_bytes_until_prune", 0)
    return tmp_path


def test_a_kernel_is_found_whatever_it_was_built_with(machine):
    assert builds(machine, "run(1, 2), run(2, 3)") == ("2 3", "")
    assert builds(machine, "run(3), run(2, 1), run(4, 1)") == ("0 0 1", "")
    assert builds(machine, "run(1)", ANYCL_MULTIPLY_ADD="fma") == ("1", "")


@pytest.mark.slow
def test_damaged_entries_are_rebuilt(machine):
    builds(machine, "run(1)")
    damages = [
        ("*.program", lambda data: data[: len(data) // 2]),
        ("*.program", lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]),
        ("*.*", lambda data: b""),
    ]
    for pattern, damage in damages:
        for path in machine.cache.rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        assert builds(machine, "run(1)") == ("1", "")
    assert builds(machine, "run(1)") == ("0", "")


def obey_permissions():
    """Take from a root process its right to write anywhere; any other process has none to lose."""
    drop_from_bounding_set, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


def test_a_read_only_cache_is_still_read(machine):
    builds(machine, "run(1)")
    for path in [*machine.cache.rglob("*"), machine.cache]:
        path.chmod(0o500)
    counts, errors = builds(machine, "run(1), run(2), run(3)", preexec_fn=obey_permissions)
    assert counts == "0 1 2"
    assert errors.count("Cannot write the cache") == 1


def test_a_kill_during_a_write(machine):
    killed = """if True:
        import anycl, os
        anycl.devices()
        def die(partial, path):
            os.truncate(partial, 100)
            os.kill(os.getpid(), 9)
        os.replace = die
    """
    machine.run(f"{killed}\n{IMPORT}run(1)", status=-signal.SIGKILL)
    assert len(list(machine.cache.rglob("*.partial"))) == 1
    assert [builds(machine, "run(1)") for _ in range(2)] == [("1", ""), ("0", "")]


@pytest.mark.slow
def test_eight_processes_share_a_cold_cache(machine, tmp_path):
    cold = {"POCL_CACHE_DIR": str(tmp_path / "pocl")}
    processes = [machine.start(f"{IMPORT}run(1, 2 + {number % 2})", **cold) for number in range(8)]
    assert [machine.finish(process) for process in processes] == [([], "")] * 8
    assert builds(machine, "run(3, 2, 1)", **cold) == ("0", "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_loses_nothing_that_was_there(folder, monkeypatch, caplog):
    name = disk_cache.entry_name("test", 1)
    disk_cache.write(name, b"old")
    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda _, data: write_bytes(Path("/dev/full"), data))
    assert [disk_cache.write(name, b"new") for _ in range(2)] == [False, False]
    assert disk_cache.read(name) == b"old" and len(disk_cache.entries()) == 1
    assert caplog.text.count("No space left") == 1


def test_the_size_bound_takes_the_least_recently_used(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SIZE_LIMIT", 16_000)
    names = [disk_cache.entry_name("test", number) for number in range(40)]
    for age, name in enumerate(names):
        disk_cache.write(name, bytes(1000))
        os.utime(next(folder.rglob(name)), (age, age))
        assert disk_cache.read(names[0]) is not None
        assert sum(status.st_size for status in disk_cache.entries().values()) <= 16_000
    assert disk_cache.read(names[1]) is None and disk_cache.read(names[-1]) is not None
