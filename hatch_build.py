"""Adds pyopencl to a wheel that is built by x64 Python on Windows on Arm.

From 3.12 on, that Python reports the machine as ARM64, just as native Python does. pyopencl has a wheel only
for the first, and no marker tells them apart. So pyproject.toml leaves it out, and the build decides.
"""

import platform
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class EmulatedWindowsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (sysconfig.get_platform(), platform.machine()) == ("win-amd64", "ARM64"):
            build_data["dependencies"] += self.metadata.core.optional_dependencies["opencl"]
            build_data["tag"] = "py3-none-win_amd64"  # so that native Python refuses this wheel
