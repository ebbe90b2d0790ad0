"""Runs two stacked recurrent layers as one of twice the width, with the upper a step behind the lower.

A GPU finishes a small step sooner than the host can launch it, so halving the launches is worth more than
the extra arithmetic. The joined state is [lower, upper], and the joined weights are

    [ lower recurrent   upper input     ]
    [ 0                 upper recurrent ]

Through those zeros, an upper state that is not finite would spoil the lower one in its row of the batch. So
cells that can overflow are not joined, which leaves only a state or a weight that was given so.
"""

from collections.abc import Sequence

from anycl.compiler.passes.patterns import call, either_way, under
from anycl.compiler.static import is_constant
from anycl.graph import primitives as graph
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import Cell
from anycl.graph.sizes import Size, product, same
from anycl.kernels.codegen.fields import Field
from anycl.kernels.recurrence import gains_from_wavefront
from anycl.runtime import Capabilities


def _stretch_of(node: Node, start: Size) -> Node | None:
    """The node beneath some views, if they show its elements from `start` on in their own order."""
    views = []
    while node.op in ("reshape", "transpose", "slice"):
        views.append(node)
        node = node.inputs[0]
    field: Field | None = Field.fresh(node.shape, node.dtype)
    for view in reversed(views):
        if field and view.op == "slice":
            field = field.sliced(view["starts"], view["steps"], view.shape)
        elif field:
            field = field.transposed(view["axes"]) if view.op == "transpose" else field.reshaped(view.shape)
    return (
        node
        if field and same(field.term.offset, start) and graph.is_dense(field.shape, field.strides)
        else None
    )


def _feeding(upper: Node) -> tuple[Node, Node, Node] | None:
    """The lower layer, the weights and the bias, if `upper` takes a product of the lower's outputs."""
    inputs, (_, _, _, batch, hidden) = upper.inputs[2], upper.shape
    columns, total = product(inputs.shape[3:]), _stretch_of(inputs, 0)
    if total is None or not same(total.shape[-1], columns):
        return None
    for term, bias in either_way(call(total, "add")) or [(total, graph.fill(0, (columns,), total.dtype))]:
        matmul, bias = _stretch_of(term, 0), under(bias, "broadcast")
        if matmul is None or matmul.op != "matmul" or not same(matmul.size, inputs.size):
            continue
        lower, weights = _stretch_of(matmul.inputs[0], batch * hidden), under(matmul.inputs[1], "broadcast")
        if (
            lower is not None
            and lower.op == "recur"
            and all(map(is_constant, (weights, bias)))
            and (weights.shape[-2:], weights.size) == ((hidden, columns), hidden * columns)
            and bias.shape[-1] == bias.size == columns
        ):
            return lower, weights, bias
    return None


def _is_bounded(cell: Cell, gates: int) -> bool:
    """Whether the products reach the new states only through tanh, or through a divisor as in a sigmoid."""
    unbounded = set(range(gates))
    for place, (function, operands) in enumerate(cell.calls, cell.inputs + len(cell.numbers)):
        if function != "tanh" and unbounded.intersection(operands[:1] if function == "divide" else operands):
            unbounded.add(place)
    return unbounded.isdisjoint(cell.results)


def _are_alike(lower: Node, upper: Node, weights: Node) -> bool:
    """Whether one cell can serve both layers. Its operands after the first must be the same at all times."""
    others = lower.inputs[3:] + upper.inputs[3:]
    return (
        lower["cells"] == upper["cells"]
        and all(map(same, lower.shape, upper.shape))
        and lower.inputs[1].dtype == upper.inputs[1].dtype == weights.dtype
        and [node.shape[3] for node in lower.inputs[1:]] == [node.shape[3] for node in upper.inputs[1:]]
        and all(is_constant(layer.inputs[1]) for layer in (lower, upper))
        and all(under(node, "broadcast").shape == (1, 1, 1, *node.shape[3:]) for node in others)
        and lower not in in_order([upper.inputs[0], *upper.inputs[3:]])
    )


def _gates_kept_apart(cell: Cell, gates: int, states: int) -> list[int]:
    """Those whose product and input are not simply added, as in a GRU's candidate."""

    def is_summed(pair: set[int]) -> bool:
        users = [
            (function, set(operands)) for function, operands in cell.calls if pair.intersection(operands)
        ]
        return all(user == ("add", pair) for user in users) and pair.isdisjoint(cell.results)

    return [gate for gate in range(gates) if not is_summed({gate, gates + states + gate})]


