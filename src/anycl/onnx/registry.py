"""The table of operators, and the decorator that fills it.

An operator is a function. Its inputs are positional, and None where an optional one is absent; `values` says
what they may be. It returns one value, or a tuple or list of them for several outputs, so a lone sequence is
returned as `(sequence,)`. Outputs that the node does not ask for are dropped; being lazy, they cost nothing.

Attributes are keywords: int, float, str, a tuple of one of these, or an ndarray for a tensor. A node with an
attribute that the function does not take is refused at load. These keywords are filled in where declared:

    opset         the version of the operator's domain that the model imports
    output_count  how many outputs the node has, up to the last that is named
    node_seed     an int that differs from node to node
    run_number    a 0-d int64 Array that differs in each run and each turn of a loop: it counts from 0 for a
                  node with a `seed` attribute, and is random for any other

Operators are traced, so sizes may be symbolic: read host values with `known_values`, and keep int(), range()
and NumPy away from sizes that vary. Reading a value that depends on data is allowed. It cuts the plan there,
and the operator is called again outside the trace.
"""

import importlib
import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from anycl.runtime import disk_cache

Function = TypeVar("Function", bound=Callable[..., Any])


class Operator(NamedTuple):
    """One version of an operator, and what its function takes."""

    domain: str
    name: str
    since: int
    host: str | None
    moves: bool
    fewest_inputs: int
    most_inputs: float
    keywords: list[str]
    required: list[str]  # the keywords that have no default

    @property
    def function(self) -> Callable[..., Any]:
        return _every_function()[self.domain, self.name, self.since].function


class _Registration(NamedTuple):
    function: Callable[..., Any]
    host: str | None
    moves: bool
    passes_to: Sequence[Callable[..., Any]]


_registered: dict[tuple[str, str, int], _Registration] = {}


def operator(
    name: str,
    *,
    since: int = 1,
    domain: str = "",
    host: str | None = None,
    moves: bool = False,
    passes_to: Sequence[Callable[..., Any]] = (),
) -> Callable[[Function], Function]:
    """Register a function for opsets from `since` up to the next registered version. Decorators may stack.

    `host` is the reason for running on the host. Such a function takes and returns ndarrays.
    `moves` says that it only rearranges elements, so it serves strings and narrow types through their codes.
    `passes_to` names the functions that get its `**keywords`. Their keywords are attributes too.
    """

    def register(function: Function) -> Function:
        assert (domain, name, since) not in _registered, f"{name}-{since} is defined twice"
        _registered[domain, name, since] = _Registration(function, host, moves, passes_to)
        return function

    return register


@cache
def _every_function() -> dict[tuple[str, str, int], _Registration]:
    import pkgutil

    operators = importlib.import_module("anycl.onnx.operators")
    for module in pkgutil.iter_modules(operators.__path__):
        importlib.import_module(f"{operators.__name__}.{module.name}")
    return _registered


def _row(registration: _Registration) -> list[Any]:
    """The fields of an Operator, from `host` on."""
    from inspect import Parameter, signature

    every = signature(registration.function).parameters.values()
    passed = [each for callee in registration.passes_to for each in signature(callee).parameters.values()]
    kinds = {each.kind for each in every}
    inputs = [each for each in every if each.kind < Parameter.VAR_POSITIONAL]
    keywords = [each for each in (*every, *passed) if each.kind == Parameter.KEYWORD_ONLY]
    return [
        registration.host,
        registration.moves,
        sum(each.default is Parameter.empty for each in inputs),
        float("inf") if Parameter.VAR_POSITIONAL in kinds else len(inputs),
        [each.name for each in keywords],
        [each.name for each in keywords if each.default is Parameter.empty],
    ]


@cache
def all_operators() -> dict[tuple[str, str], list[Operator]]:
    """The versions of each (domain, name), oldest first.

    The table is cached on disk, so that a model can be checked and replayed without importing the functions.
    """
    entry = disk_cache.entry_name("operators", disk_cache.source_version())
    if (table := disk_cache.read(entry)) is None:
        rows = [[*key, *_row(registration)] for key, registration in sorted(_every_function().items())]
        disk_cache.write(entry, table := json.dumps(rows).encode(), quiet=True)
    operators: dict[tuple[str, str], list[Operator]] = {}
    for row in json.loads(table):
        operators.setdefault((row[0], row[1]), []).append(Operator(*row))
    return operators


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in all_operators().get((domain, name), ()) if version.since <= opset]
    return versions[-1] if versions else None
