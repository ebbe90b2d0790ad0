"""What every front end hands to this layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anycl.graph.node import Node
from anycl.graph.sizes import Scope


@dataclass(eq=False)
class Trace:
    """What a function did with stand-ins for its arguments.

    The scope's symbols are the sizes, offsets and numbers that each call supplies.
    """

    scope: Scope
    inputs: Sequence[Node]  # placeholders
    outputs: Sequence[Node]
    # Inputs whose memory the plan may change. A write to one then gives that same memory as its result.
    overwritable: Sequence[Node] = ()
    # Expressions to work out for each call, besides those that the kernels need.
    sizes: tuple[Any, ...] = ()
    note: Any = None  # for the front end, which reads it again at each replay
