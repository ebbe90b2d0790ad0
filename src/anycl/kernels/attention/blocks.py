"""The parameters of an attention kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Blocks:
    """A group takes `queries` through the keys, `keys` at a time. Tuning results store its `str`."""

    form: str  # "cpu", "portable", "single", or a matrix unit's label
    queries: int
    keys: int
    group_size: int
    on_unit: bool = False
    slices: int = 1  # in which the portable kernel passes a block through local memory

    def __str__(self) -> str:
        return f"{self.form} {self.queries}x{self.keys}"
