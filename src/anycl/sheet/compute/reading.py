"""What a reference names, as all the cells of a frame see it."""

import numpy as np

from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import REF
from anycl.sheet.compute.areas import Area, Single, range_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.signals import Split
from anycl.sheet.compute.values import Value
from anycl.sheet.compute.windows import Window


def read(frame: Frame, reference: Reference, *, as_range: bool = False) -> Area:
    first, last = (
        reference.corners(*((frame.line, position) if frame.axis else (position, frame.line)))
        for position in (frame.first, frame.last)
    )
    if min(*first, *last) < 0:
        # Only OFFSET and defined names can point off the sheet.
        if frame.count == 1:
            return Single(frame, Value.of_error(REF), direct=True)
        raise Split(np.arange(frame.count) < frame.count // 2)
    if reference.is_cell and not as_range:
        return Single(frame, frame.cell(reference.sheet, first[0], first[1], first != last), source=reference)
    (one, other), (last_one, last_other) = first[frame.axis :: 2], last[frame.axis :: 2]
    if (other - one) * (last_other - last_one) < 0:
        # A$5:A1 shrinks down to row 5, and then grows.
        raise Split(frame.positions - frame.first > abs(other - one))
    start, stop = sorted((one, other))
    moves = min(last_one, last_other) != start, max(last_one, last_other) != stop
    window = Window(frame, stop - start + 1, *moves) if any(moves) else None
    rows, columns = first[0::2] + last[0::2], first[1::2] + last[1::2]
    hull = Rectangle(reference.sheet, min(rows), min(columns), max(rows), max(columns))
    return range_of(frame, hull, window)
