"""Finds a way to run each operator: the table, PyTorch's decomposition, another form of it, or the host."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from anycl.aten.decompositions import decompositions
from anycl.aten.host import note_host_step
from anycl.aten.memory import DEVICE_TYPE, target_of
from anycl.aten.registry import function_of, functional_name, is_in_place
from anycl.torch.calls import HostTensorError, call, different_devices
from anycl.torch.copies import empty_strided, to_device, to_host

Kernel = Callable[..., Any]

COMPOSITE_KEY = torch._C.DispatchKey.CompositeExplicitAutograd
_TAKE_HOST_INDICES = frozenset({"index", "index_put", "_index_put_impl"})


def _tensors(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _device_among(values: Any) -> torch.device:
    places = [x.device if isinstance(x, torch.Tensor) else x for x in tree_leaves(values)]
    return next(place for place in places if isinstance(place, torch.device) and place.type == DEVICE_TYPE)


def _with_host_operands(op: OpOverload, arguments: Any, options: dict[str, Any]) -> Any:
    """As on CUDA, single numbers and indices may lie on the host."""
    device, name = _device_among((arguments, options)), functional_name(op._schema.name.partition("::")[2])
    indices = _tensors(arguments[1]) if name in _TAKE_HOST_INDICES else []

    def moved(x: torch.Tensor) -> torch.Tensor:
        if isinstance(x, FakeTensor):  # `torch.compile` runs an operator on zeros if it cannot infer shapes
            return empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
        if x.device.type == DEVICE_TYPE:
            return x
        is_written = is_in_place(op) and x is arguments[0]
        if is_written or not x.is_cpu or (x.ndim and not any(x is index for index in indices)):
            raise different_devices(op, device, x.device)
        return to_device(x, target_of(device))

    return call(op, *tree_map_only(torch.Tensor, moved, (arguments, options)))


def _from_table(op: OpOverload) -> Kernel:
    returns_self = is_in_place(op)

    def kernel(*arguments: Any, **options: Any) -> Any:
        device = options.get("device")
        if device and arguments and isinstance(arguments[0], torch.Tensor) and device != arguments[0].device:
            if "non_blocking" in options:  # which would ask for pinned memory
                options["non_blocking"] = False
            return op._op_dk(COMPOSITE_KEY, *arguments, **options)
        try:
            result = call(op, arguments, options)
        except HostTensorError:
            result = _with_host_operands(op, arguments, options)
        return arguments[0] if returns_self else result

    return kernel


def _on_host(op: OpOverload, /, *arguments: Any, **options: Any) -> Any:
    target = target_of(_device_among((arguments, options)))
    note_host_step(op, target.device)
    originals = {}

    def moved(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.device.type == DEVICE_TYPE:
            originals[id(host := to_host(value).clone())] = value
            return host
        return torch.device("cpu") if isinstance(value, torch.device) else value

    arguments, options = tree_map(moved, (arguments, options))
    results = op(*arguments, **options)
    named = dict(zip([each.name for each in op._schema.arguments], arguments, strict=False)) | options
    for declared in op._schema.arguments:
        for host in _tensors(named.get(declared.name)) if declared.is_write else ():
            originals[id(host)].resize_(host.shape).copy_(host)
    return tree_map_only(
        torch.Tensor, lambda x: originals[id(x)] if id(x) in originals else to_device(x, target), results
    )


def _decomposed(op: OpOverload, /, *arguments: Any, **options: Any) -> Any:
    results = decompositions()[op](*arguments, **options)
    if results is NotImplemented:
        return _on_host(op, *arguments, **options)
    if op._schema.is_mutable:
        return results
    # It may also give back an operand, which a later write to the result must not reach.
    given = [x.untyped_storage() for x in _tensors((arguments, options))]
    return tree_map_only(
        torch.Tensor,
        lambda x: x.clone() if any(x.untyped_storage() is each for each in given) else x,
        results,
    )


def _inputs_of(op: OpOverload) -> list[tuple[str, str]]:
    placement = ("dtype", "layout", "device", "pin_memory")
    return [
        (each.name, str(each.type))
        for each in op._schema.arguments
        if not each.is_out and not (each.kwarg_only and each.name in placement)
    ]


def _functional_form(op: OpOverload) -> OpOverload | None:
    namespace, _, name = op._schema.name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), functional_name(name), None)
    others = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return next((x for x in others if not x._schema.is_mutable and _inputs_of(x) == _inputs_of(op)), None)


def _into_outputs(
    op: OpOverload, functional: OpOverload, kernel: Kernel, /, *arguments: Any, **options: Any
) -> Any:
    """An in-place form, or one with `out`, by way of the functional form."""
    outputs = [options.pop(each.name) for each in op._schema.arguments if each.is_out] or [arguments[0]]
    taken = {each.name for each in functional._schema.arguments if each.kwarg_only}
    options = {name: getattr(outputs[0], name) for name in taken & {"dtype", "device"}} | {
        name: value for name, value in options.items() if value is not None
    }
    results = kernel(*arguments, **options)
    for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
        if result is None:
            continue
        if output.device != result.device:
            raise different_devices(op, result.device, output.device)
        if not torch.can_cast(result.dtype, output.dtype):
            raise RuntimeError(
                f"result type {result.dtype} can't be cast to the desired output type {output.dtype}"
            )
        if is_in_place(op) and output.shape != result.shape:
            raise RuntimeError(
                f"output with shape {output.shape} doesn't match the broadcast shape {result.shape}"
            )
        output.resize_(result.shape).copy_(result)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


@cache
def own_kernel(op: OpOverload) -> Kernel | None:
    """One that stays on the device, unless a decomposition turns out to need an operator that we lack."""
    if function_of(op):
        return _from_table(op)
    functional = _functional_form(op) if op._schema.is_mutable else None
    if functional and (kernel := own_kernel(functional)):
        return partial(_into_outputs, op, functional, kernel)
    return partial(_decomposed, op) if op in decompositions() else None


def run(op: OpOverload, /, *arguments: Any, **options: Any) -> Any:
    kernel = own_kernel(op)
    return kernel(*arguments, **options) if kernel else _on_host(op, *arguments, **options)
