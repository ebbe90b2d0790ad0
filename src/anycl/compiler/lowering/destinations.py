"""Gives the parts of a concatenation their places in its buffer, so that they are written there at once.

Nested concatenations along one axis share a buffer, and so do those that grow by a part at a time:

    concat(a, b)          | a | b |
    concat(a, b, c)       | a | b | c |         All three are views of the last one's buffer.
    concat(that, d)       | a | b | c | d |
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from anycl.graph.node import Node
from anycl.graph.primitives import inverse, replaced
from anycl.graph.sizes import Size
from anycl.kernels.codegen.fields import Field

_MOST_PIECES = 1024  # a concatenation of an array with itself doubles their number


@dataclass(eq=False)
class _Buffer:
    node: Node  # the concatenation that fills it
    pieces: list[Node]  # its parts, with those of the nested concatenations in their stead
    starts: list[Size]  # of each piece, and the end
    tensor: Field | None = None
    written: set[int] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Destination:
    """Some neighbouring pieces of a buffer."""

    buffer: _Buffer
    pieces: range

    @property
    def is_written(self) -> bool:
        return self.buffer.written.issuperset(self.pieces)

    def mark_written(self) -> None:
        self.buffer.written.update(self.pieces)

    def tensor(self, models: Sequence[Field]) -> Field:
        """The first call lays the buffer out, with its axes in the order that those of `models` have."""
        buffer, node = self.buffer, self.buffer.node
        if buffer.tensor is None:
            buffer.tensor = Field.fresh(node.shape, node.dtype, order_like(models))
        start, end = buffer.starts[self.pieces.start], buffer.starts[self.pieces.stop]
        starts, shape = replaced((0,) * node.ndim, node["axis"], start), node.shape
        return buffer.tensor.sliced(starts, (1,) * node.ndim, replaced(shape, node["axis"], end - start))


class Destinations:
    def __init__(self, concatenations: Sequence[Node] = ()) -> None:
        """Each concatenation comes after those that it reads."""
        self.whole: dict[Node, Destination] = {}
        self._counts: dict[Node, list[int]] = {}  # how many pieces each part has
        # For a piece, and for what it is a view of: its place, and the views that lead up to it.
        self._claims: dict[Node, tuple[Destination, list[Node]]] = {}
        pieces: dict[Node, list[Node]] = {}
        for node in concatenations:
            parts = [
                pieces[part] if part in pieces and part["axis"] == node["axis"] else [part]
                for part in node.inputs
            ]
            if sum(map(len, parts)) > _MOST_PIECES:
                parts = [[part] for part in node.inputs]
            pieces[node] = [piece for part in parts for piece in part]
            self._counts[node] = list(map(len, parts))
        for node in sorted(concatenations, key=lambda node: -len(pieces[node])):
            self.whole[node] = self._within_another(node, pieces[node]) or self._in_new_buffer(
                node, pieces[node]
            )

    def _within_another(self, node: Node, pieces: list[Node]) -> Destination | None:
        if pieces[0] not in self._claims:
            return None
        place = self._claims[pieces[0]][0]
        buffer, first = place.buffer, place.pieces.start
        fits = buffer.node["axis"] == node["axis"] and buffer.pieces[first : first + len(pieces)] == pieces
        return Destination(buffer, range(first, first + len(pieces))) if fits else None

    def _in_new_buffer(self, node: Node, pieces: list[Node]) -> Destination:
        buffer = _Buffer(node, pieces, [0, *accumulate(piece.shape[node["axis"]] for piece in pieces)])
        for number, piece in enumerate(pieces):
            place, views = Destination(buffer, range(number, number + 1)), list[Node]()
            while piece not in self._claims:
                self._claims[piece] = place, views
                if piece.op in ("reshape", "transpose"):
                    piece, views = piece.inputs[0], [piece, *views]
        return Destination(buffer, range(len(pieces)))

    def of_parts(self, node: Node) -> list[Destination]:
        """Where each part of a concatenation goes."""
        whole = self.whole[node]
        starts = list(accumulate(self._counts[node], initial=whole.pieces.start))
        return [Destination(whole.buffer, range(*ends)) for ends in pairwise(starts)]

    def take(self, node: Node, order: Sequence[int]) -> Field | None:
        """Where the caller must now store `node`, if it has a place that suits its axes' `order`."""
        if node not in self._claims or self._claims[node][0].is_written or not order:
            return None
        place, views = self._claims[node]
        model = Field.fresh(node.shape, node.dtype, order)
        for view in views:
            seen = model.transposed(view["axes"]) if view.op == "transpose" else model.reshaped(view.shape)
            model = seen or Field.fresh(view.shape, view.dtype)
        tensor: Field | None = place.tensor([model])
        for view in reversed(views):
            if tensor and view.op == "transpose":
                tensor = tensor.transposed(inverse(view["axes"]))
            elif tensor:
                tensor = tensor.reshaped(view.inputs[0].shape)
        # Its other readers want whole vectors.
        if tensor is None or not tensor.has_unit_stride(order[-1]):
            return None
        place.mark_written()
        return tensor


def order_like(parts: Sequence[Field]) -> list[int] | None:
    """The memory order of the first part that says where all its axes lie. None stands for row-major."""
    for part in parts:
        moving = [extent for extent in part.shape if extent != 1]
        if part.loads() and len(moving) >= len(part.shape) - 1 and part.shape[-1] != 1:
            order = part.memory_order()
            return order if order[-1] != len(order) - 1 else None
    return None
