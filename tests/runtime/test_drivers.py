"""Discovery and advice against made-up layouts of each system."""

import contextlib
import ctypes
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from anycl.runtime import DeviceFacts
from anycl.runtime.discovery import pocl, probe
from anycl.runtime.discovery import search as discovery
from anycl.runtime.discovery.advice import advice
from anycl.runtime.discovery.drivers import System, find_drivers
from anycl.runtime.discovery.search import Discovery
from tests.runtime.known_devices import KNOWN

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="lays out POSIX paths")


@pytest.fixture
def lay_out(tmp_path):
    def lay_out(files, platform="linux", release="6.1", **environment):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.replace("ROOT", str(tmp_path)).encode())
        environment = {name: value.replace("ROOT", str(tmp_path)) for name, value in environment.items()}
        return System(platform, environment, tmp_path, tmp_path / "venv", tmp_path / "pyopencl", release)

    return lay_out


def libraries(system):
    return [
        driver.library and driver.library.removeprefix(f"{system.root}/") for driver in find_drivers(system)
    ]


@posix_only
def test_linux_conda_and_pip_drivers_are_all_found(lay_out):
    files = {
        "etc/OpenCL/vendors/amd.icd": "libamdocl64.so\r\n",
        "etc/OpenCL/vendors/amd-again.icd": "libamdocl64.so",
        "etc/OpenCL/vendors/empty.icd": "",
        "conda/etc/OpenCL/vendors/pocl.icd": "libpocl.so.2",
        "conda/lib/libpocl.so.2": "",
        "venv/etc/OpenCL/vendors/intel.icd": "/built/elsewhere/lib/libintelocl.so",
        "venv/lib/libintelocl.so": "",
        "pyopencl/.libs/pocl.icd": "libpocl-1.so",
        "pyopencl/.libs/libpocl-1.so": "",
    }
    assert libraries(lay_out(files, CONDA_PREFIX="ROOT/conda")) == [
        "libamdocl64.so",
        "conda/lib/libpocl.so.2",
        "venv/lib/libintelocl.so",
        "pyopencl/.libs/libpocl-1.so",
    ]


@posix_only
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "libnvidia-opencl.so.1"),
        ({"etc/OpenCL/vendors/nvidia.icd": "libnvidia-opencl.so.1"}, "libnvidia-opencl.so.1"),
        (
            {"usr/local/nvidia/lib64/libnvidia-opencl.so.1": ""},
            "usr/local/nvidia/lib64/libnvidia-opencl.so.1",
        ),
    ],
)
def test_nvidias_library_in_a_container_is_found_once(lay_out, files, expected):
    assert libraries(lay_out({"dev/nvidiactl": "", **files})) == [expected]


@posix_only
@pytest.mark.skipif(sys.platform != "linux", reason="PyPI's PoCL is for Linux")
@pytest.mark.parametrize(("simd", "expected"), [("avx512", "avx512"), ("avx2", "avx2"), ("sse", "sse41")])
def test_pypis_pocl_gets_the_built_ins_that_suit_its_compiler(lay_out, monkeypatch, simd, expected):
    files = "pocl_binary_distribution/.libs/share/pocl"
    names = [
        "pyopencl/.libs/libpocl.so",
        "pocl_binary_distribution-3.0.dist-info/RECORD",
        f"{files}/include/a.h",
    ]
    libraries = {f"{files}/kernel-{name}.bc": name for name in ("avx512", "avx2", "sse41")}
    root = lay_out(dict.fromkeys(names, "") | libraries).root
    monkeypatch.setattr("tempfile.tempdir", str(root))
    link = Path(pocl.loaded_as(str(root / names[0])))
    facts = DeviceFacts(
        "pthread", "CPU", "", "Portable Computing Language", driver_version="3.0-rc2", simd=simd
    )
    pocl.link_built_ins([str(link)], facts)
    assert link.resolve() == root.resolve() / names[0]
    assert (link.parent / "../.." / files / "kernel-avx512.bc").read_text() == expected
    assert (root / files / "kernel-avx512.bc").read_text() == "avx512"


@posix_only
@pytest.mark.parametrize("chosen", ["ROOT/mine", "ROOT/mine/a.icd", "liba.so"])
def test_the_users_choice_of_drivers_is_respected(lay_out, chosen):
    files = {
        "mine/a.icd": "liba.so",
        "etc/OpenCL/vendors/b.icd": "libb.so",
        "dev/nvidiactl": "",
    }
    assert libraries(lay_out(files, OCL_ICD_VENDORS=chosen)) == ["liba.so"]


