"""The families of GPUs, and how much of each a kernel should take. Default tiles are computed from this."""

import re
from dataclasses import dataclass

from anycl.runtime.facts import DeviceFacts


@dataclass(frozen=True)
class GpuFamily:
    """What a group may use and still leave room for enough others to hide the latency of memory."""

    name: str
    lanes: int  # work-items in a wave, which run in step
    waves: int  # in a group that fills a core evenly
    registers: int  # of 32 bits, for each work-item
    local_memory: int  # bytes, for each group
    units_per_core: int = 1  # how many of the driver's compute units share one local memory

    @property
    def group_size(self) -> int:
        return self.lanes * self.waves


UNKNOWN = GpuFamily("unknown", 32, 4, 96, 32 << 10)

_AMD = r"\bamd\b|advanced micro devices|radeon"
# Mesa names a Radeon by its marketing name and its code name, and AMD's own drivers by its instruction set.
_RDNA = (
    r"gfx1\d{2}[0-9a-f]|navi|\b(rx|pro) w?[5-9]\d{3}|radeon [6-8]\d{2,3}[ms]\b"
    r"|cichlid|flounder|cavefish|goby|vangogh|yellow_carp|rembrandt|raphael|mendocino|phoenix|strix"
)
# The first family whose patterns are all found in a device's names is its own.
_FAMILIES: list[tuple[GpuFamily, tuple[str, ...]]] = [
    # A SIMD has 512 registers for each lane, which leaves three waves.
    (GpuFamily("CDNA", 64, 4, 160, 21 << 10), (_AMD, r"gfx9(0a|[45]\d)|instinct mi[2-9]\d\d|aldebaran")),
    # It has at least 1,024, which leaves eight.
    (GpuFamily("RDNA", 32, 8, 128, 32 << 10), (_AMD, _RDNA)),
    # It has 256, which leaves two.
    (GpuFamily("GCN", 64, 4, 128, 32 << 10), (_AMD,)),
    # Intel's threads have 128 registers, of 16 lanes from Ponte Vecchio and Xe2 on, and of 8 lanes before.
    # Arguments, messages and 64-bit addresses take many of them.
    (
        GpuFamily("Intel Xe2", 16, 16, 84, 32 << 10, 8),
        (r"\bintel\b", r"16 lanes|gpu max|\b(pvc|bmg|lnl|ptl)\b|\bb[3-7]\d0?\b|\b1[34]0v\b"),
    ),
    (
        GpuFamily("Intel Xe", 8, 32, 84, 18 << 10, 16),
        (r"\bintel\b", r"\b(xe|xmx|arc|flex|tgl|adl|rpl|dg[12]|mtl|arl)\b|uhd graphics 7"),
    ),
    (GpuFamily("Intel Gen", 8, 32, 84, 21 << 10, 8), (r"\bintel\b",)),
    # Mali has no more than 64 registers, and its local memory is its cache.
    (GpuFamily("Mali", 16, 8, 64, 18 << 10), (r"\bmali\b|immortalis",)),
    (GpuFamily("Adreno", 64, 2, 64, 18 << 10), (r"adreno|qualcomm|\bfd\d{3}\b",)),
    # A SIMD has 512 registers for each lane, which leaves three waves.
    (GpuFamily("NVIDIA", 32, 4, 168, 32 << 10), (r"nvidia|geforce|nouveau",)),
    # It has no more than 128 registers, and runs few waves with that many.
    (GpuFamily("Apple", 32, 8, 96, 32 << 10), (r"\bapple\b",)),
]


def gpu_family(facts: DeviceFacts) -> GpuFamily:
    if facts.kind != "gpu":
        return UNKNOWN
    names = f"{facts.vendor} {facts.name} {facts.version}".lower()
    # Intel's driver often says no more than "Graphics", and gives one name to several generations.
    names += f" {facts.narrowest_sub_group} lanes" + " xmx" * facts.has_xmx
    found = (family for family, patterns in _FAMILIES if all(re.search(each, names) for each in patterns))
    return next(found, UNKNOWN)
