"""Runs a model on Dask's workers. It travels once to each, as a plugin, and each takes its own device."""

import itertools
import os
import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import dask
import numpy as np
from distributed import Future, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker

from anycl.batching.local import Item, Result, in_order
from anycl.errors import DeviceError, Error
from anycl.runtime import Device, devices, get_device

_BATCHES_PER_WORKER = 3  # one arriving, one running, one leaving

# For each model, a future by client and device. The workers hold the model for as long as its future lives.
_leases: WeakKeyDictionary[Any, dict[tuple[str, str | None], Any]] = WeakKeyDictionary()
_lock = threading.RLock()


def on_cluster(
    client: Any,
    model: Any,
    function: Callable[[Any, Item], Result],
    items: Iterable[Item],
    *,
    device: str | None = None,
) -> Iterator[Result]:
    """`function(the worker's model, item)` for each item, in order. Dask repeats a lost worker's work."""
    name = _ship(client, model, device)
    work = partial(_work, name, function)
    workers, counted = 1, float("-inf")

    def ahead() -> int:
        nonlocal workers, counted
        if time.monotonic() - counted > 1:
            workers, counted = max(len(client.nthreads()), 1), time.monotonic()
        return workers * _BATCHES_PER_WORKER

    def submit(item: Item) -> Any:
        _clear_log(client.scheduler_comm)
        # Pickled now, since the caller may reuse its buffers, and Dask would search a dict for its own keys.
        payload = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        # A batch travels inside its task on purpose: the scheduler can then give it to another worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 1 << 60}):
            return client.submit(work, np.frombuffer(payload, np.uint8), key=f"anycl-{uuid.uuid4().hex}")

    try:
        yield from in_order(map(submit, items), ahead=ahead, drop=Future.release)
    except KilledWorker as error:
        raise DeviceError(
            f"every worker that tried one of the batches died; try smaller ones. {error}"
        ) from None


def _clear_log(stream: Any) -> None:
    """Each of Dask's streams keeps a log of its last 1,000 messages: up to a gigabyte of our batches."""
    getattr(stream, "recent_message_log", []).clear()


def _ship(client: Any, model: Any, device: str | None) -> str:
    """The name of the plugin that holds the model on this cluster."""
    with _lock:
        leases = _leases.setdefault(model, {})
        lease = leases.get((client.id, device))
        if lease is None or lease.cancelled():
            name = f"anycl-model-{uuid.uuid4().hex}"
            try:
                client.register_plugin(_Keeper(name), name=name)
                lease = client.submit(int, key=name)
                client.register_plugin(_Shipment(model._source(), device), name=name)
            except ImportError as error:
                raise Error(
                    f"the scheduler and the workers need this version of anycl too: {error}"
                ) from error
            leases[client.id, device] = lease
        return str(lease.key)


class _Keeper(SchedulerPlugin):
    """Frees the workers' copies once the lease is forgotten: the model is gone, or the client is."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *arguments: Any, **options: Any) -> None:
        if finish == "memory":
            _clear_log(self._scheduler.stream_comms.get(options.get("worker")))
        if key == self.name and finish == "forgotten":
            self._scheduler.loop.add_callback(self._release)

    async def _release(self) -> None:
        self._scheduler.remove_plugin(self.name)
        if self.name in self._scheduler.worker_plugins:
            await self._scheduler.unregister_worker_plugin(None, self.name)


class _Shipment(WorkerPlugin):
    """Dask gives it to every worker, those that join or restart later included."""

    def __init__(self, source: Callable[[Device], Any], device: str | None) -> None:
        self._source, self._device = source, device
        self._model = None

    def model(self, worker: Any) -> Any:
        # Made by the first task, since opening a device in `setup` would stall the worker's heartbeat.
        with _lock:
            if self._model is None:
                self._model = self._source(device_for_seat(self._device, _seat(worker)))
            return self._model


def _work(name: str, function: Callable[[Any, Any], Result], payload: np.ndarray) -> Result:
    worker: Any = get_worker()
    return function(worker.plugins[name].model(worker), pickle.loads(payload.data))


def device_for_seat(spec: str | None, seat: int) -> Device:
    """A named device is used as it is. For a kind, or none, a machine's workers go round the best of them."""
    best = get_device(spec)
    spec = os.environ.get("ANYCL_DEVICE", "") if spec is None else spec
    if spec.strip().lower() not in ("", "gpu", "accelerator", "cpu"):
        return best
    # Another platform's devices are of a lower rank, or are the same ones under a second driver.
    peers = [device for device in devices() if (device.kind, device.platform) == (best.kind, best.platform)]
    peers = peers[peers.index(best) :]
    return peers[seat % len(peers)]


def _seat(worker: Any) -> int:
    """The lowest number that no other worker on this machine holds. A lock file dies with its process."""
    from filelock import FileLock, Timeout

    if not hasattr(worker, "anycl_seat"):
        prefix = os.path.join(tempfile.gettempdir(), f"anycl-{os.getuid() if os.name == 'posix' else 0}-seat")
        for seat in itertools.count():
            lock = FileLock(f"{prefix}-{seat}", thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            worker.anycl_seat = seat, lock
            break
    return int(worker.anycl_seat[0])
