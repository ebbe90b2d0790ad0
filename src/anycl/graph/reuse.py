"""Whether kernels should rather serve other shapes too than be the quickest for this one.

Someone who explores data meets a new shape at every step, and a build takes as long as thousands of runs of a
kernel on small arrays. So the kernels of a lazy graph take no advantage of sizes that happen to be round.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

WORTH_A_BUILD = 1 << 22  # elements, from which a kernel for round sizes pays
BRIEF_PRODUCT = 1 << 18  # elements of the largest array, below which any tile is soon done
_largest: ContextVar[float] = ContextVar("largest", default=math.inf)


@contextmanager
def favouring_reuse(largest: int) -> Iterator[None]:
    """While a graph is compiled whose `largest` array has that many elements."""
    token = _largest.set(largest)
    try:
        yield
    finally:
        _largest.reset(token)


def favours_reuse(below: int = WORTH_A_BUILD) -> bool:
    return _largest.get() < below
