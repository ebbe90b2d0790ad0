"""What to install or change on this system to get its hardware as an OpenCL device."""

import contextlib
import os
import re
import sysconfig

from anycl.runtime.discovery.drivers import System
from anycl.runtime.discovery.search import Discovery

_PCI_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}
_MAKER_NAMES = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
_INSTALLERS = {"debian": "apt install", "fedora": "dnf install", "arch": "pacman -S"}
_PACKAGES = {
    "nvidia": {"debian": "nvidia-opencl-icd", "arch": "opencl-nvidia"},
    "amd": {"debian": "mesa-opencl-icd", "fedora": "rocm-opencl", "arch": "rocm-opencl-runtime"},
    "intel": {
        "debian": "intel-opencl-icd",
        "fedora": "intel-compute-runtime",
        "arch": "intel-compute-runtime",
    },
    "cpu": {"debian": "pocl-opencl-icd", "fedora": "pocl", "arch": "pocl"},
    "linker": {"debian": "binutils", "fedora": "binutils", "arch": "binutils"},
}


def advice(found: Discovery) -> list[str]:
    """Sentences for the user; none where the hardware is already in use."""
    system = found.system
    if system.pyopencl is None and sysconfig.get_platform() == "win-arm64":
        return ["pyopencl has no wheel for Arm64 Python on Windows. Install anycl with x64 Python instead."]
    if system.pyopencl is None:
        return ["Install pyopencl: `pip install pyopencl`. Where it has no wheel, that needs a C++ compiler."]
    lines = []
    if any(re.search(r'"ld"|linker|linking', item.reason) for item in found.left_out):
        lines.append(f"PoCL needs the linker `ld` on the PATH. Install binutils{_command(system, 'linker')}.")
    elif any(item.broken for item in found.left_out):
        lines.append("Update or reinstall the driver that was left out, then run `anycl doctor` again.")
    in_use = {device.capabilities.vendor for device in found.devices if device.kind == "gpu"}
    if system.platform == "linux" and not system.is_wsl:
        lines += [_for_gpu(system, maker) for maker in _gpu_makers(system) if maker not in in_use]
    if not in_use:
        lines += _without_gpu(found)
    return lines


def _for_gpu(system: System, maker: str) -> str:
    name = _MAKER_NAMES[maker]
    return (
        f"An {name} GPU is present but not in use. Install {name}'s OpenCL driver{_command(system, maker)}."
    )


def _without_gpu(found: Discovery) -> list[str]:
    system, lines = found.system, []
    if system.platform == "win32":
        return [
            "Install the graphics driver from your GPU's maker (NVIDIA, AMD or Intel); it includes OpenCL."
        ]
    if system.platform == "darwin":
        if system.conda_prefix:
            return ["conda's pyopencl sees Apple's driver only after `conda install ocl_icd_wrapper_apple`."]
        return ["macOS includes OpenCL, but a virtual machine or a remote login may be given no GPU."]
    if system.is_android:
        return [
            "On Android, build pyopencl from source. In Termux, Mali GPUs need "
            "`pkg install opencl-vendor-driver`, and Adreno GPUs need /vendor/lib64 first in "
            "LD_LIBRARY_PATH. Some phones hide the driver from apps."
        ]
    if system.is_wsl:
        lines.append(
            "WSL does not offer NVIDIA's OpenCL, though CUDA works there: run anycl in Windows itself. "
            f"Intel GPUs work with Intel's driver{_command(system, 'intel')}."
        )
    if (system.root / ".dockerenv").exists() or (system.root / "run/.containerenv").exists():
        lines.append(
            "A container needs the GPU passed in: `--gpus all` for NVIDIA, and `--device /dev/dri` for Intel "
            "and AMD (with `--device /dev/kfd` for ROCm)."
        )
    if any(not os.access(node, os.R_OK | os.W_OK) for node in system.root.glob("dev/dri/renderD*")):
        lines.append("You may not open the GPU in /dev/dri. Join the group `render` and log in again.")
    if "RUSTICL_ENABLE" not in system.environment and any(
        "rusticl" in driver.name.lower() for driver in found.drivers
    ):
        lines.append(
            "Mesa's rusticl lists a GPU only if asked: set RUSTICL_ENABLE to radeonsi (AMD) or iris (Intel)."
        )
    if system.environment.get("OCL_ICD_VENDORS"):
        lines.append("OCL_ICD_VENDORS is set, and hides the system's other drivers.")
    if system.conda_prefix:
        lines.append("conda's loader sees the system's drivers after `conda install ocl-icd-system`.")
    if not any(not device.facts.is_emulator for device in found.devices):
        lines.append(
            f"To run on the CPU, install PoCL{_command(system, 'cpu')}; on x86-64, "
            "`pip install 'pyopencl[pocl]'` does it without root."
        )
    return lines


def _gpu_makers(system: System) -> list[str]:
    makers = set()
    for device in system.root.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError, KeyError):
            if (device / "class").read_text().startswith("0x03"):  # a display controller
                makers.add(_PCI_VENDORS[(device / "vendor").read_text().strip()])
    return sorted(makers)


def _command(system: System, need: str) -> str:
    """The install command in brackets, where this distribution's is known."""
    try:
        release = (system.root / "etc/os-release").read_text(errors="replace")
    except OSError:
        return ""
    families = re.findall(r"\w+", " ".join(re.findall(r"^ID(?:_LIKE)?=(.*)", release, re.MULTILINE)))
    if need == "nvidia" and "ubuntu" in families:
        return " (`sudo ubuntu-drivers install`)"
    family = next((family for family in families if family in _PACKAGES[need]), None)
    return f" (`sudo {_INSTALLERS[family]} {_PACKAGES[need][family]}`)" if family else ""
