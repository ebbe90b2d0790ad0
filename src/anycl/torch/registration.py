"""Tells PyTorch of the device, and gives it a kernel for every operator."""

import warnings
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from anycl.aten import memory
from anycl.aten.memory import CPU_KEY, DEVICE_TYPE
from anycl.aten.registry import named_function, operator_named
from anycl.errors import DeviceError
from anycl.torch import accelerator, autocast, collectives, copies, device_module, dispatch, lists, optimizers

aten, eval_frame = torch.ops.aten, torch._C._dynamo.eval_frame
_KEY, _AUTOCAST_KEY = "PrivateUse1", "AutocastPrivateUse1"
# These touch only strides and storages, so the host's kernels serve.
_AS_ON_HOST = (
    "as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to",
    "set_.source_Tensor", "set_.source_Storage",
)  # fmt: skip

_libraries: list[torch.library.Library] = []  # their kernels last as long as they do


def _attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    rate: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Picks the form that stays whole. PyTorch would spell attention out for a device that is new to it."""
    if enable_gqa and q.ndim == k.ndim == v.ndim > 2:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    fits = q.ndim == 4 and q.shape[:-2] == k.shape[:-2] == v.shape[:-2] and q.dtype == k.dtype == v.dtype
    if not (fits and q.numel() and k.numel() and rate < 1) or (is_causal and mask is not None):
        return aten.scaled_dot_product_attention.default.decompose(
            q, k, v, mask, rate, is_causal, scale=scale
        )
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, q.new_zeros(()), -torch.inf)
    return aten._scaled_dot_product_efficient_attention(q, k, v, mask, False, rate, is_causal, scale=scale)[0]


def _multinomial(weights: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
    """Waits for the device, since a diverged model would otherwise go on drawing the same token."""
    if not (weights.isfinite() & (weights >= 0) & (weights.sum(-1, keepdim=True) > 0)).all():
        raise RuntimeError("probability tensor contains either `inf`, `nan`, an element < 0 or only zeros")
    return dispatch.run(aten.multinomial.default, weights, *arguments, **options)


def _own_kernels() -> dict[str, Any]:
    kernels: dict[str, Any] = {
        "empty.memory_format": copies.empty,
        "empty_strided": copies.empty_strided,
        "resize_": copies.resize,
        "set_": lambda tensor: tensor.set_(tensor.new_empty(0)),
        "set_.source_Storage_storage_offset": copies.set_storage,
        "copy_": copies.copy,
        "_copy_from": lambda source, destination, *_: copies.copy(destination, source),
        "_local_scalar_dense": copies.item,
        "equal": lambda a, b: a.shape == b.shape and bool((a == b).all()),
        # Or `nn.TransformerEncoder` would pack a padded batch into a nested tensor.
        "_nested_tensor_from_mask_left_aligned": lambda *_: False,
        "_assert_async": lambda tensor: torch._assert_async(tensor.cpu()),
        "_assert_async.msg": lambda tensor, message: torch._assert_async(tensor.cpu(), message),
        "multinomial": _multinomial,
        "record_stream": lambda *_: None,
        # So that `module.to` keeps each parameter's identity, and with that any ties between them.
        "_has_compatible_shallow_copy_type": lambda a, b: a.layout == b.layout and a.is_meta == b.is_meta,
        "_amp_foreach_non_finite_check_and_unscale_": lists.check_and_unscale,
    }
    for overload in ("", ".tensor_lr"):
        kernels[f"_fused_sgd_{overload}"] = optimizers.sgd
        kernels[f"_fused_adam_{overload}"] = partial(optimizers.adam, is_decoupled=False)
        kernels[f"_fused_adamw_{overload}"] = partial(optimizers.adam, is_decoupled=True)
    return {f"aten::{name}": kernel for name, kernel in kernels.items()}


def _enter(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """PyTorch calls us through this, so that `torch.compile` does not trace our code between its graphs."""
    return function(*arguments, **options)


_SKIP = eval_frame._FrameAction.SKIP
eval_frame.set_code_exec_strategy(_enter.__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP))


def _run(name: str, /, *arguments: Any, **options: Any) -> Any:
    return dispatch.run(operator_named(name), *arguments, **options)


def _for_each(name: str, /, *arguments: Any, **options: Any) -> Any:
    return lists.for_each(operator_named(name), *arguments, **options)


def _kernel_over_composite(name: str) -> Any:
    """Most operators come to the fallback. Those for which PyTorch has a general kernel must be claimed."""

    def has(key: str) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(name, key)

    packet, _, overload = name.removeprefix("aten::").partition(".")
    if has("CompositeExplicitAutogradNonFunctional") and has("CPU"):
        return partial(_run, name)
    if has("CompositeImplicitAutograd") or overload.endswith("out") or "empty" in packet:
        return None
    if packet.startswith("_foreach_") and packet[9:].removesuffix("_") in lists.ELEMENTWISE:
        return partial(_for_each, name)
    if named_function(name) and not operator_named(name).is_view and packet != "_unsafe_view":
        return None if torch.Tag.inplace_view in operator_named(name).tags else partial(_run, name)
    return None


def register() -> None:
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise DeviceError(f"PyTorch has room for one device from outside, and {taken!r} has taken it")
    _setup_privateuseone_for_python_backend(DEVICE_TYPE, device_module)
    accelerator.install()
    library, everything, c10d = (torch.library.Library(name, "IMPL") for name in ("aten", "_", "c10d"))
    _libraries.extend([library, everything, c10d])
    known = torch._C._dispatch_get_all_op_names()
    names, own = [name for name in known if name.startswith("aten::")], _own_kernels()
    everything.fallback(partial(_enter, dispatch.run), _KEY)
    for name in names:
        if kernel := own.get(name) or _kernel_over_composite(name):
            library.impl(name, partial(_enter, kernel), _KEY)
    for name in _AS_ON_HOST:
        library.impl(name, partial(operator_named(f"aten::{name}")._op_dk, CPU_KEY), _KEY)
    for key in (_KEY, "AutogradPrivateUse1"):
        library.impl("scaled_dot_product_attention", partial(_enter, _attention), key)
    library.impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")
    everything.fallback(torch.library.fallthrough_kernel, _AUTOCAST_KEY)
    for name in names:
        if torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCUDA"):
            library.impl(name, partial(_enter, autocast.call, name), _AUTOCAST_KEY)
    with warnings.catch_warnings(action="ignore"):  # of the kernels that these replace
        for name in [name for name in known if name.startswith("c10d::")]:
            c10d.impl(name, partial(_enter, collectives.call, name), _KEY, allow_override=True)
    torch.serialization.register_package(5, lambda _: None, copies.restore)
    torch.TypedStorage._new_wrapped_storage = copies.wrap_storage
    # A step's graph then ends at the same place each time, and so finds its plans again.
    register_optimizer_step_post_hook(lambda *_: torch.compiler.is_compiling() or _enter(memory.flush))
    # The backward pass runs in the caller's thread, which saves passing Python's lock to and fro.
    torch._C._set_multithreading_enabled(False)
