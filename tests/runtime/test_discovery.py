"""Broken and missing drivers, each in a fresh process. The good driver beside them must stay usable."""

import json
import os
import shutil

import pytest

# The last line printed is the best device's name and kind, all the kinds, and what was left out.
REPORT = """
import json, anycl
from anycl.runtime.discovery.search import discover
from tests.runtime import small_kernels
device = anycl.get_device()
assert anycl.get_device() is device
if device.kind != "numpy":
    small_kernels.run(1)
print(json.dumps([device.name, [d.kind for d in anycl.devices()], " ".join(map(str, discover().left_out))]))
"""
NO_PROBE = "from anycl.runtime.discovery import probe; probe.Child = None\n"


def report(machine, first="", **variables):
    output, errors = machine.run(first + REPORT, **variables)
    return *json.loads(output[-1]), errors


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("CRASHES", "libcrashes.so: it crashed (Segmentation fault)"),
        ("CRASHES_IN_KERNELS", "Odd device: it crashed (Aborted)"),
        ("ANSWERS_WRONGLY", "Odd device: it answers wrongly"),
        ("GPU_WITHOUT_CONTEXT", "Odd device: it gives no context"),
    ],
)
@pytest.mark.sweep
def test_a_broken_driver_is_left_out(machine, pocl, faulty_driver, fault, reason):
    machine.register(faulty_driver(fault), pocl)
    _, kinds, left_out, errors = report(machine)
    assert kinds == ["cpu", "numpy"]
    assert reason in left_out
    assert errors.count(reason) == 1


@pytest.mark.slow
def test_a_driver_that_hangs_is_left_out_and_waited_for_once(machine, pocl, faulty_driver):
    report(machine)  # so that the short limit cannot catch the good driver on a busy machine
    machine.register(faulty_driver("HANGS"), pocl)
    impatient = "from anycl.runtime.discovery import probe; probe.TIME_LIMITS['list'] = 1\n"
    for first in (impatient, NO_PROBE):
        _, kinds, left_out, _ = report(machine, first)
        assert (kinds, left_out) == (["cpu", "numpy"], "libhangs.so: it hung for 1 seconds")
    later = "import time; now = time.time; time.time = lambda: now() + 3600\n"
    assert "hung for 0.5 seconds" in report(machine, later + impatient.replace("= 1", "= 0.5"))[2]


def test_the_best_device_takes_one_probe_and_stays_the_same_object(machine, pocl, tmp_path):
    machine.register(tmp_path / "libgone.so", pocl)
    output, _ = machine.run("""
        import anycl, anycl.runtime.discovery.probe as probe
        children, start = [], probe.Child
        probe.TIME_LIMITS['list'] = 600  # which a busy machine must not reach
        probe.Child = lambda main, request: children.append(request) or start(main, request)
        best = anycl.get_device()
        print(anycl.get_device("cpu") is best, len(children))
        print(anycl.devices() == [best, anycl.get_device("numpy")])
    """)
    assert output == ["True 1", "True"]


@pytest.mark.slow
def test_a_pass_stands_until_the_driver_changes(machine, faulty_driver):
    library = faulty_driver("CUSTOM_TYPE")
    machine.register(library)
    assert report(machine)[:2] == report(machine, NO_PROBE)[:2] == ("Odd device", ["accelerator", "numpy"])
    shutil.copy(faulty_driver("CRASHES"), library)
    os.utime(library, (0, 0))  # since the two may have been built within one second
    assert report(machine)[1] == ["numpy"]
    assert report(machine, FAULT_IS_GONE="1")[1] == ["gpu", "numpy"]


@pytest.mark.slow
def test_a_feature_that_is_claimed_but_missing_is_dropped(machine, faulty_driver, real_device):
    if real_device.capabilities.fp16:
        pytest.skip("this PoCL really has fp16")
    machine.register(faulty_driver("FALSE_FP16"))
    script = "import anycl; has = anycl.get_device('gpu').capabilities"
    script += "; print(has.fp16, has.fp64, has.uses_work_groups)"
    assert machine.run(script)[0] == ["False True True"]


WIDTH = """
import anycl, numpy as np, anycl.array as xp
x = np.linspace(1, 9, 300, dtype=np.float32)
np.testing.assert_allclose(xp.astype(xp.log2(xp.asarray(x)), xp.float16), np.log2(x), rtol=1e-3)
print(anycl.get_device().capabilities.vector_bytes)
"""


def test_vectors_are_as_wide_as_the_compilers_target(machine, faulty_driver):
    machine.register(faulty_driver("NARROW_COMPILER"))
    assert machine.run(WIDTH) == (["16"], "")


