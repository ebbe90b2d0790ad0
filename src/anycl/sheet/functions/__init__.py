"""The functions that formulas can call. Importing a module registers its functions."""

from anycl.sheet.functions import (  # noqa: F401
    aggregates,
    criteria,
    dates,
    depreciation,
    finance,
    logic,
    lookup,
    maths,
    normal,
    operators,
    regression,
    statistics,
    subtotals,
    text,
)
from anycl.sheet.functions.registry import AREA_ROLES, FUNCTIONS, Function

__all__ = ["AREA_ROLES", "FUNCTIONS", "Function"]
