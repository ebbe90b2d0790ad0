"""The devices that tests run on. ANYCL_DEVICE picks the OpenCL device under test."""

import dataclasses
import functools
import importlib.util
import os
import re
import sys
from collections import Counter

import platformdirs
import pytest

import anycl
from anycl.runtime import OpenCLDevice, disk_cache, prelude

# Kept between runs, since building kernels is most of a test's time.
os.environ.setdefault("ANYCL_CACHE_DIR", platformdirs.user_cache_dir("anycl-tests", appauthor=False))
# Which kernels a test gets must not depend on a timing.
os.environ.setdefault("ANYCL_CALIBRATE", "0")
# Nor on the number of cores, which decides how PoCL's work is split. Its releases differ in the name.
os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", "2")
os.environ.setdefault("POCL_CPU_MAX_CU_COUNT", "2")

REQUIRES_ALL = bool(os.environ.get("ANYCL_TEST_REQUIRES_ALL"))  # as in CI

NUMPY = pytest.param("numpy", marks=pytest.mark.on_numpy)
GPU_FORM = pytest.param("opencl-gpu-form", marks=pytest.mark.gpu_form)

# Oclgrind reports a stray access or a race on stderr alone, and carries on.
OCLGRIND_REPORT = re.compile(
    r"^\tKernel: |^Oclgrind - OpenCL runtime error|OCLGRIND FATAL ERROR", re.MULTILINE
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Choose the slow tests that no mark names one by one."""
    cases = Counter()
    for item in items:
        # A CPU driver takes seconds to build a GPU's kernel. So only tests/kernels has quick cases of them.
        is_gpu_form, sweep = bool(item.get_closest_marker("gpu_form")), item.get_closest_marker("sweep")
        if is_gpu_form and item.path.parent.name != "kernels":
            item.add_marker(pytest.mark.slow)
        elif (is_gpu_form or sweep) and not item.get_closest_marker("on_numpy"):
            group = item.path, item.originalname, is_gpu_form
            if cases[group] % (sweep.kwargs if sweep else {}).get("every", sys.maxsize):
                item.add_marker(pytest.mark.slow)
            cases[group] += 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and OCLGRIND_REPORT.search(report.capstderr):
        report.outcome, report.longrepr = "failed", f"Oclgrind found a fault:\n{report.capstderr[:4000]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except anycl.DeviceError as error:
        # Refusing is the right answer on llvmpipe, which would otherwise give a wrong one.
        if "cuts loops short" in str(error) and anycl.get_device().capabilities.loop_limit:
            pytest.skip(str(error))
        raise


@pytest.fixture(autouse=True)
def without_stored_plans(request, monkeypatch):
    """A plan that an earlier run of the tests stored would change what a test counts."""
    if "stored_plans" not in request.fixturenames:
        monkeypatch.setattr("anycl.onnx.setting.Setting.plan_files", lambda *arguments: None)


@pytest.fixture
def stored_plans(tmp_path, monkeypatch):
    """An empty cache, for any test that counts on stored plans. Gives a function that lists them.

    The shared cache will not do, since a test in another process may drop its plans at any moment.
    """
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path / "cache"))
    if module := sys.modules.get("anycl.runtime.opencl_device"):
        # A device in which an earlier test planted a fault would store none.
        for device in module._every_device:
            monkeypatch.setattr(device, "has_fallen_back", False)
    return lambda: [path for path in disk_cache.entries() if path.suffix == ".plan"]


def missing(reason):
    """Skip for want of an oracle, a package or a download. CI must have them all."""
    if REQUIRES_ALL:
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def needed(module):
    if importlib.util.find_spec(module) is None:
        missing(f"{module} is not installed")
    return importlib.import_module(module)


def from_the_hub(repository, name):
    """The path of a file on Hugging Face. Without a network, a test that needs a new one is skipped."""
    import huggingface_hub

    if not isinstance(huggingface_hub.try_to_load_from_cache(repository, name), str) and not _hub_answers():
        missing("Hugging Face cannot be reached")
    try:
        return huggingface_hub.hf_hub_download(repository, name, local_files_only=not _hub_answers())
    except OSError as error:
        missing(f"{repository}/{name} cannot be fetched: {error}")


@functools.cache
def _hub_answers():
    """Asked once and briefly, since a download would try again and again."""
    import huggingface_hub

    url = huggingface_hub.hf_hub_url("Xenova/all-MiniLM-L6-v2", "config.json")
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=60 if REQUIRES_ALL else 10)
    except Exception:  # each HTTP library has errors of its own
        return False
    return True


def is_pocl_3_0(device):
    return device.facts.driver == "pocl" and device.facts.driver_version.startswith("3.0")


@functools.cache
def _keep_half_stores_apart():
    """After a barrier, PoCL 3.0 runs an inlined vstore_half for a group's last item alone.

    Our kernels for a CPU have no barriers, so only the GPU forms that tests run on it meet this.
    """
    from anycl.runtime import programs

    apart = """#define HAS_to_half_float
    static __attribute__((noinline)) ushort to_half_float(float value) {
        ushort bits;
        vstore_half(value, 0, (half *)&bits);
        return bits;
    }
    """
    programs.prelude = lambda capabilities: prelude(capabilities) + apart * capabilities.uses_work_groups


def real_opencl_device():
    device = anycl.get_device()
    if isinstance(device, OpenCLDevice):
        if is_pocl_3_0(device):
            _keep_half_stores_apart()
        return device
    if REQUIRES_ALL and not os.environ.get("ANYCL_TEST_WITHOUT_OPENCL"):
        pytest.fail("CI must have an OpenCL device; `anycl doctor` says why there is none")
    pytest.skip("no OpenCL device")


def device_named(name):
    if name == "numpy":
        return anycl.get_device("numpy")
    real = real_opencl_device()
    if name == "opencl":
        return real
    if real.capabilities.uses_work_groups:
        pytest.skip("the device under test runs the GPU forms itself")
    gpu_form = dataclasses.replace(
        real.capabilities,
        uses_work_groups=True,
        compute_units=2,
        max_group_size=256,
        local_memory=48 << 10,
        vector_bytes=16,
        vector_registers=16,
        launch_work_limit=10**9,
        vendor="other",
        architecture="",
    )
    return real.simulating(gpu_form)


@pytest.fixture(params=[NUMPY, "opencl", GPU_FORM])
def device(request):
    """NumPy, the OpenCL device, and that device running the kernels written for GPUs."""
    return device_named(request.param)


@pytest.fixture(params=["opencl", GPU_FORM])
def opencl_device(request):
    """The OpenCL device, and that device running the kernels written for GPUs."""
    return device_named(request.param)


@pytest.fixture
def real_device():
    """The OpenCL device alone."""
    return real_opencl_device()


@pytest.fixture
def any_device():
    """The best device, which is NumPy where there is no OpenCL."""
    return anycl.get_device()
