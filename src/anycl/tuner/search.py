"""The search itself. It runs in a child process, since a bad kernel can hang or crash a driver."""

import contextlib
import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from anycl.compiler.trial import Trial
from anycl.errors import DeviceError
from anycl.graph.dtypes import is_float
from anycl.graph.sizes import current
from anycl.kernels.codegen.builder import Alternative, Tunable
from anycl.kernels.codegen.fields import Memory
from anycl.runtime import KernelSource, OpenCLDevice
from anycl.runtime.tuning_files import Entry
from anycl.tuner.workloads import Workload, tunables

_log = logging.getLogger(__name__)
_LAUNCH_SECONDS = 1e-5  # that a host takes to queue a launch, which is all that a shorter kernel can gain
_CLEAR_GAIN = 1.015
_MOST_BUILDERS = 15

Subject = tuple[str, tuple[int, ...]]  # a kind of kernel and its extents


@dataclass(frozen=True)
class Trying:
    """Sent before anything that might not come back."""

    kind: str
    choice: str
    total: int  # of subjects


@dataclass(frozen=True)
class Tuned:
    entry: Entry
    uses: int
    seconds_before: float
    seconds_after: float
    timings: dict[str, float]  # by choice and split_k
    rejected: list[str]


def _leave_with_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _build(device: OpenCLDevice, source: KernelSource) -> None:
    with contextlib.suppress(DeviceError):  # the search meets the same error, and reports it
        device.build([source])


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


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if not is_float(expected.dtype):
        return np.array_equal(found, expected)
    tolerance = {2: 1e-2, 4: 1e-4, 8: 1e-12}[expected.itemsize]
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
    announce: Callable[[Alternative], None],
) -> Tuned:
    """The fastest alternative that gives the result of the `chosen` one."""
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
            device.synchronize()  # raises if the device is lost, so that a new process takes over
    after, best, expected = before, chosen, None
    for seconds, alternative in sorted(timed, key=lambda pair: pair[0]):
        if seconds * _CLEAR_GAIN >= before:
            break
        expected = _result(trial, chosen) if expected is None else expected
        if _agree(_result(trial, alternative), expected):
            after, best = seconds, alternative
            break
        rejected.append(alternative.choice)
    capabilities = device.capabilities
    entry = Entry(
        device.name, capabilities.vendor, capabilities.architecture, *subject, best.choice, best.split_k
    )
    timings = {f"{alternative.choice} in {alternative.split_k}": seconds for seconds, alternative in timed}
    return Tuned(entry, uses, before, after, timings, rejected)


def search(
    device: OpenCLDevice,
    workloads: Sequence[Workload],
    done: set[Subject],
    barred: set[tuple[str, str]],
    send: Callable[[Trying], None],
) -> Iterator[Tuned]:
    """Tune every subject that is not `done`, the most work first, without the `barred` kinds' choices."""
    _leave_with_parent()
    found: dict[Subject, list[Tunable]] = {}
    for workload in workloads:
        for tunable in tunables(partial(workload.run, device)):
            found.setdefault((tunable.kind, tuple(map(current, tunable.extents))), []).append(tunable)
    subjects = sorted(
        set(found) - done, key=lambda subject: -len(found[subject]) * np.prod(subject[1], dtype=float)
    )
    builders = min(_MOST_BUILDERS, max(1, (os.cpu_count() or 1) - 1))
    # Drivers build one program at a time in a process, but processes share the cache.
    with multiprocessing.get_context("spawn").Pool(builders, _leave_with_parent) as pool:
        options, builds = {}, {}
        for subject in subjects:
            alternatives = found[subject][-1].alternatives()
            options[subject] = [
                option for option in alternatives if (subject[0], option.choice) not in barred
            ]
            for kernel in (kernel for option in options[subject] for kernel in option.kernels):
                if kernel.source.name not in builds:
                    builds[kernel.source.name] = pool.apply_async(_build, (device, kernel.source))
        for subject in subjects:

            def announce(alternative: Alternative, kind: str = subject[0]) -> None:
                send(Trying(kind, alternative.choice, len(found)))
                for kernel in alternative.kernels:
                    builds[kernel.source.name].wait()

            yield tune_one(
                device, subject, len(found[subject]), found[subject][-1].chosen, options[subject], announce
            )
