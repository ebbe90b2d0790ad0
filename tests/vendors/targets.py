"""The chips that kernels are compiled for, each with the facts that its driver would report."""

from dataclasses import replace

from anycl.runtime import capabilities_of
from tests.runtime.known_devices import KNOWN

_RADEON, _INTEL, _GEFORCE = (
    KNOWN[name] for name in ("amd-rdna-gfx1010-rocm", "intel-iris-xe-neo", "nvidia-rtx4070-laptop")
)
# Debian 12's compiler is older than this extension, and makes dp4a of the plain form instead.
_INTEL = replace(_INTEL, extensions=_INTEL.extensions.replace("cl_khr_integer_dot_product", ""))
_XMX = f"{_INTEL.extensions} cl_intel_subgroup_matrix_multiply_accumulate"

FACTS = {
    "gfx803": replace(KNOWN["amd-gcn-gfx803-rocm"], max_compute_units=36),
    "gfx90c": KNOWN["amd-gcn-gfx90c-pal-windows"],
    **{
        chip: replace(_RADEON, name=chip, max_compute_units=units)
        for chip, units in (("gfx1030", 40), ("gfx1100", 48), ("gfx1201", 32), ("gfx942", 304))
    },
    "skl": replace(KNOWN["intel-uhd-gen9-neo"], sub_group_sizes=(8, 16, 32)),
    "tgllp": replace(_INTEL, sub_group_sizes=(8, 16, 32)),
    "acm-g10": replace(
        _INTEL,
        name="Intel(R) Arc(TM) A770 Graphics",
        max_compute_units=512,
        extensions=_XMX,
        sub_group_sizes=(8, 16, 32),
    ),
    "pvc": replace(
        _INTEL,
        name="Intel(R) Data Center GPU Max 1100",
        max_compute_units=448,
        local_mem_size=128 << 10,
        extensions=_XMX,
        sub_group_sizes=(16, 32),
    ),
    **{
        chip: replace(_GEFORCE, name=f"NVIDIA {chip}", compute_capability=generation, max_compute_units=units)
        for chip, generation, units in (
            ("sm_75", 75, 40),
            ("sm_86", 86, 68),
            ("sm_90a", 90, 132),
            ("sm_120", 120, 84),
        )
    },
}
# Hopper drives no display, so its kernels lack the code that splits a launch.
FACTS["sm_90a"] = replace(FACTS["sm_90a"], kernel_exec_timeout=False)
TARGETS = {chip: capabilities_of(facts) for chip, facts in FACTS.items()}
