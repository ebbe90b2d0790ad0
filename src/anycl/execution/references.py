"""Asks Python whether anything else can see an object. No other file reads reference counts.

That is how a write knows that it may reuse an array's memory. Python does not promise these counts, so each
is measured against a known case, and tests/execution/test_references.py fails if a version counts otherwise.
"""

import sys
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any


def _count_of_attribute(holder: Any, name: str) -> int:
    return sys.getrefcount(getattr(holder, name))


def _counts_of_members(members: Collection[Any]) -> list[int]:
    return [sys.getrefcount(member) for member in members]


_ONCE = _count_of_attribute(SimpleNamespace(member=object()), "member")
_LISTED = _counts_of_members([object()])[0]


def held_once(holder: Any, name: str) -> bool:
    """Whether this attribute is the only reference to its object."""
    return _count_of_attribute(holder, name) == _ONCE


def other_references(members: Collection[Any]) -> list[int]:
    """How many references each member has, besides that from `members`."""
    return [count - _LISTED for count in _counts_of_members(members)]
