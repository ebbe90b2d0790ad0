"""Every matrix and dot-product unit."""

from anycl.kernels.units.amd.dots import SDOT4, SUDOT4
from anycl.kernels.units.amd.fdot2 import Fdot2
from anycl.kernels.units.amd.matrix import MFMA, WMMA_GFX11, WMMA_GFX12
from anycl.kernels.units.arm.dot import ARM_DOT
from anycl.kernels.units.half import Half
from anycl.kernels.units.intel.xmx import XMX_8, XMX_16
from anycl.kernels.units.nvidia.dp4a import DP4A
from anycl.kernels.units.nvidia.mma import Mma
from anycl.kernels.units.nvidia.wgmma import Wgmma
from anycl.kernels.units.standard.dots import KHRONOS_DOT, PLAIN_DOT
from anycl.kernels.units.unit import Unit
from anycl.kernels.units.x86.dots import AVX_VNNI, PMADDWD, VNNI
from anycl.runtime import Capabilities

# Where a chip has several, the first that passes its probe is used.
_ORDER = [
    Wgmma(tma=True),
    Wgmma(tma=False),
    Mma(),
    WMMA_GFX11,
    WMMA_GFX12,
    MFMA,
    XMX_8,
    XMX_16,
    Fdot2(),
    Half(),
    DP4A,
    SUDOT4,
    SDOT4,
    ARM_DOT,
    KHRONOS_DOT,
    VNNI,
    AVX_VNNI,
    PMADDWD,
    PLAIN_DOT,
]
UNITS: dict[str, Unit] = {unit.name: unit for unit in _ORDER}
PORTABLE_DOT = PLAIN_DOT


def candidates(arithmetic: str, capabilities: Capabilities) -> list[Unit]:
    """The units that are worth a probe, the best first."""
    return [
        unit
        for unit in UNITS.values()
        if arithmetic in unit.arithmetics
        and unit.exists(arithmetic, capabilities)
        and any(unit.tiles(arithmetic, capabilities).values())
    ]
