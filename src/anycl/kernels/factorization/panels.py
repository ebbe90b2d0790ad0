"""Kernels that factorise a small matrix or a narrow panel in place, for each matrix of a stack.

A stack is a tensor [matrices, parts, rows, columns], with two parts if it is complex. A GPU gives each matrix
a group, or one item if it is tiny. A CPU gives it a task.
"""

import numpy as np

from anycl.graph.sizes import Size, divide_up, same
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Field
from anycl.kernels.teams import power_of_two
from anycl.runtime import Capabilities

TINY = 8  # the order up to which one item of a GPU takes a whole matrix
_PANEL_REGISTERS = 64
_EXCHANGED_COLUMNS = 4  # by one item


def has_teams(capabilities: Capabilities) -> bool:
    return capabilities.uses_work_groups and capabilities.max_group_size >= 32


def panel_width(capabilities: Capabilities) -> int:
    """The most columns that `eliminate` and `reflect` take."""
    return min(32, capabilities.max_group_size // 2) if has_teams(capabilities) else 32


def tile_order(element_bytes: int, capabilities: Capabilities) -> int:
    """The largest order for which `cholesky` and `diagonalize` have room."""
    if not has_teams(capabilities):
        return TINY if capabilities.uses_work_groups else 32
    fitting = (order for order in (64, 32, 16) if 2.2 * order**2 * element_bytes <= capabilities.local_memory)
    return next(fitting, TINY)


def _element_bytes(stack: Field) -> int:
    return stack.dtype.itemsize * int(stack.shape[1])


class _Panel(Builder):
    def __init__(self, name: str, capabilities: Capabilities, team: int, **stacks: Field) -> None:
        """`team` is the size that a GPU's team should have, if the device allows it."""
        super().__init__(name, capabilities)
        self.stack = stacks["a"]
        self.team = min(team, capabilities.max_group_size) if has_teams(capabilities) else 1
        dtype, is_complex = self.stack.dtype, self.stack.shape[1] == 2
        has_lanes = not (capabilities.uses_work_groups or is_complex) and same(self.stack.strides[2], 1)
        self.vectors(dtype, vector_width(dtype, capabilities) if has_lanes else 1, 0)
        limits, suffix = np.finfo(dtype), "f" * (dtype.itemsize == 4)
        self.define(TEAM=self.team, IS_COMPLEX=is_complex, EPSILON=f"{float(limits.eps)}{suffix}")
        self.define(NEGLIGIBLE=f"{float(limits.smallest_normal / limits.eps)}{suffix}")
        self.sizes(matrices=self.stack.shape[0])
        self.fused.append(name)
        for label, stack in stacks.items():
            self.tensor(label, stack.shape, stack.term, writes=True)
            for axis, stride in zip(("batch", "part", "row", "column"), stack.strides, strict=True):
                if axis in ("row", "column") and same(stride, 1):
                    self.define(**{f"{label}_{axis}": 1})
                else:
                    self.size(f"{label}_{axis}", stride)

    def kernel(self, steps: Size, pieces: Size = 1) -> Kernel:
        """Each of a matrix's `pieces` takes a team about that many `steps` in all."""
        teams = self.stack.shape[0] * pieces
        side_by_side = min(64, self.capabilities.max_group_size) if self.capabilities.uses_work_groups else 1
        return self.finish(
            ["factorization/elements", f"factorization/{self.family}"],
            extents=(self.stack.shape[0], *self.stack.shape[2:]),
            tasks=teams if self.team > 1 else divide_up(teams, side_by_side),
            group_size=self.team if self.team > 1 else side_by_side,
            work=teams * steps * 16,
            iterations=steps // self.team,
            standalone=self.team > 1,
        )


def _tile_panel(name: str, capabilities: Capabilities, team: int, **stacks: Field) -> _Panel:
    order, largest = int(stacks["a"].shape[3]), tile_order(_element_bytes(stacks["a"]), capabilities)
    assert order <= largest
    panel = _Panel(name, capabilities, 1 if order <= TINY else team, **stacks)
    panel.define(LEAF=TINY if capabilities.uses_work_groups and order <= TINY else largest)
    panel.sizes(order=order)
    return panel


def cholesky(a: Field, capabilities: Capabilities) -> Kernel:
    order = int(a.shape[3])
    side = next(side for side in (16 if order > 32 else 8, 8, 4, 1) if side**2 <= capabilities.max_group_size)
    panel = _tile_panel("cholesky", capabilities, side**2, a=a)
    if panel.team > 1:
        panel.define(SIDE=side, LEAF=max(32, power_of_two(order)))
    return panel.kernel(order**3)


def diagonalize(a: Field, result: Field, sweeps: int, noise: float, capabilities: Capabilities) -> Kernel:
    order = int(a.shape[3])
    panel = _tile_panel("jacobi", capabilities, 512 if order > 32 else 128, a=a, result=result)
    panel.define(ACROSS=min(panel.team, 32 if order > 32 else 16))
    panel.sizes(sweeps=sweeps)
    panel.number("noise", noise, a.dtype)
    return panel.kernel(min(sweeps, 10) * order**3)


def eliminate(a: Field, pivots: Field, first: int, capabilities: Capabilities) -> Kernel:
    """Factorise the columns that `pivots` has rows for. `a` begins at the row `first` of its matrix.

    A team leaves the rows for `exchange` to move. One item moves them itself, and if its panel is square it
    also takes further columns as right-hand sides.
    """
    rows, columns, count = int(a.shape[2]), int(a.shape[3]), int(pivots.shape[2])
    team = 1 if first + rows <= TINY else 64 if first + rows <= 64 else 512
    panel = _Panel("lu", capabilities, team, a=a, pivots=pivots)
    panel.sizes(rows=rows, columns=columns, count=count, first=first)
    if panel.team > 1:
        share, leaf = (
            max(power_of_two(-(-rows // panel.team)), 1 if team == 64 else 2),
            panel_width(capabilities),
        )
        step = max(1, min(_PANEL_REGISTERS * 4 // (share * _element_bytes(a)), leaf))
        panel.define(LEAF=leaf, SHARE=share, STEP=step, BITS="uint" if a.dtype.itemsize == 4 else "ulong")
        panel.needs_registers(2 * _PANEL_REGISTERS)
    else:
        is_copied = capabilities.uses_work_groups and rows <= TINY and columns <= 2 * TINY
        panel.define(TINY=TINY, COPIED_COLUMNS=2 * TINY * is_copied)
    return panel.kernel(rows * columns * count)


def exchange(a: Field, pivots: Field, first: int, capabilities: Capabilities) -> Kernel:
    """Exchange rows as `eliminate` chose. A team takes the pivots of one panel at most."""
    panel, leaf = _Panel("exchange", capabilities, 256, a=a, pivots=pivots), panel_width(capabilities)
    columns, count = a.shape[3], pivots.shape[2]
    blocks = columns if panel.team == 1 else divide_up(columns, panel.team // 2 // leaf * _EXCHANGED_COLUMNS)
    panel.define(LEAF=leaf, SPAN=_EXCHANGED_COLUMNS)
    panel.sizes(columns=columns, count=count, first=first)
    panel.divisor("blocks", blocks)
    return panel.kernel(count * panel.team, blocks)


def reflect(a: Field, r: Field, t: Field, first: int, capabilities: Capabilities) -> Kernel:
    """Householder's QR of the columns of `a` from the row `first` down."""
    rows, count = int(a.shape[2]), int(a.shape[3])
    team = 1 if rows <= TINY else 64 if rows <= 64 else 1024 // (_element_bytes(a) // 4)
    panel = _Panel("householder", capabilities, team, a=a, r=r, t=t)
    is_team = panel.team > 1
    panel.define(LEAF=panel_width(capabilities), BURST=8 if is_team else 1)
    panel.define(UNROLL_ON_TEAMS='_Pragma("unroll 8")' * is_team)
    panel.sizes(rows=rows, count=count, first=first)
    if is_team:
        panel.sizes(down=min(panel.team // power_of_two(count), power_of_two(rows // 16)))
    else:
        panel.define(down=1)
    return panel.kernel(2 * rows * count * count)