@pytest.mark.slow
def test_vectors_that_crash_the_compiler_give_way_to_narrower_ones(machine, faulty_driver):
    machine.register(faulty_driver("CRASHES_ON_WIDE_VECTORS"))
    output, errors = machine.run(WIDTH)
    assert output == ["16"] and "failed its check of vectors of 32 bytes" in errors
    assert machine.run(NO_PROBE + WIDTH) == (["16"], "")


@pytest.mark.slow
def test_a_library_that_a_driver_loaded_is_part_of_its_verdict(machine, faulty_driver):
    library = faulty_driver("CUSTOM_TYPE")
    machine.register(library.name)  # so that only the dynamic linker knows the file
    script = "import anycl; print(anycl.get_device().kind)"
    assert machine.run(script, LD_LIBRARY_PATH=str(library.parent))[0] == ["accelerator"]
    shutil.copy(faulty_driver("CRASHES"), library)
    os.utime(library, (0, 0))
    assert machine.run(script, LD_LIBRARY_PATH=str(library.parent))[0] == ["numpy"]


@pytest.mark.slow
def test_drivers_that_fail_only_together(machine, pocl, faulty_driver):
    machine.register(pocl, faulty_driver("JEALOUS"))
    name, kinds, left_out, _ = report(machine)
    assert (name, kinds) == ("Odd device", ["gpu", "numpy"])
    assert "it fails beside libjealous.so" in left_out


@pytest.mark.slow
def test_a_driver_registered_thrice_is_listed_once(machine, pocl, tmp_path):
    os.symlink(pocl, tmp_path / "alias.so")
    machine.register(pocl, tmp_path / "alias.so", tmp_path / "libgone.so")
    _, kinds, left_out, errors = report(machine, OCL_ICD_FILENAMES=pocl)
    assert (kinds, errors) == (["cpu", "numpy"], "")
    assert "libgone.so: it does not load" in left_out


@pytest.mark.slow
def test_pocl_with_no_linker(machine):
    assert report(machine)[1] == ["cpu", "numpy"]
    _, kinds, _, errors = report(machine, PATH="/nonexistent")
    assert kinds == ["numpy"] and '"ld"' in errors
    output, _ = machine.run("from anycl.cli import main; main(['doctor'])", PATH="/nonexistent")
    assert any("Install binutils" in line for line in output)
    assert report(machine, NO_PROBE)[1] == ["cpu", "numpy"]


def test_pocl_with_an_unusable_cache_of_its_own(machine):
    assert report(machine, POCL_CACHE_DIR="/dev/null/pocl")[1] == ["cpu", "numpy"]


def test_the_loaders_variables_are_put_back(machine):
    output, _ = machine.run("import anycl, os; anycl.devices(); print(os.environ['OCL_ICD_VENDORS'])")
    assert output == [str(machine.vendors)]


@pytest.mark.slow
def test_a_loader_that_the_program_started_first(machine):
    assert report(machine, "import pyopencl; pyopencl.get_platforms()")[1:3] == (["cpu", "numpy"], "")


def test_a_frozen_program_uses_drivers_untried(machine):
    assert report(machine, NO_PROBE + "import sys; sys.frozen = True")[1] == ["cpu", "numpy"]


@pytest.mark.parametrize("missing", ["driver", "pyopencl", "loader"])
@pytest.mark.sweep
def test_without_opencl_there_is_one_warning_and_numpy(machine, tmp_path, missing):
    first, reason = "", "no driver lists a device"
    if missing == "driver":
        machine.register()
    elif missing == "pyopencl":
        first, reason = "import sys; sys.modules['pyopencl'] = None\n", "pyopencl: it is not installed"
    else:
        (tmp_path / "pyopencl").mkdir()
        (tmp_path / "pyopencl/__init__.py").write_text("raise ImportError('libOpenCL.so.1: no such file')")
        first, reason = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n", "libOpenCL.so.1: no such file"
    work = "import anycl.array as xp; assert float(xp.sum(xp.ones(3) + xp.ones(3))) == 6\n"
    name, kinds, _, errors = report(machine, first + work)
    assert (name, kinds) == ("NumPy", ["numpy"])
    assert len(errors.splitlines()) == 1 and reason in errors
    _, errors = machine.run(first + "import anycl; anycl.get_device()", status=1, ANYCL_DEVICE="cpu")
    assert "DeviceError: No device matches 'cpu' (from ANYCL_DEVICE)" in errors and reason in errors


def test_importing_anycl_and_using_numpy_leave_opencl_alone(machine):
    script = (
        "import anycl, sys; anycl.get_device('numpy').synchronize(); print('pyopencl._cl' in sys.modules)"
    )
    shutil.rmtree(machine.cache)
    assert machine.run(script) == (["False"], "")
    assert not machine.cache.exists()
