"""Which tuning results apply to a device: the user's own, and those that ship with anycl."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from anycl.runtime import Device
from anycl.runtime.tuning_files import Entry, entries_in, parse, user_files

CALIBRATION = "calibration portable float32"  # the kind of the result that names the best large tile
# A result serves shapes whose sizes differ from its own by at most this factor, all taken together.
_FARTHEST = math.log(1.5)


@dataclass(frozen=True, eq=False)
class Results:
    """The entries that apply to one device, in groups from the most to the least trusted."""

    groups: Sequence[Sequence[Entry]] = ()

    def nearest(self, kind: str, extents: tuple[int, ...], is_valid: Callable[[Entry], bool]) -> Entry | None:
        """The most trusted result for the same or a like shape."""

        def distance(entry: Entry) -> float:
            pairs = zip(entry.extents, extents, strict=True)
            return sum(abs(math.log(max(one, 1) / max(other, 1))) for one, other in pairs)

        for group in self.groups:
            alike = [entry for entry in group if entry.kind == kind and len(entry.extents) == len(extents)]
            entry = min(filter(is_valid, alike), key=distance, default=None)
            if entry and distance(entry) <= _FARTHEST:
                return entry
        return None

    @property
    def calibrated_tile(self) -> str | None:
        entry = self.nearest(CALIBRATION, (), lambda entry: True)
        return entry.choice if entry else None


@cache
def _shipped() -> list[Entry]:
    files = Path(__file__).with_name("shipped").iterdir()
    return [
        entry
        for path in files
        if path.name.endswith(".json")
        for entry in parse(path.read_bytes(), path.name)
    ]


@lru_cache(maxsize=16)
def _results(name: str, vendor: str, architecture: str, files: tuple[Path, ...], shipped: bool) -> Results:
    of_vendor = [entry for entry in _shipped() if shipped and entry.vendor == vendor]
    return Results(
        [
            [entry for entry in entries_in(files) if entry.device == name],
            [entry for entry in of_vendor if entry.device == name],
            [entry for entry in of_vendor if entry.architecture == architecture],
            # Splitting the depth suits only a chip of the same size.
            [entry for entry in of_vendor if entry.split_k == 1 and math.prod(entry.extents[:3]) >= 1 << 22],
        ]
    )


def results_for(device: Device) -> Results:
    capabilities, shipped = device.capabilities, os.environ.get("ANYCL_SHIPPED_TUNING") != "0"
    return _results(device.name, capabilities.vendor, capabilities.architecture, user_files(), shipped)
