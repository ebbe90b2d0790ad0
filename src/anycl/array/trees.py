"""Arrays that are nested in tuples, lists and dicts."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

Path = tuple[Hashable, ...]  # the keys and positions that lead to a leaf


def mapped(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    """The same nesting, with `function(path, leaf)` for each leaf. None is no leaf."""
    if isinstance(tree, dict):
        result = copy.copy(tree)
        result.update({key: mapped(function, item, (*path, key)) for key, item in tree.items()})
        return result
    if isinstance(tree, tuple | list):
        items = [mapped(function, item, (*path, place)) for place, item in enumerate(tree)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(path, tree)


def leaves(tree: Any) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    mapped(found.__setitem__, tree)
    return found


def spelt(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)
