"""Runs ONNX's conformance cases: `python -m tests.onnx.conformance [--device NAME] [PATTERN ...]`.

A case passes at its own tolerance, by ONNX's own comparison, with steps on the host only if it has an
operator that is declared to run there. conformance_failures.toml lists the others. Each entry's kind is
checked too, so that a listed case cannot hide a wrong answer.
"""

import argparse
import fnmatch
import sys
import tomllib
import warnings
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import anycl
from anycl.onnx.registry import all_operators
from tests.onnx.operators.oracle import expected_of

PLAIN_TYPES = {*range(1, 14)} - {TensorProto.STRING}
# How far a "rounding" failure may be from the expected values, in epsilons of their peak.
ROUNDING_UNITS = 4


# Cases whose expected values were different before this version of a package.
REVISED = {
    ("onnx", (1, 24)): (
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "test_maxunpool_export_with_output_shape",
        "test_resize_downsample_scales_*_align_corners",
    ),
    ("ml_dtypes", (0, 7)): ("test_cast*_FLOAT*_to_*INT[24]*",),  # floats out of range
}


def is_older(package, wanted):
    return tuple(map(int, import_module(package).__version__.split(".")[:2])) < wanted


def is_superseded(name):
    outdated = [patterns for version, patterns in REVISED.items() if is_older(*version)]
    return any(fnmatch.fnmatchcase(name, pattern) for patterns in outdated for pattern in patterns)


class Outcome(NamedTuple):
    # "passed", "rounding", "different", "as ONNX Runtime", "refused", "needs float64" or "broken"
    kind: str
    detail: str = ""


@cache
def all_cases():
    # The cases overflow and divide by zero on purpose as they work out their expected values.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node") if not is_superseded(case.name)}


@cache
def listed_failures():
    entries = tomllib.loads(Path(__file__).with_name("conformance_failures.toml").read_text("utf-8"))[
        "failure"
    ]
    return {name: entry for entry in entries for name in entry["cases"]}


def types_of(case):
    return {value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output)}


def is_plain(case):
    """Whether all inputs and outputs are tensors of NumPy's own number types, and nothing is trained."""
    return types_of(case) <= PLAIN_TYPES and not any(
        "training" in node.domain for node in case.model.graph.node
    )


def belongs_on_host(case):
    versions = [all_operators().get((node.domain, node.op_type), ()) for node in case.model.graph.node]
    return TensorProto.STRING in types_of(case) or any(version.host for each in versions for version in each)


def as_numpy(value):
    if isinstance(value, list):
        return list(map(as_numpy, value))
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def flattened(values):
    return [x for value in values for x in (flattened(value) if isinstance(value, list) else [value])]


def differs_by_rounding(actual, expected):
    import ml_dtypes

    if "float" not in expected.dtype.name:
        return np.array_equal(actual, expected)
    epsilon = float(ml_dtypes.finfo(expected.dtype).eps)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=ROUNDING_UNITS * epsilon * peak, equal_nan=True)


def compare(actual, expected, case):
    def layout(values):
        return [layout(x) if isinstance(x, list) else x is None or (x.shape, x.dtype) for x in values]

    if layout(actual) != layout(expected):
        return Outcome("broken", f"got {layout(actual)}, expected {layout(expected)}")
    pairs = [pair for pair in zip(flattened(actual), flattened(expected), strict=True) if pair[1] is not None]
    try:
        Runner.assert_similar_outputs([b for _, b in pairs], [a for a, _ in pairs], case.rtol, case.atol)
    except AssertionError as error:
        kind = "rounding" if all(differs_by_rounding(*pair) for pair in pairs) else "different"
        lines = [line for line in str(error).splitlines() if line.startswith(("Mismatched", "Max abs"))]
        return Outcome(kind, "; ".join(lines))
    return Outcome("passed")


def run_case(case, device):
    names = [value.name for value in case.model.graph.input]
    before = device.stats().host_steps
    try:
        model = anycl.load(case.model, device=device)
        for inputs, expected in case.data_sets:
            feeds = dict(zip(names, as_numpy(list(inputs)), strict=True))
            actual = model.run(feeds)
            outcome = compare(list(actual.values()), as_numpy(list(expected)), case)
            if outcome.kind == "different" and listed_failures().get(case.name, {}).get("kind") == "disputed":
                agreement = compare(list(actual.values()), expected_of(case.model, feeds), case)
                return Outcome("as ONNX Runtime") if agreement.kind in ("passed", "rounding") else outcome
            if outcome.kind != "passed":
                return outcome
    except anycl.Error as error:
        lacking = not device.capabilities.fp64 and "float64" in str(error)
        return Outcome("needs float64" if lacking else "refused", str(error))
    steps = device.stats().host_steps - before
    if (steps > 0) != belongs_on_host(case):
        return Outcome("broken", f"it took {steps} steps on the host")
    return Outcome("passed")


def surprise(name, outcome):
    """What is wrong with an outcome, given the list of failures, or None."""
    listed = listed_failures().get(name, {}).get("kind")
    allowed = {
        None: {"passed"},
        "rounding": {"passed", "rounding"},  # depends on the device
        "random": {"passed", "different"},
        "disputed": {"as ONNX Runtime"},
        "refused": {"refused"},
    }[listed]
    if outcome.kind in allowed | {"needs float64"}:
        return None
    return f"{name} is listed as {listed or 'passing'}, but is {outcome.kind}: {outcome.detail}"


def main():
    parser = argparse.ArgumentParser(description="Run ONNX's conformance cases.")
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, with wildcards")
    parser.add_argument("--device", help="as for anycl.get_device")
    arguments = parser.parse_args()
    device = anycl.get_device(arguments.device)
    names = [name for name in all_cases() if any(fnmatch.fnmatch(name, each) for each in arguments.patterns)]
    if not names:
        parser.error("no case has such a name")
    print(f"{len(names)} cases of onnx {onnx.__version__} on {device.name}", flush=True)
    totals, passed, surprises = Counter(), Counter(), 0
    for name in names:
        case = all_cases()[name]
        try:
            outcome = run_case(case, device)
        except Exception as error:
            outcome = Outcome("broken", repr(error))
        groups = ["all", "plain"] if is_plain(case) else ["all"]
        totals.update(groups)
        passed.update(groups * (outcome.kind == "passed"))
        if problem := surprise(name, outcome):
            surprises += 1
            print(f"UNEXPECTED {problem}"[:400], flush=True)
        elif outcome.kind != "passed":
            reason = outcome.kind if outcome.kind == "needs float64" else listed_failures()[name]["reason"]
            print(f"failed {name}: {reason}", flush=True)
    for group, total in totals.items():
        print(f"{group}: {passed[group]} of {total} pass ({passed[group] / total:.1%})")
    print(f"{surprises} unexpected; {device.stats().builds} kernels built")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
