"""A few short timings of one device, for the report that `anycl doctor` writes."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import anycl.array as xp
from anycl import jit
from anycl.array import Array, nn
from anycl.cli.self_test import TIME_LIMIT
from anycl.errors import Error
from anycl.runtime import Device
from anycl.runtime.child import Child, can_start_child, say

# Sizes double until a call takes this long, so that neither a slow device nor a fast one is timed badly.
_LONG_ENOUGH = 0.005
_CALLS, _ROUNDS = 4, 3


@dataclass(frozen=True)
class Task:
    """A function of arrays. `shapes` and `work`, which is in billionths of the `unit`, depend on a size."""

    function: Callable[..., Array]
    shapes: Callable[[int], list[tuple[int, ...]]]
    work: Callable[[int], int]
    unit: str = "GFLOP/s"
    dtype: str = "float32"
    sizes: tuple[int, ...] = (256, 512, 1024, 2048)


TASKS = {
    "launch": Task(xp.negative, lambda n: [(n,)], lambda n: 10**9, "calls/s", sizes=(256,)),
    "memory": Task(xp.add, lambda n: [(n, 8 * n)] * 2, lambda n: 96 * n * n, "GB/s", sizes=(256, 512, 1024)),
    "float32 product": Task(xp.matmul, lambda n: [(n, n)] * 2, lambda n: 2 * n**3),
    "float16 product": Task(xp.matmul, lambda n: [(n, n)] * 2, lambda n: 2 * n**3, dtype="float16"),
    "convolution": Task(
        functools.partial(nn.conv, strides=(1, 1), dilations=(1, 1), pads=((1, 1), (1, 1))),
        lambda n: [(1, 64, n // 4, n // 4), (64, 64, 3, 3)],
        lambda n: 2 * 64 * 64 * 9 * (n // 4) ** 2,
    ),
    "attention": Task(
        lambda q, k, v: nn.softmax(q @ k.mT / 8) @ v, lambda n: [(8, n, 64)] * 3, lambda n: 4 * 8 * 64 * n * n
    ),
}


def timings(device: Device) -> Iterator[dict[str, Any]]:
    """They run in a child process, so that a driver's crash or hang is reported like any other fault."""
    if not can_start_child():
        yield from (_timing(name, device) for name in TASKS)
        return
    with Child(_report, device, list(TASKS)) as child:
        for name in TASKS:
            if (message := child.next_message(TIME_LIMIT)) is None:
                yield {"task": name, "fault": "it hung" if child.hung else child.describe_crash()}
                return
            yield message


def _report(device: Device, names: list[str]) -> None:
    for name in names:
        say(**_timing(name, device))


def _timing(name: str, device: Device) -> dict[str, Any]:
    task = TASKS[name]
    function = jit(task.function)
    try:
        for size in task.sizes:
            if (seconds := _seconds(function, task.shapes(size), task.dtype, device)) > _LONG_ENOUGH:
                break
    except Error as error:
        return {"task": name, "fault": str(error)}
    rate = float(f"{task.work(size) / seconds / 1e9:.3g}")
    return {"task": name, "shapes": task.shapes(size), "ms": round(seconds * 1e3, 4), task.unit: rate}


def _seconds(
    function: Callable[..., Array], shapes: list[tuple[int, ...]], dtype: str, device: Device
) -> float:
    """Of one call, in the quickest round. The first round also builds the kernels."""
    random = np.random.default_rng(0)
    arrays = [xp.asarray(random.random(shape, np.float32).astype(dtype), device=device) for shape in shapes]
    rounds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        for _ in range(_CALLS):
            function(*arrays)
        device.synchronize()
        rounds.append(time.perf_counter() - start)
    return min(rounds) / _CALLS
