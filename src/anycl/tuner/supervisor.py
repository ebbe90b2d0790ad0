"""Runs the search in a child process, replaces one that hangs or dies, and keeps every result."""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from anycl.compiler.comparison import Subject, Tuned
from anycl.errors import DeviceError, Error
from anycl.runtime import OpenCLDevice, tuning_files
from anycl.tuner.multiply_add import tune_multiply_add
from anycl.tuner.search import Trying, search
from anycl.tuner.workloads import Workload

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 120  # for one alternative to be built and timed


@dataclass
class Progress:
    multiply_add: str = ""
    total: int = 0
    tuned: list[Tuned] = field(default_factory=list)
    barred: set[tuple[str, str]] = field(default_factory=set)
    finished: bool = False


def _child(
    pipe: Connection,
    device: OpenCLDevice,
    workloads: Sequence[Workload],
    done: set[Subject],
    progress: Progress,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    try:
        if not progress.multiply_add:
            pipe.send(tune_multiply_add(device)[0])
        for tuned in search(device, workloads, done, progress.barred, pipe.send):
            pipe.send(tuned)
        pipe.send(None)
    except Error as error:
        pipe.send(DeviceError(str(error)))


def _messages(pipe: Connection, deadline: float) -> Iterator[object]:
    """Until the deadline, or until the child is dead or silent for too long."""
    while (left := deadline - time.monotonic()) > 0 and pipe.poll(min(left, _PATIENCE_SECONDS)):
        try:
            yield pipe.recv()
        except EOFError:
            return


def tune(
    device: OpenCLDevice,
    workloads: Sequence[Workload],
    budget: float,
    progress: Progress,
    changed: Callable[[], None],
) -> None:
    """Search for at most `budget` seconds. Each result is saved as it arrives, and noted in `progress`."""
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + budget
    while not progress.finished and time.monotonic() < deadline:
        ours, theirs = context.Pipe(duplex=False)
        done = {(tuned.entry.kind, tuned.entry.extents) for tuned in progress.tuned}
        child = context.Process(target=_child, args=(theirs, device, workloads, done, progress))
        child.start()
        theirs.close()
        trying, failure = None, None
        try:
            for message in _messages(ours, deadline):
                if isinstance(message, Trying):
                    trying, progress.total = message, message.total
                elif isinstance(message, Tuned):
                    tuning_files.save([message.entry])
                    progress.tuned.append(message)
                    trying = None
                elif isinstance(message, str):
                    progress.multiply_add = message
                else:
                    progress.finished, failure = message is None, message
                    break
                changed()
        finally:
            child.kill()
            child.join()
            tuning_files.compact()
        if not progress.finished and time.monotonic() < deadline:
            if trying is None:
                raise (
                    failure if isinstance(failure, Error) else DeviceError("the tuning process ended or hung")
                )
            _log.warning("The driver failed on %s for %s, which is left out.", trying.choice, trying.kind)
            progress.barred.add((trying.kind, trying.choice))
