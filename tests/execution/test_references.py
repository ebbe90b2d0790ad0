"""Python does not promise its reference counts. If a version changes them, these tests must say so."""

from pathlib import Path
from types import SimpleNamespace

import anycl
from anycl.execution.references import held_once, other_references


class Slotted:
    __slots__ = ("member",)


def test_a_second_reference_of_any_kind_is_seen():
    for holder in (SimpleNamespace(), Slotted()):
        holder.member = object()
        for _ in range(100):  # until the interpreter has specialised the code
            assert held_once(holder, "member")
            local = holder.member
            assert not held_once(holder, "member")
            del local
            assert not (lambda argument, holder=holder: held_once(holder, "member"))(holder.member)
            listed = [holder.member]
            assert not held_once(holder, "member")
            del listed


def test_references_from_elsewhere_are_counted():
    members = dict.fromkeys(object() for _ in range(3))
    elsewhere = [*list(members)[1:], list(members)[2]]
    assert all(other_references(members) == [0, 1, 2] for _ in range(100)) and elsewhere


def test_no_other_file_reads_reference_counts():
    files = Path(anycl.__file__).parent.rglob("*.py")
    assert [path.name for path in files if b"getrefcount" in path.read_bytes()] == ["references.py"]
