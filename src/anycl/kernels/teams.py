"""Sets up teams.cl, the reductions that several families share."""

import numpy as np

from anycl.graph.dtypes import FLOAT32, computed_as, is_float
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.codegen.c_types import mask_type
from anycl.runtime import Capabilities


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def shuffle_templates(capabilities: Capabilities) -> list[str]:
    """What defines `exchanged`, if the device's items can exchange floats."""
    if capabilities.inline_ptx >= 70 and capabilities.max_group_size >= 32:
        return ["units/nvidia/shuffle"]
    return ["shuffle"] if capabilities.shuffle_extension else []


def teams(builder: Builder, dtype: np.dtype, width: int, team: int, step: int = 1) -> list[str]:
    """Define teams of `team` items that lie `step` apart, and give the templates that they need."""
    # Shuffles move scalars, which is what teams of neighbours reduce.
    suits = step == 1 and team > 1 and computed_as(dtype) == FLOAT32
    shuffles = shuffle_templates(builder.capabilities) if suits else []
    mask = mask_type(dtype, width)
    builder.define(TEAM=team, TEAM_STEP=step, IS_FLOAT=is_float(dtype), SHUFFLES=bool(shuffles), MASK=mask)
    builder.define(LANE_NUMBERS=f"({mask})({', '.join(map(str, range(width)))})")
    return [*shuffles, "teams"]
