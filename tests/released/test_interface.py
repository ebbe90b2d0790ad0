"""A program written against the release keeps working. Additions are allowed."""

import json

import numpy as np
import pytest

import anycl
import anycl.onnxruntime
from tests.cli.models import DOUBLE, parse_model
from tests.released.interface import PINNED, flags_of, parameters_of

RELEASED = json.loads(PINNED.read_text(encoding="utf-8"))
BY_POSITION = ("positional_only", "positional_or_keyword")
BY_NAME = ("positional_or_keyword", "keyword_only")


def breaks(old, new):
    """Why a call that fitted the `old` parameters may not fit the `new` ones, or may mean something else."""
    positional = [row for row in new if row[1] in BY_POSITION]
    named = {row[0]: row for row in new if row[1] in BY_NAME}
    unmatched = [row for row in new if len(row) == 2 and not row[1].startswith("var_")]
    for place, (name, kind, *default) in enumerate(old):
        if kind.startswith("var_"):
            if kind not in [row[1] for row in new] or (kind == "var_positional" and len(positional) != place):
                yield f"*{name} is gone or has moved"
            continue
        match = named.get(name) if kind in BY_NAME else next(iter(positional[place:]), None)
        if match is None or (kind in BY_POSITION and positional[place : place + 1] != [match]):
            yield f"{name} is gone or has moved"
        elif default and default != match[2:]:
            yield f"the default of {name} has changed"
        unmatched = [row for row in unmatched if row is not match]
    yield from (f"{row[0]} is new, and required" for row in unmatched)


@pytest.mark.parametrize("module", sorted({name.partition(":")[0] for name in RELEASED["names"]}))
def test_names_and_signatures(module):
    faults = []
    for name, old in RELEASED["names"].items():
        if name.startswith(f"{module}:"):
            new = parameters_of(name)
            if old is not None:
                faults += [
                    f"{name}: {why}" for why in (["it is no function"] if new is None else breaks(old, new))
                ]
    assert not faults


A, B = ["a", "positional_or_keyword"], ["b", "positional_or_keyword", "1"]


@pytest.mark.parametrize(
    ("new", "allowed"),
    [
        ([A, B, ["c", "keyword_only", "None"]], True),
        ([A, B, ["c", "keyword_only"]], False),
        ([A], False),
        ([["z", A[1]], B], False),
        ([A, ["b", "keyword_only", "1"]], False),
        ([A, ["c", B[1], "0"], B], False),
        ([A, ["b", B[1], "2"]], False),
        ([["a", "positional_only"], B], False),
    ],
)
def test_what_counts_as_a_break(new, allowed):
    assert (not list(breaks([A, B], new))) == allowed


@pytest.mark.parametrize("command", sorted({name.partition(":")[0] for name in RELEASED["flags"]}))
def test_flags(command):
    prefix, new = f"{command}:", flags_of(command)
    old = {
        name.removeprefix(prefix): flag for name, flag in RELEASED["flags"].items() if name.startswith(prefix)
    }
    # A flag that was required may become optional: every command line that worked still gives it.
    for name, flag in old.items():
        assert new.get(name) in (flag, flag | {"required": False}), name
    assert not [name for name, flag in new.items() if name not in old and flag["required"]]


def test_attributes_of_instances():
    device = anycl.get_device("numpy")
    model = anycl.load(parse_model(DOUBLE), device=device)
    assert model.device is device and (device.name, device.kind) == ("NumPy", "numpy")
    assert {type(device.capabilities.fp16), type(device.capabilities.fp64)} == {bool}
    stats = device.stats()
    assert min(stats.builds, stats.launches, stats.host_steps, stats.bytes_in_use) >= 0
    described = [(spec.name, spec.dtype, spec.shape) for spec in (*model.inputs, *model.outputs)]
    assert described == [("x", np.float32, ("n", 3)), ("y", np.float32, ("n", 3))]
    assert anycl.sheet.CellError("#DIV/0!").code == "#DIV/0!"
    for error in (anycl.DeviceError, anycl.InputError, anycl.ModelError):
        assert issubclass(error, anycl.Error)
    assert issubclass(anycl.InputError, ValueError)
