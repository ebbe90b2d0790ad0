"""What batch jobs cost: the figures in docs/scaling.md.

python benchmarks/scaling.py map resnet50.onnx [BATCH...]    map against a loop of run
python benchmarks/scaling.py cluster                         the cost of sending a batch through Dask
python benchmarks/scaling.py memory                          peak memory for 1,000 and 10,000 inputs
"""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from timing import alternating, nothing

import anycl

DIGITS = Path(__file__).parents[1] / "examples" / "digits"
PICTURE_SHAPE = (3, 224, 224)


def seconds_per_batch(count: int, *streams: Callable[[], Iterable[object]]) -> list[float]:
    """The median for each of the streams, which have `count` batches."""
    contenders = {str(index): (lambda s=s: deque(s(), 0), nothing) for index, s in enumerate(streams)}
    return [seconds / count for seconds in alternating(contenders, rounds=5).values()]


def check_equal(results: Iterable[dict], expected: Iterable[dict]) -> None:
    for result, wanted in zip(results, expected, strict=True):
        for name in wanted:
            np.testing.assert_array_equal(result[name], wanted[name])


def map_against_loop(path: str, *batch_sizes: str) -> None:
    model = anycl.load(path)
    print(f"Device: {model.device.name}\n")
    print("| Batch | Source | Loop of `run`, ms | `map`, ms | Speed-up |\n|---|---|---|---|---|")
    for size in map(int, batch_sizes or ["1", "8"]):
        compare_at(model, size)


def compare_at(model: anycl.Model, size: int) -> None:
    batches = np.random.default_rng(0).random((3, size, *PICTURE_SHAPE), np.float32)
    check_equal(model.map(batches), map(model.run, batches))
    (seconds,) = seconds_per_batch(1, lambda: map(model.run, batches[:1]))
    count = max(8, int(1 / seconds))

    def load(wait: float) -> Iterable[np.ndarray]:
        for index in range(count):
            if wait:
                time.sleep(wait)
            yield batches[index % len(batches)]

    for source, wait in (("In memory", 0), ("Waits half a run", seconds / 2)):
        loop, mapped = seconds_per_batch(
            count, lambda wait=wait: map(model.run, load(wait)), lambda wait=wait: model.map(load(wait))
        )
        print(f"| {size} | {source} | {loop * 1e3:.2f} | {mapped * 1e3:.2f} | {loop / mapped:.2f} |")


def cluster_cost() -> None:
    """The model does next to nothing, so that all the time is Dask's."""
    import onnx

    from anycl.cli.folders.clusters import Cluster

    os.environ["ANYCL_DEVICE"] = "numpy"
    logging.getLogger("distributed").setLevel(logging.ERROR)
    graph = "(float[n] x) => (float y) { i = Constant<value_int = 0>()  y = Gather(x, i) }"
    model = anycl.load(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> first {graph}'))
    print("Device: NumPy, on two workers on loopback\n")
    print("| Batch | Client and scheduler, CPU ms | Workers, CPU ms | Elapsed ms |\n|---|---|---|---|")
    with Cluster(2, None, None).connect() as client:

        def clocks() -> np.ndarray:
            return np.array([time.process_time(), sum(client.run(time.process_time).values()), time.time()])

        for values, count in ((1, 300), (np.prod(PICTURE_SHAPE), 200), (32 * np.prod(PICTURE_SHAPE), 40)):
            batches = [np.random.default_rng(0).random(values, np.float32)] * count
            check_equal(model.map(batches[:20], client=client), model.map(batches[:20]))
            start = clocks()
            deque(model.map(batches, client=client), 0)
            costs = " | ".join(f"{seconds / count * 1e3:.1f}" for seconds in clocks() - start)
            print(f"| {4 * values / 1e6:.1f} MB | {costs} |")


def peak_megabytes(*arguments: object) -> float:
    """The peak resident memory of a Python process, or of the largest of its children."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def memory() -> None:
    model = DIGITS / "digits.onnx"
    stream = (
        "import sys, anycl, numpy\n"
        "batches = (numpy.ones((32, 1, 16, 16), 'f') for _ in range(int(sys.argv[2])))\n"
        "for _ in anycl.load(sys.argv[1]).map(batches): pass"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1_000, 10_000):
            Path(scratch, str(count)).mkdir()
            for index in range(count):
                shutil.copy(DIGITS / "seven.png", Path(scratch, str(count), f"{index}.png"))

        def folder(count: int, *options: object) -> float:
            paths = [model, Path(scratch, str(count)), "-o", Path(scratch, "out")]
            return peak_megabytes("-m", "anycl", "run", *paths, "--restart", *options)

        jobs = {
            "`map`, batches": lambda count: peak_megabytes("-c", stream, model, count),
            "Folder, pictures": folder,
            "Folder, pictures, `--workers 2`": lambda count: folder(count, "--workers", 2),
        }
        rows = []
        for name, job in jobs.items():
            job(1_000)  # builds the kernels, which takes memory of its own
            few, many = job(1_000), job(10_000)
            rows.append(f"| {name} | {few:.0f} | {many:.0f} | {many / few:.2f} |")
    print(f"Device: {anycl.get_device().name}\n")
    print("| Job | 1,000 inputs, MB | 10,000 inputs, MB | Ratio |", "|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    benchmarks = {"map": map_against_loop, "cluster": cluster_cost, "memory": memory}
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    benchmarks[sys.argv[1]](*sys.argv[2:])
