"""Starts or joins the Dask cluster of a folder job."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from anycl.errors import Error, InputError
from anycl.runtime import get_device

# Ctrl-C reaches the workers too. This process stops them, without their tracebacks.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@dataclass(frozen=True)
class Cluster:
    workers: int | None
    scheduler: str | None
    device: str | None

    @classmethod
    def choose(cls, *, workers: int | None, scheduler: str | None, device: str | None) -> "Cluster | None":
        if not workers and not scheduler:
            return None
        if workers and scheduler:
            raise InputError("--workers starts a cluster and --scheduler joins one: give only one of them")
        if not find_spec("distributed"):
            raise Error("--workers and --scheduler need Dask: install anycl with its `dask` extra")
        if workers and device:
            get_device(device)
        return cls(workers, scheduler, device)

    @contextmanager
    def connect(self) -> Iterator[Any]:
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            address: Any = self.scheduler
            if self.workers:
                address = stack.enter_context(
                    LocalCluster(
                        n_workers=self.workers,
                        threads_per_worker=2,  # one decodes while the other waits for the device
                        host="127.0.0.1",
                        dashboard_address=None,
                        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                        memory_limit=0,  # a job's memory is bounded, and none of it can be spilled
                        preload=[_IGNORE_INTERRUPTS],
                        silence_logs=logging.ERROR,
                    )
                )
            try:
                client = stack.enter_context(Client(address, set_as_default=False))
            except (OSError, ValueError) as error:
                raise Error(f"cannot join the Dask scheduler at {self.scheduler}: {error}") from None
            if not client.nthreads():
                print("Waiting for a worker to join the cluster", file=sys.stderr)
            yield client
