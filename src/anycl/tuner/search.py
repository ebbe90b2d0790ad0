"""The search itself. It runs in a child process, since a bad kernel can hang or crash a driver."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from anycl.compiler.comparison import Subject, Tuned, tune_one
from anycl.errors import DeviceError
from anycl.graph.sizes import current
from anycl.kernels.codegen.builder import Alternative, Tunable
from anycl.runtime import KernelSource, OpenCLDevice
from anycl.runtime.discovery.cores import usable_cores
from anycl.tuner.workloads import Workload, tunables

_MOST_BUILDERS = 15


@dataclass(frozen=True)
class Trying:
    """Sent before anything that might not come back."""

    kind: str
    choice: str
    total: int  # of subjects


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
    builders = min(_MOST_BUILDERS, max(1, usable_cores() - 1))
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