def _joined_cell(cell: Cell, layer: Node, gates: int, apart: Sequence[int]) -> Cell:
    """It takes a further product for each gate kept `apart`, and last a flag that keeps the states."""
    given = [graph.placeholder((), layer.dtype) for _ in range(cell.inputs + len(apart) + 1)]
    values, is_idle = given[:gates] + given[gates + len(apart) : -1], given[-1]
    states = values[gates : gates + len(cell.results)]
    for gate, further in zip(apart, given[gates:], strict=False):
        place = gates + len(states) + gate
        values[place] = graph.apply("add", values[place], further)
    is_idle = graph.apply("less", graph.fill(0, (), layer.dtype), is_idle)
    pairs = zip(states, cell.applied(values), strict=True)
    return Cell.of(given, [graph.apply("where", is_idle, old, new) for old, new in pairs])


def _joined(lower: Node, upper: Node, weights: Node, bias: Node, apart: Sequence[int]) -> Node:
    (_, steps, _, batch, hidden), gates, dtype = upper.shape, int(upper.inputs[1].shape[3]), upper.dtype

    def at_all_steps(node: Node) -> Node:
        return graph.broadcast(node, (steps, 1, batch, *node.shape[3:]))

    def upper_half(node: Node) -> Node:
        return graph.pad(node, (0, 0, 0, 0, hidden), (0,) * 5)

    weights = graph.reshape(weights, upper.inputs[1].shape)
    parts = [graph.narrow(weights, 3, gate, 1) for gate in range(gates)]
    zeros = graph.fill(0, parts[0].shape, weights.dtype)
    across = [zeros if gate in apart else parts[gate] for gate in range(gates)] + [
        parts[gate] for gate in apart
    ]
    first, second = (graph.concat([layer.inputs[1], *[zeros] * len(apart)], 3) for layer in (lower, upper))
    rows = graph.concat([first, graph.concat(across, 3)], 4), upper_half(second)

    inputs = graph.update(
        at_all_steps(upper_half(graph.reshape(bias, (1, 1, 1, gates, hidden)))),
        lower.inputs[2],
        (0,) * 5,
        (1,) * 5,
    )
    others = [
        at_all_steps(graph.concat([under(node, "broadcast") for node in pair], 4))
        for pair in zip(lower.inputs[3:], upper.inputs[3:], strict=True)
    ]
    # The upper layer waits out the first step. What the lower computes in the last is never read.
    is_upper = at_all_steps(upper_half(graph.fill(1, (1, 1, 1, 1, hidden), dtype)))
    step = graph.broadcast(
        graph.reshape(graph.cast(graph.iota(steps), dtype), (steps, 1, 1, 1, 1)), is_upper.shape
    )
    return graph.recur(
        graph.concat([lower.inputs[0], upper.inputs[0]], 3),
        graph.concat(rows, 2),
        [inputs, *others, graph.apply("subtract", is_upper, step)],
        [_joined_cell(upper["cells"][0], upper, gates, apart)],
    )


def _replacements(upper: Node, capabilities: Capabilities) -> dict[Node, Node]:
    """Views of a joined layer for `upper` and the layer below it, if they can and should be joined."""
    phases, layers, hidden, gates, _ = upper.inputs[1].shape
    found = _feeding(upper) if phases == layers == 1 and upper.inputs[2].shape[3] == gates else None
    if (
        found is None
        or not _are_alike(found[0], upper, found[1])
        or not _is_bounded(upper["cells"][0], int(gates))
    ):
        return {}
    apart = _gates_kept_apart(upper["cells"][0], int(gates), int(upper.shape[0]))
    if not gains_from_wavefront(int(hidden), int(gates), len(apart), upper.shape[3], capabilities):
        return {}
    joined = _joined(found[0], upper, *found[1:], apart)
    return {
        layer: graph.slice_(joined, (0, place, 0, 0, place * hidden), (1,) * 5, layer.shape)
        for place, layer in enumerate((found[0], upper))
    }


def join_stacked_layers(outputs: Sequence[Node], capabilities: Capabilities) -> list[Node]:
    nodes = in_order(outputs, is_constant)
    for upper in nodes:
        if upper.op == "recur" and upper.size != 0 and (replacements := _replacements(upper, capabilities)):
            for node in nodes:
                if node not in replacements:
                    replacements[node] = node.with_inputs([replacements.get(old, old) for old in node.inputs])
            return join_stacked_layers([replacements[node] for node in outputs], capabilities)
    return list(outputs)
