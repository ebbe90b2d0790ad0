"""Chooses a device's multiply-add form: ANYCL_MULTIPLY_ADD, else the measured best, else its default."""

import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from anycl.errors import InputError
from anycl.runtime import tuning_files
from anycl.runtime.capabilities import Capabilities, capabilities_of
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.source import KernelSource

if TYPE_CHECKING:
    from anycl.runtime.opencl_device import OpenCLDevice

_log = logging.getLogger(__name__)
# Another form must beat the default by more than timing's noise.
_CLEAR_GAIN = 1.25
_STEPS = 4096
_CHAINS = 8
# Independent chains hide latency. Each adds 1 to itself at every step, exactly.
_TEXT = f"""
kernel void time_multiply_add(global float *out, const float one) {{
    VECTOR sums[{_CHAINS}];
    UNROLL for (int chain = 0; chain < {_CHAINS}; chain++) sums[chain] = (VECTOR)(one * chain);
    for (int step = 0; step < {_STEPS}; step++) {{
        UNROLL for (int chain = 0; chain < {_CHAINS}; chain++)
            sums[chain] = MULTIPLY_ADD(sums[chain], (VECTOR)(one), (VECTOR)(one));
    }}
    VECTOR total = 0;
    UNROLL for (int chain = 0; chain < {_CHAINS}; chain++) total += sums[chain];
    ((global VECTOR *)out)[get_global_id(0)] = total;
}}
"""


def _kind(facts: DeviceFacts) -> str:
    """The best form is the compiler's doing, and one device may have several drivers."""
    return f"multiply-add {facts.platform_name} {facts.driver_version}"


def _measured(facts: DeviceFacts) -> str | None:
    try:
        entries = tuning_files.user_entries()
    except InputError as error:  # which must not keep a device from being listed
        _log.warning("%s", error)
        return None
    return next((entry.choice for entry in entries if entry.subject == (facts.name, _kind(facts), ())), None)


def chosen_capabilities(facts: DeviceFacts) -> Capabilities:
    capabilities = capabilities_of(facts, multiply_add=os.environ.get("ANYCL_MULTIPLY_ADD"))
    if os.environ.get("ANYCL_VENDOR_PATHS") == "0":
        capabilities = replace(capabilities, inline_ptx=0, amd_builtins="", xmx_lanes=0, shuffle_extension="")
    measured = _measured(facts) or ""
    return (
        replace(capabilities, multiply_add=measured)
        if measured in capabilities.multiply_add_forms
        else capabilities
    )


def tune_multiply_add(device: "OpenCLDevice") -> tuple[str, dict[str, float]]:
    """Time each accurate form, and keep the best for later processes. Gives it, and each form's seconds."""
    forms = capabilities_of(device.facts).multiply_add_forms
    timings = {
        form: _time(device.simulating(replace(device.capabilities, multiply_add=form))) for form in forms
    }
    best = min(forms, key=lambda form: timings[form] * (1 if form == forms[0] else _CLEAR_GAIN))
    maker = device.capabilities.vendor, device.capabilities.architecture
    tuning_files.save([tuning_files.Entry(device.facts.name, *maker, _kind(device.facts), (), best, 1)])
    return best, timings


def _time(device: "OpenCLDevice") -> float:
    """The best of a few runs, or infinity if the result is wrong."""
    import numpy as np

    capabilities = device.capabilities
    width = 1 if capabilities.uses_work_groups else capabilities.vector_bytes // 4
    groups = 64 * capabilities.compute_units
    text = _TEXT.replace("VECTOR", f"float{width}" if width > 1 else "float")
    source = KernelSource("time_multiply_add", text, 1)
    group = min(128, device.describe(source).group_limit) if capabilities.uses_work_groups else 1
    launch = device.launch(replace(source, group_size=group))
    result = np.empty(groups * group * width, np.float32)
    buffer = device.allocate(result.nbytes)
    launch.set_buffer(0, buffer)
    launch.set_value(1, np.float32(1).tobytes())
    launch.resize(groups, iterations=_STEPS * _CHAINS)
    seconds = min(device.time([launch] * 7))
    device.download(buffer, result)
    return seconds if (result == _CHAINS * _STEPS + sum(range(_CHAINS))).all() else float("inf")
