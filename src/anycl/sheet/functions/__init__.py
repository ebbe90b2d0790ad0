"""The functions that formulas can call. Importing a module registers its functions."""

from anycl.sheet.functions import (  # noqa: F401
    aggregates,
    arrays,
    bonds,
    complex_numbers,
    criteria,
    database,
    dates,
    depreciation,
    discounts,
    distributions,
    finance,
    formats,
    information,
    lambdas,
    logic,
    lookup,
    maths,
    matrices,
    normal,
    numerals,
    odd_periods,
    operators,
    references,
    regression,
    samples,
    splitting,
    statistics,
    subtotals,
    text,
    units,
    workdays,
)
from anycl.sheet.functions.registry import FUNCTIONS

__all__ = ["FUNCTIONS"]
