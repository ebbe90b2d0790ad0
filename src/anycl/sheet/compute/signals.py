"""How a formula that is being computed for many cells at once asks to be computed another way."""

import numpy as np


class NeedsHost(Exception):
    """The device cannot do this. The message says what."""


class OneByOne(Exception):
    """Each cell must be computed by itself."""


class Split(Exception):
    """Cells with different labels must be computed apart."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels


class Unsupported(Exception):
    """The formula cannot be computed at all. The message says why."""
