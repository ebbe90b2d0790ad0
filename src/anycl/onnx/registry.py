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
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    host: str | None
    moves: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


_operators: dict[tuple[str, str], list[Operator]] = {}


def operator(
    name: str, *, since: int = 1, domain: str = "", host: str | None = None, moves: bool = False
) -> Callable[[Function], Function]:
    """Register a function for opsets from `since` up to the next registered version. Decorators may stack.

    `host` is the reason for running on the host. Such a function takes and returns ndarrays.
    `moves` says that it only rearranges elements, so it serves strings and narrow types through their codes.
    """

    def register(function: Function) -> Function:
        versions = _operators.setdefault((domain, name), [])
        assert all(version.since != since for version in versions), f"{name}-{since} is defined twice"
        versions.append(Operator(name, domain, since, function, host, moves))
        versions.sort(key=lambda version: version.since)
        return function

    return register


@cache
def all_operators() -> dict[tuple[str, str], list[Operator]]:
    """The versions of each (domain, name), oldest first."""
    from anycl.onnx import operators

    for module in pkgutil.iter_modules(operators.__path__):
        importlib.import_module(f"{operators.__name__}.{module.name}")
    return _operators


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in all_operators().get((domain, name), ()) if version.since <= opset]
    return versions[-1] if versions else None
