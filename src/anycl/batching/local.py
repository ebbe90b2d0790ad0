"""Keeps one device busy while the host loads and uploads the next batch."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from anycl.onnx.values import to_host

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_locally(model: Any, batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """`batches` is read in the caller's thread, and each is uploaded before the next is asked for."""
    uploaded = (model._upload(batch) for batch in batches)
    if model.device.kind == "numpy":
        yield from in_threads(model.run, uploaded, threads=1)
        return
    running = None
    for inputs in _ending_in_error(uploaded):
        # The queue is in order, so a result is read before the next batch's kernels get in front of it.
        finished: list[dict[str, Any]] = [] if running is None else [_download(running)]
        try:
            if isinstance(inputs, Exception):
                raise inputs
            running = model.run_on_device(inputs)
        except Exception:
            yield from finished
            raise
        yield from finished
    if running is not None:
        yield _download(running)


def _download(outputs: dict[str, Any]) -> dict[str, Any]:
    return {name: to_host(value) for name, value in outputs.items()}


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int
) -> Iterator[Result]:
    with ThreadPoolExecutor(threads, thread_name_prefix="anycl") as pool:
        futures = (pool.submit(contextvars.copy_context().run, function, item) for item in items)
        yield from in_order(futures, ahead=lambda: threads, drop=Future.cancel)


def in_order(
    futures: Iterable[Any], *, ahead: Callable[[], int], drop: Callable[[Any], object]
) -> Iterator[Any]:
    """The results of futures that are started on demand, with `ahead()` more under way during each wait."""
    pending: deque[Any] = deque()
    failure = None

    def take() -> Any:
        # A failed future stays, to be dropped: Dask would keep its traceback, and so the model, for ever.
        result = pending[0].result()
        pending.popleft()
        return result

    try:
        for future in _ending_in_error(futures):
            if isinstance(future, Exception):
                failure = future
                break
            pending.append(future)
            while len(pending) > ahead():
                yield take()
        while pending:
            yield take()
    finally:
        for future in pending:
            drop(future)
    if failure:
        raise failure


def _ending_in_error(items: Iterable[Item]) -> Iterator[Item | Exception]:
    """An error comes as the last item, so that the results before it can still be given."""
    try:
        yield from items
    except Exception as error:
        yield error
