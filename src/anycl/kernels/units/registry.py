"""Every matrix and dot-product unit."""

from anycl.kernels.units.nvidia.mma import Mma
from anycl.kernels.units.nvidia.wgmma import Wgmma
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

# Where a chip has several, the first that passes its probe is used.
UNITS: dict[str, Unit] = {unit.name: unit for unit in (Wgmma(tma=True), Wgmma(tma=False), Mma())}


def candidates(arithmetic: str, capabilities: Capabilities) -> list[Unit]:
    """The units that are worth a probe, the best first."""
    return [
        unit
        for unit in UNITS.values()
        if arithmetic in unit.arithmetics and unit.exists(arithmetic, capabilities)
    ]
