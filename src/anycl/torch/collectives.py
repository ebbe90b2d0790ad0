"""Hands tensors to PyTorch's own process groups, such as gloo's, by way of the host."""

from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from anycl.aten.registry import operator_named
from anycl.torch.copies import to_host


def call(name: str, /, *arguments: Any) -> Any:
    op, pairs = operator_named(name), {}

    def moved(is_result: bool, tensor: torch.Tensor) -> torch.Tensor:
        host = to_host(tensor).contiguous()
        if is_result:
            pairs[id(host)] = tensor, host
        return host

    is_send = name == "c10d::send"
    results = op(
        *[
            tree_map_only(
                torch.Tensor, partial(moved, not (is_send or declared.name.startswith("input"))), value
            )
            for value, declared in zip(arguments, op._schema.arguments, strict=False)
        ]
    )
    outputs, work = results if isinstance(results, tuple) else (None, results)
    if is_send or work is None:
        return results
    torch.distributed.Work.unbox(work).wait()
    for tensor, host in pairs.values():
        tensor.detach().copy_(host)
    # Whoever waits on the work must get the device's tensors, and a receive cannot be waited for twice.
    done: torch.futures.Future[Any] = torch.futures.Future()
    done.set_result([tensor for tensor, _ in pairs.values()])
    work = torch._C._distributed_c10d._create_work_from_future(done).boxed()
    return (
        work if outputs is None else (tree_map_only(torch.Tensor, lambda x: pairs[id(x)][0], outputs), work)
    )
