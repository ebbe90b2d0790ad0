"""Times several ways of doing one piece of work, and picks the fastest that gives the right result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anycl.compiler.trial import Trial
from anycl.errors import DeviceError
from anycl.graph.dtypes import is_float
from anycl.kernels.codegen.builder import Alternative
from anycl.kernels.codegen.fields import Memory
from anycl.runtime import OpenCLDevice
from anycl.runtime.tuning_files import Entry

_log = logging.getLogger(__name__)
_LAUNCH_SECONDS = 1e-5  # that a host takes to queue a launch, which is all that a shorter kernel can gain

Subject = tuple[str, tuple[int, ...]]  # a kind of kernel and its extents


@dataclass(frozen=True)
class Tuned:
    entry: Entry
    uses: int
    seconds_before: float
    seconds_after: float
    timings: dict[str, float]  # by choice and split_k
    rejected: list[str]


def _written(alternative: Alternative) -> list[Memory]:
    return [pointer.memory for kernel in alternative.kernels for pointer in kernel.pointers if pointer.writes]


def _seconds(trial: Trial, alternative: Alternative, best: float) -> float:
    launches = trial.bind(alternative.kernels)
    times = np.array(trial.device.time(launches * 2)[len(launches) :])
    if times.sum() < 1.4 * best:
        repeats = int(np.clip(4e-3 / times.sum(), 3, 15))
        times = np.median(np.reshape(trial.device.time(launches * repeats), (repeats, -1)), axis=0)
    for memory in _written(alternative)[:-1]:
        trial.forget(memory)
    return float(times.sum() + np.maximum(_LAUNCH_SECONDS - times[1:], 0).sum())


def _result(trial: Trial, alternative: Alternative) -> np.ndarray:
    output = _written(alternative)[-1]
    trial.clear(output)
    trial.device.enqueue(trial.bind(alternative.kernels))
    return trial.read(output)


def _agree(found: np.ndarray, expected: np.ndarray, kind: str) -> bool:
    if not is_float(expected.dtype):
        return np.array_equal(found, expected)
    # Half sums differ from tile to tile by a half's rounding, whatever type the result has.
    tolerance = {2: 1e-2, 4: 1e-4, 8: 1e-12}[2 if "float16-fast" in kind else expected.itemsize]
    found, expected = (
        value.astype(np.promote_types(value.dtype, np.float32), copy=False) for value in (found, expected)
    )
    finite = np.isfinite(expected)
    with np.errstate(invalid="ignore"):
        error = np.abs(found - expected).max(initial=0, where=finite)
    return bool(error <= tolerance * np.abs(expected).max(initial=0, where=finite))


def tune_one(
    device: OpenCLDevice,
    subject: Subject,
    uses: int,
    chosen: Alternative,
    alternatives: Sequence[Alternative],
    announce: Callable[[Alternative], None] = lambda alternative: None,
    clear_gain: float = 1.015,
) -> Tuned:
    """The fastest alternative with the `chosen` one's result, if it is `clear_gain` times as fast."""
    trial, rejected = Trial(device), []
    before = _seconds(trial, chosen, np.inf)
    timed: list[tuple[float, Alternative]] = []
    for alternative in alternatives:
        announce(alternative)
        try:
            timed.append(
                (_seconds(trial, alternative, min([before, *[pair[0] for pair in timed]])), alternative)
            )
        except DeviceError as error:
            _log.info("%s cannot run: %s", alternative.choice, error)
            # This raises if the device is lost. `synchronize` would compile pending arrays too.
            device.open().stream.finish()
    after, best, expected = before, chosen, None
    for seconds, alternative in sorted(timed, key=lambda pair: pair[0]):
        if seconds * clear_gain >= before:
            break
        expected = _result(trial, chosen) if expected is None else expected
        if _agree(_result(trial, alternative), expected, subject[0]):
            after, best = seconds, alternative
            break
        rejected.append(alternative.choice)
    entry = Entry.of(device, *subject, best.choice, best.split_k)
    timings = {f"{alternative.choice} in {alternative.split_k}": seconds for seconds, alternative in timed}
    return Tuned(entry, uses, before, after, timings, rejected)
