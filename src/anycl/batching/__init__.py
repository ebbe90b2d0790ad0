"""Runs a model on a stream of batches, here or on a Dask cluster, in order and in bounded memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from anycl.array.core import Array
from anycl.batching.local import map_locally
from anycl.errors import InputError


def map_batches(model: Any, batches: Iterable[Any], client: Any) -> Iterator[dict[str, Any]]:
    if isinstance(batches, Mapping | str | bytes) or not hasattr(batches, "__iter__"):
        raise InputError(
            f"map takes an iterable of batches, not a {type(batches).__name__}; run takes one batch"
        )
    if client is None:
        return map_locally(model, batches)
    if not hasattr(client, "register_plugin") or client.asynchronous:
        raise InputError(f"client must be a synchronous dask.distributed.Client, not {client!r}")
    from anycl.batching.cluster import on_cluster

    on_host = (_on_host(model._by_name(batch)) for batch in batches)
    return on_cluster(client, model, type(model).run, on_host)


def _on_host(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value) if isinstance(value, Array) else value for name, value in batch.items()}
