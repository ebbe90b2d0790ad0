"""`anycl train`: runs a Caffe solver."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import typer

from anycl.caffe.training.solver import Solver
from anycl.cli import terminal
from anycl.cli.options import DeviceOption
from anycl.cli.paths import input_path, output_path
from anycl.cli.training.batches import Loading
from anycl.cli.training.records import Files, Snapshot
from anycl.cli.training.run import Run
from anycl.errors import BoundsError, Error, InputError
from anycl.execution.saving import whole_file
from anycl.runtime import get_device

_SECONDS_BETWEEN_CURVES = 30


def _path_option(name: str, help: str, metavar: str = "PATH") -> object:
    return typer.Option(name, metavar=metavar, help=help, callback=input_path)


def command(
    path: Annotated[
        Path, typer.Argument(metavar="SOLVER", help="A solver's .prototxt.", callback=input_path)
    ],
    data: Annotated[
        Path | None,
        _path_option("--data", "A folder of pictures by class, or an .npz, for the net's own data."),
    ] = None,
    test_data: Annotated[Path | None, _path_option("--test-data", "The same, for the test phase.")] = None,
    weights: Annotated[
        Path | None, _path_option("--weights", "A .caffemodel to start from, by the layers' names.", "FILE")
    ] = None,
    snapshot: Annotated[
        Path | None, _path_option("--snapshot", "A .solverstate to go on from.", "FILE")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last snapshot, if there is one.")
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Delete earlier .solverstate files, and start anew.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PREFIX", help="In the place of snapshot_prefix.", callback=output_path
        ),
    ] = None,
    device: DeviceOption = None,
) -> None:
    """Train a Caffe net. Writes snapshots, a .caffemodel with each, and the loss curve."""
    if resume + restart + (snapshot is not None) > 1:
        raise InputError("give only one of --resume, --restart and --snapshot")
    solver = Solver(path)
    settings, files = solver.settings, _files(solver, output)
    if (earlier := files.snapshots()) and not (resume or restart or snapshot):
        raise InputError(
            f"{earlier[-1]} is from an earlier run: go on with --resume, or start anew with --restart"
        )
    snapshot = earlier[-1] if resume and earlier else snapshot
    state = Snapshot.read(snapshot) if snapshot else None
    named = [solver.find(name.strip()) for names in settings.weights for name in names.split(",")]
    pretrained = [] if state else [weights] if weights else named
    with ExitStack() as stack:
        seed = state.seed if state else max(settings.random_seed, 0)
        loading = Loading(seed, solver.find, stack.enter_context(ThreadPoolExecutor()))
        stack.callback(lambda: [database.close() for database in loading.databases.values()])
        run = Run(solver, chosen := get_device(device), loading, (data, test_data), pretrained)
        if state and snapshot:
            run.resume(state, snapshot)
        if run.iteration >= settings.max_iter:
            print(f"{snapshot} has already reached max_iter: {settings.max_iter}")
            return
        files.prefix.parent.mkdir(parents=True, exist_ok=True)
        for stale in earlier if restart else ():
            stale.unlink()
        if loading.classes:
            with whole_file(files.named("labels.txt")) as file:
                file.write("".join(f"{name}\n" for name in loading.classes).encode(errors="replace"))
        if run.filled_layers:
            print(f"These layers start from their fillers: {', '.join(run.filled_layers)}")
        print(f"Training on {chosen.name} with {solver.type}, from iteration {run.iteration}")
        print(f"Each batch has {run.batch_shapes}")
        stack.callback(lambda: files.write_curve(run.history))
        try:
            _train(run, solver, files)
        except BoundsError as error:
            raise InputError(f"a label is not the number of one of the net's classes: {error}") from error
    print(f"Saved the loss curve as {files.named('loss.csv')} and {files.named('loss.svg')}")


def _files(solver: Solver, output: Path | None) -> Files:
    """As in Caffe, a prefix that is a folder, or is missing, takes the solver's name."""
    text, stem = (
        solver.settings.snapshot_prefix,
        solver.path.name.removesuffix(".txt").removesuffix(".prototxt"),
    )
    prefix = output or Path(text or solver.path.parent).expanduser()
    return Files(prefix / stem if prefix.is_dir() or (not output and text.endswith("/")) else prefix)


@contextmanager
def _noting_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the iteration end, so that a snapshot can be written."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(*_: object) -> None:
        interrupted.set()
        restore()

    for number in before:
        signal.signal(number, note)
    try:
        yield interrupted
    finally:
        restore()


def _listed(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def _train(run: Run, solver: Solver, files: Files) -> None:
    """A snapshot is written once the next loss shows it to be good, so one more step follows the last."""
    settings, first, curve_time = solver.settings, run.iteration, time.monotonic()
    with terminal.progress_bar(transient=True) as bar, _noting_interrupts() as interrupted:
        task = bar.add_task("Training", total=settings.max_iter, completed=first)
        for iteration in range(first, settings.max_iter + 1):
            is_last, stops = iteration == settings.max_iter, interrupted.is_set()

            def is_due(interval: int, iteration: int = iteration) -> bool:
                return interval > 0 and iteration % interval == 0

            is_tested = is_last or (
                is_due(settings.test_interval) and (iteration or settings.test_initialization)
            )
            if is_tested and (means := run.test()):
                print(f"Iteration {iteration}: {_listed(means)}")
            is_saved = stops or is_due(settings.snapshot) or (is_last and settings.snapshot_after_train)
            snapshot = run.snapshot() if is_saved and iteration > first else None
            outputs, loss = run.step(), run.history.losses[-1]
            arrays = (*snapshot.weights.values(), *snapshot.moments.values()) if snapshot else ()
            if not math.isfinite(loss) or not all(np.isfinite(array).all() for array in arrays):
                what = (
                    "the weights are not finite"
                    if math.isfinite(loss)
                    else f"the loss is {loss}".replace("nan", "NaN")
                )
                kept = "".join(f" The last good snapshot is {path}." for path in files.snapshots()[-1:])
                raise Error(f"at iteration {iteration} {what}: try a lower base_lr, or clip_gradients.{kept}")
            mean = fmean(run.history.losses[-settings.average_loss :])
            bar.update(task, completed=iteration, description=f"loss {mean:.4g}")
            if is_due(settings.display) or is_last:
                shown = outputs | {"loss": mean, "learning rate": run.history.rates[-1]}
                print(f"Iteration {iteration}: {_listed(shown)}", flush=True)
            if snapshot:
                with whole_file(path := files.named(f"iter_{iteration}.caffemodel")) as file:
                    file.write(run.caffemodel(snapshot))
                snapshot.write(path.with_suffix(".solverstate"))
                print(f"Saved {path} and its .solverstate", flush=True)
            if stops:
                raise KeyboardInterrupt
            if time.monotonic() - curve_time > _SECONDS_BETWEEN_CURVES:
                files.write_curve(run.history)
                curve_time = time.monotonic()
