"""What a driver says about a device, and who made the two. Nothing here calls OpenCL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

# Vendor ids are unreliable (Apple and Mali invent their own), so vendors are matched by words.
_VENDORS = {
    "amd": r"\bamd\b|advanced micro devices|authenticamd",
    "apple": r"\bapple\b",
    "arm": r"\barm\b",
    "broadcom": r"\bbroadcom\b",
    "imagination": r"\bimagination\b",
    "intel": r"\bintel\b|genuineintel",
    "nvidia": r"\bnvidia\b",
    "qualcomm": r"\bqualcomm\b",
}
_DRIVERS = {
    "amd": r"^amd accelerated parallel processing",
    "apple": r"^apple$",
    "clover": r"\bclover\b",
    "nvidia": r"^nvidia cuda$",
    "oclgrind": r"\boclgrind\b",
    "pocl": r"portable computing language",
    "rusticl": r"\brusticl\b",
}
_MODEL_NAMES = r"gfx[0-9a-f]+|mali-\w+|adreno(?:\(tm\))? \d+|navi\d+|apple m\d+|iris\(r\) xe|\barc\b|\buhd\b"


def _first_match(patterns: Mapping[str, str], text: str) -> str:
    return next((name for name, pattern in patterns.items() if re.search(pattern, text.lower())), "other")


@dataclass(frozen=True)
class DeviceFacts:
    """A device's answers to OpenCL's queries. Defaults are the least that the specification promises."""

    name: str
    type: str  # "GPU", "CPU", "ACCELERATOR" or "CUSTOM"
    vendor: str = ""
    platform_name: str = ""
    platform_version: str = ""
    version: str = ""
    driver_version: str = ""
    opencl_c_version: str = "OpenCL C 1.2"
    profile: str = "FULL_PROFILE"
    extensions: str = ""
    max_compute_units: int = 1
    max_work_group_size: int = 1
    max_work_item_sizes: tuple[int, ...] = (1, 1, 1)
    local_mem_size: int = 32 << 10
    global_mem_size: int = 512 << 20
    max_mem_alloc_size: int = 128 << 20
    max_parameter_size: int = 1024
    host_unified_memory: bool = True
    native_vector_width_float: int = 4
    endian_little: bool = True
    compute_capability: int = 0  # NVIDIA's, as 90 for 9.0
    sub_group_sizes: tuple[int, ...] = ()  # that Intel's driver lets a kernel require
    kernel_exec_timeout: bool = True  # only NVIDIA's driver says when there is no watchdog
    processor_flags: str = ""  # a CPU's line of Linux's /proc/cpuinfo
    # A probe finds these two.
    simd: str = ""  # what a CPU's driver compiles for, if it says: "avx512", "avx2", "sse" or "neon"
    failed_probes: tuple[str, ...] = ()  # features that it claims and got wrong (see discovery/checks.py)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "DeviceFacts":
        """Read a record in `clinfo`'s terms, where None stands for an unknown value."""
        known = {
            field.name: record[field.name] for field in fields(cls) if record.get(field.name) is not None
        }
        known.update({key: tuple(value) for key, value in known.items() if isinstance(value, list)})
        known.update({key: value.strip() for key, value in known.items() if isinstance(value, str)})
        return cls(**known)

    def with_findings(self, probed: "DeviceFacts") -> "DeviceFacts":
        return replace(self, simd=probed.simd, failed_probes=probed.failed_probes)

    def has_extension(self, name: str) -> bool:
        return name in self.extensions.split()

    @property
    def identity(self) -> tuple[str, ...]:
        """The same for one model under one version of one driver."""
        return self.name, self.platform_name, self.platform_version, self.version, self.driver_version

    @property
    def maker(self) -> str:
        """The hardware's vendor, normalised."""
        return _first_match(_VENDORS, self.vendor)

    @property
    def driver(self) -> str:
        """The driver's family, where it has quirks of its own."""
        return _first_match(_DRIVERS, self.platform_name)

    @property
    def model(self) -> str:
        """The hardware's family or model, without the suffixes and versions that drivers add."""
        if self.compute_capability:
            return f"sm_{self.compute_capability}"
        found = re.search(_MODEL_NAMES, f"{self.name} {self.version}".lower())
        words = found[0] if found else self.name.lower().split(" (")[0]
        return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((tm|r)\)", "", words)))

    @property
    def failures(self) -> str:
        """`failed_probes` in words."""
        return ", ".join(self.failed_probes).replace("_", " ")

    @property
    def narrowest_sub_group(self) -> int:
        return min(self.sub_group_sizes, default=0)

    @property
    def has_xmx(self) -> bool:
        return self.has_extension("cl_intel_subgroup_matrix_multiply_accumulate")

    @property
    def is_embedded(self) -> bool:
        return self.profile == "EMBEDDED_PROFILE"

    @property
    def is_llvmpipe(self) -> bool:
        return "llvmpipe" in self.name.lower()

    @property
    def is_emulator(self) -> bool:
        names = f"{self.name} {self.platform_name}".lower()
        return re.search(r"oclgrind|llvmpipe|swiftshader|emulat|basic render", names) is not None

    @property
    def kind(self) -> str:
        if self.is_emulator:
            return "cpu"  # whatever it claims, so that asking for a GPU never gives one
        return {"GPU": "gpu", "CPU": "cpu"}.get(self.type, "accelerator")

    @property
    def rank(self) -> tuple[Any, ...]:
        """A sort key, best first. Clock rates are too often wrong to take part."""
        tier = 4 if self.is_emulator else {"GPU": 0, "ACCELERATOR": 1, "CPU": 2}.get(self.type, 3)
        layered = re.search(r"clvk|on12|rusticl|clover", self.platform_name.lower()) is not None
        # Memory is the one measure of a GPU that all makers count alike. Drivers keep a little of it back.
        size = (-round(self.global_mem_size / 2**30), -self.max_compute_units) if tier == 0 else ()
        # Loaders list drivers in no stable order, so ties go by name, and then to the newer driver.
        newer = [-int(number) for number in re.findall(r"[0-9]+", self.driver_version)[:2]]
        return tier, self.host_unified_memory, layered, size, self.platform_name, newer

    @property
    def refusal(self) -> str | None:
        """Why anycl's kernels cannot run on this device, if they cannot."""
        language = re.search(r"(\d+)\.(\d+)", self.opencl_c_version)
        if language and (int(language[1]), int(language[2])) < (1, 2):
            return f"it compiles OpenCL C {language[0]}, and anycl needs 1.2"
        if self.is_embedded and not self.has_extension("cles_khr_int64"):
            return "it has no 64-bit integers"
        if not self.endian_little:
            return "it is big-endian"
        return None