def mock_windows_registry(monkeypatch, vendors, adapters):
    def open_key(parent, name):
        if isinstance(parent, list):
            if parent[name] is None:
                raise PermissionError
            return contextlib.nullcontext(parent[name])
        key = vendors if "Khronos" in name else adapters
        if not key:
            raise FileNotFoundError
        return contextlib.nullcontext(key)

    registry = SimpleNamespace(
        HKEY_LOCAL_MACHINE=None,
        OpenKey=open_key,
        QueryInfoKey=lambda key: (len(key), len(key)),
        EnumValue=lambda key, index: (*list(key.items())[index], 4),
        EnumKey=lambda key, index: index,
        QueryValueEx=lambda key, name: (key[name], 1),
    )
    monkeypatch.setitem(sys.modules, "winreg", registry)


@pytest.fixture
def search(monkeypatch, tmp_path):
    """Run discovery where the loader lists these devices. Gives their names, and how many probes it took."""
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path / "cache"))

    def search(system, listed):
        probes = []

        def run_child(drivers, report, *_):
            probes.append(drivers)
            report.verdicts += [probe.Verdict(facts) for facts in listed]

        monkeypatch.setattr(probe, "_run_child", run_child)
        monkeypatch.setattr(discovery, "_load", lambda drivers: [(object(), facts) for facts in listed])
        return [device.name for device in discovery.search(system).devices], len(probes)

    return search


def test_macos_uses_apples_framework_which_is_no_file(lay_out, search):
    system = lay_out({"etc/OpenCL/vendors/stray.icd": "libstray.so"}, "darwin", "15.2")
    assert [(driver.library, "OpenCL.framework" in driver.origin) for driver in find_drivers(system)] == [
        (None, True)
    ]
    cpu, gpu = KNOWN["apple-cpu-i7-8750h"], KNOWN["apple-m4-pro"]
    assert search(system, [cpu, gpu]) == ([gpu.name, cpu.name], 1)
    assert search(system, [cpu, gpu]) == ([gpu.name, cpu.name], 0)
    assert search(replace(system, release="15.3"), [cpu, gpu])[1] == 1


def test_windows_finds_drivers_under_display_adapters(lay_out, search, monkeypatch):
    system = lay_out({"nvopencl64.dll": "old"}, "win32", "11")
    library = system.root / "nvopencl64.dll"
    mock_windows_registry(monkeypatch, {"intel.dll": 0, "disabled.dll": 1}, [])
    assert find_drivers(system)[0].files == ("intel.dll",)
    mock_windows_registry(monkeypatch, {}, [None, {"OpenCLDriverName": [str(library)]}])
    integrated, discrete = KNOWN["amd-gcn-gfx90c-pal-windows"], KNOWN["nvidia-rtx4070-laptop"]
    names = [discrete.name, discrete.name, integrated.name]
    assert search(system, [integrated, discrete, discrete]) == (names, 1)
    assert search(system, [integrated, discrete, discrete]) == (names, 0)
    library.write_text("updated")
    assert search(system, [integrated, discrete, discrete]) == (names, 1)
    # An update that no file showed.
    assert search(system, [replace(integrated, driver_version="9999")]) == ([integrated.name], 1)


GPU = {"sys/bus/pci/devices/1/class": "0x030000\n", "sys/bus/pci/devices/1/vendor": "0x8086\n"}


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({**GPU, "etc/os-release": "ID=ubuntu\nID_LIKE=debian"}, {}, "apt install intel-opencl-icd"),
        ({"etc/os-release": 'ID="rocky"\nID_LIKE="rhel fedora"'}, {}, "dnf install pocl"),
        ({}, {"release": "5.15.0-microsoft-standard-WSL2"}, "WSL does not offer NVIDIA's OpenCL"),
        ({".dockerenv": ""}, {}, "--gpus all"),
        ({"etc/OpenCL/vendors/r.icd": "libRusticlOpenCL.so.1"}, {}, "RUSTICL_ENABLE"),
        ({}, {"ANDROID_ROOT": "/system"}, "Termux"),
        ({}, {"platform": "darwin", "CONDA_PREFIX": "/conda"}, "ocl_icd_wrapper_apple"),
    ],
)
def test_advice_suits_the_system(lay_out, files, options, expected):
    system = lay_out(files, **options)
    assert expected in " ".join(advice(Discovery(system, find_drivers(system))))


@pytest.mark.parametrize(
    ("release", "flags", "target"),
    [("3.0-rc2", "avx2 avx512vl", b"skx"), ("3.0-rc2", "avx2", b"haswell"), ("3.1", "avx2", b"generic")],
)
def test_pypis_pocl_gets_a_target_for_a_processor_that_it_cannot_name(release, flags, target):
    name, record = ctypes.create_string_buffer(b"generic"), (ctypes.c_void_p * 100)()
    record[80] = ctypes.addressof(name)
    facts = DeviceFacts("pthread", "CPU", platform_name="Portable Computing Language", driver_version=release)
    facts = replace(facts, version="pthread-x86_64-unknown-linux-gnu-generic", processor_flags=flags)
    pocl.name_unknown_processor(ctypes.addressof(record), facts)
    assert name.value == target
