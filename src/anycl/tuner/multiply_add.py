"""Times the forms of a multiply-add on a device, and keeps the best."""

from dataclasses import replace

import numpy as np

from anycl.runtime import KernelSource, OpenCLDevice, capabilities_of, tuning_files
from anycl.runtime.multiply_add import entry_kind

# Another form must beat the default by more than timing's noise.
_CLEAR_GAIN = 1.25
_STEPS = 4096
_SUMS = 8
# Independent sums hide latency. Each adds 1 to itself at every step, exactly.
_TEXT = f"""
kernel void time_multiply_add(global float *out, const float one) {{
    VECTOR sums[{_SUMS}];
    UNROLL for (int sum = 0; sum < {_SUMS}; sum++) sums[sum] = (VECTOR)(one * sum);
    for (int step = 0; step < {_STEPS}; step++) {{
        UNROLL for (int sum = 0; sum < {_SUMS}; sum++)
            sums[sum] = MULTIPLY_ADD(sums[sum], (VECTOR)(one), (VECTOR)(one));
    }}
    VECTOR total = 0;
    UNROLL for (int sum = 0; sum < {_SUMS}; sum++) total += sums[sum];
    ((global VECTOR *)out)[get_global_id(0)] = total;
}}
"""


def tune_multiply_add(device: OpenCLDevice) -> tuple[str, dict[str, float]]:
    """Time each accurate form, and keep the best for later processes. Gives it, and each form's seconds."""
    forms = capabilities_of(device.facts).multiply_add_forms
    timings = {
        form: _time(device.simulating(replace(device.capabilities, multiply_add=form))) for form in forms
    }
    best = min(forms, key=lambda form: timings[form] * (1 if form == forms[0] else _CLEAR_GAIN))
    maker = device.capabilities.vendor, device.capabilities.architecture
    tuning_files.save([tuning_files.Entry(device.facts.name, *maker, entry_kind(device.facts), (), best, 1)])
    return best, timings


def _time(device: OpenCLDevice) -> float:
    """The best of a few runs, or infinity if the result is wrong."""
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
    launch.resize(groups, iterations=_STEPS * _SUMS)
    seconds = min(device.time([launch] * 7))
    device.download(buffer, result)
    return seconds if (result == _SUMS * _STEPS + sum(range(_SUMS))).all() else float("inf")
