"""Sixteen real devices, from public `clinfo` output. Each file in devices/ names its source."""

import json
from pathlib import Path

from anycl.runtime import DeviceFacts

KNOWN = {
    path.stem: DeviceFacts.from_record(json.loads(path.read_text()))
    for path in sorted(Path(__file__).with_name("devices").glob("*.json"))
}
REFUSED = {"broadcom-videocore-iv-vc4cl": "64-bit integers", "mesa-clover-iceland": "OpenCL C 1.1"}
USABLE = [name for name in KNOWN if name not in REFUSED]
