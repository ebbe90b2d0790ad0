"""How a formula that is being computed for many cells at once asks to be computed another way."""

from collections.abc import Callable

import numpy as np


class NeedsHost(Exception):
    """The device cannot do this. The message says what."""


class OneByOne(Exception):
    """Each cell must be computed by itself."""


class Split(Exception):
    """Cells with different labels must be computed apart."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels


def in_batches(count: int, compute: Callable[[np.ndarray], None]) -> None:
    """Call `compute` with the numbers below `count`: all at once, or in as many parts as it asks for."""
    pending = [np.arange(count)]
    while pending:
        batch = pending.pop()
        try:
            compute(batch)
        except Split as split:
            labels = np.broadcast_to(split.labels, (*split.labels.shape[:-1], len(batch))).reshape(
                -1, len(batch)
            )
            parts = np.unique(labels, axis=1, return_inverse=True)[1] if len(labels) > 1 else labels[0]
            order = np.argsort(parts, stable=True)
            cuts = np.flatnonzero(parts[order][1:] != parts[order][:-1]) + 1
            assert len(cuts), "a split must part some cells"
            pending += np.split(batch[order], cuts)
        except OneByOne:
            assert len(batch) > 1, "one cell must be computable by itself"
            pending += list(batch[:, None])
