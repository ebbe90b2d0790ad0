"""`anycl.grad` and `anycl.value_and_grad`: record a function's graph, and sweep it backwards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np

from anycl.array import trees
from anycl.array.context import Recording, current_recording, recording
from anycl.array.core import NUMBERS, Array, common_device, evaluate
from anycl.array.creation import asarray
from anycl.array.loss_scale import LossScale
from anycl.array.promotion import ignoring_default_float
from anycl.array.storage import data_node, detached
from anycl.compiler.passes.precision import rounds_to_half
from anycl.errors import DtypeError, InputError
from anycl.execution.lazy import realize
from anycl.graph import primitives
from anycl.graph.derivatives.formulas import zeros_like
from anycl.graph.derivatives.sweep import cotangents, times
from anycl.graph.node import Node
from anycl.graph.stand_ins import NumberStandIn
from anycl.runtime import Device


@contextmanager
def _differentiating(sources: Sequence[Node]) -> Iterator[Recording]:
    recorded = current_recording()
    assert recorded is not None
    outer, recorded.sources = recorded.sources, [*recorded.sources, *sources]
    try:
        yield recorded
    finally:
        recorded.sources = outer


def pulled_back(
    function: Callable[[list[Array]], Sequence[tuple[Array, Array]]], arrays: Sequence[Array]
) -> list[Array]:
    """Within a trace, the cotangents of `arrays`, where `function` gives its results, each with its own."""
    sources = [primitives.keep(x.node) for x in arrays]
    stand_ins = [x.like(source) for x, source in zip(arrays, sources, strict=True)]
    with _differentiating(sources) as recorded:
        seeds: dict[Node, Node] = {}
        for result, seed in function(stand_ins):
            seeds[result.node] = (seed + seed.like(seeds[result.node]) if result.node in seeds else seed).node
        scale = LossScale(recorded, common_device(arrays))
        found = cotangents(seeds, sources, scale.choose if rounds_to_half(recorded.precision) else None)
    gradients = [node and primitives.early(node) for node in found]
    if scale.inverse and any(gradients):
        scale.adapt([node for node in gradients if node])
        gradients = [node and times(node, scale.inverse) for node in gradients]
    for x, stand_in, source in zip(arrays, stand_ins, sources, strict=True):
        if stand_in.node is not source:
            x.assign(stand_in.node)
    return [x.like(node or zeros_like(x.node)) for x, node in zip(arrays, gradients, strict=True)]


def _run_once(function: Callable[[], Any], device: Device) -> Any:
    """Record a function, and compute all that it returns and writes in one plan."""
    with recording(recorded := Recording(is_replayed=False), device):
        result = function()
    returned = {path: x for path, x in trees.leaves(result).items() if isinstance(x, Array)}
    arrays = [x._real for x in (*returned.values(), *recorded.written.values()) if x.device is device]
    stored = realize(detached([x.node for x in arrays], device), device)
    nodes = {id(x): data_node(value) for x, value in zip(arrays, stored, strict=True)}
    for base in recorded.written.values():
        base._replace(nodes.get(id(base), base.node))

    def finished(path: trees.Path, x: Any) -> Any:
        if path not in returned or id(x._real) not in nodes:
            return x
        real = Array(nodes[id(x._real)], device)
        return real if x._real is x else type(x)(real)

    return trees.mapped(finished, result)


def _float_array(x: Any, place: str, device: Device) -> Array:
    if not isinstance(x, (Array, np.ndarray, np.generic, NumberStandIn, *NUMBERS)):
        raise DtypeError(f"grad takes arrays of real floats, but {place} is a {type(x).__name__}")
    x = x if isinstance(x, Array) else asarray(x, device=device)
    if x.dtype.kind in "biuc":
        raise DtypeError(f"grad takes arrays of real floats, but {place} is {x.dtype}")
    return x


def _checked_value(result: Any, has_aux: bool) -> Array:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError("with has_aux=True, the function must return a pair: its value, and anything else")
    value = result[0] if has_aux else result
    if not isinstance(value, Array):
        hint = "; with has_aux=True it may return more" * (isinstance(value, tuple) and not has_aux)
        raise InputError(f"grad needs a function that returns an array, not a {type(value).__name__}{hint}")
    if value.size != 1 or value.dtype.kind in "biuc":
        raise InputError(
            f"grad needs a function that returns a real scalar, not {value.dtype} of shape {value.shape}"
        )
    return value


def value_and_grad(
    function: Callable[..., Any], *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives what `function` returns, and the gradient of that one number.

    The gradient is nested as the argument at `argnums` is; a sequence of positions gives a tuple of
    gradients. With `has_aux`, `function` returns a pair, and its first part is differentiated.
    """
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not numbers or not all(isinstance(number, int | np.integer) for number in numbers):
        raise InputError(f"argnums must be a position or several, got {argnums!r}")

    @wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if not all(-len(arguments) <= number < len(arguments) for number in numbers):
            raise InputError(f"argnums is {argnums}, but there are {len(arguments)} positional arguments")
        places = [number % len(arguments) for number in numbers]
        chosen = {place: arguments[place] for place in places}
        given = trees.leaves(chosen)
        everything = [*given.values(), *trees.leaves((arguments, options)).values()]
        device = common_device([x for x in everything if isinstance(x, Array)][:1])
        arrays = [
            _float_array(x, f"argument {path[0]}{trees.spelt(path[1:])}", device) for path, x in given.items()
        ]
        results = []

        def nested(arrays: Sequence[Array]) -> dict[int, Any]:
            by_path = dict(zip(given, arrays, strict=True))
            return trees.mapped(lambda path, _: by_path[path], chosen)

        def call(stand_ins: list[Array]) -> list[tuple[Array, Array]]:
            with ignoring_default_float(False):
                results.append(
                    function(*(dict(enumerate(arguments)) | nested(stand_ins)).values(), **options)
                )
            value = _checked_value(results[0], has_aux)
            return [(value, value.like(primitives.fill(1, value.shape, value.dtype)))]

        def both() -> tuple[Any, Any]:
            gradients = nested(pulled_back(call, arrays))
            found = tuple(gradients[place] for place in places)
            return results.pop(), found if isinstance(argnums, Sequence) else found[0]

        if current_recording():
            return both()
        evaluate(*[x for x in arrays if not x.node.static])
        return _run_once(both, device)

    return wrapper


def grad(
    function: Callable[..., Any], *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux`, it gives the gradient and the extra result."""
    both = value_and_grad(function, argnums=argnums, has_aux=has_aux)

    @wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        result, gradients = both(*arguments, **options)
        return (gradients, result[1]) if has_aux else gradients

    return wrapper
