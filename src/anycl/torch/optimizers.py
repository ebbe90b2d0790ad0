"""The steps of `torch.optim` with `fused=True`. Each is one plan that writes in place."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.supplies import replace
from anycl.aten.registry import cast, widened
from anycl.torch.lists import Tensors, on_plain_copies

Rule = Callable[..., list[Array]]


def _sgd_rule(state: list[Array], rate: Any, flags: tuple[bool, ...], *numbers: Any) -> list[Array]:
    (weight, g, *velocities), (decay, momentum, share), (is_first, is_nesterov) = state, numbers, flags
    g = g + decay * weight
    if not velocities:
        return [weight - rate * g]
    velocity = g if is_first else momentum * velocities[0] + share * g
    return [weight - rate * (g + momentum * velocity if is_nesterov else velocity), velocity]


def _adam_rule(state: list[Array], rate: Any, flags: tuple[bool, ...], *numbers: Any) -> list[Array]:
    (weight, g, mean, square, *peaks, step), (is_decoupled,) = state, flags
    decay, epsilon, mean_share, square_share, *logarithms = numbers
    if is_decoupled:
        weight = weight - rate * decay * weight
    else:
        g = g + decay * weight
    mean, square = mean + (g - mean) * mean_share, square + (g * g - square) * square_share
    peaks = [xp.maximum(peak, square) for peak in peaks]
    mean_bias, square_bias = (-xp.expm1(step * logarithm) for logarithm in logarithms)
    deviation = xp.sqrt((peaks[0] if peaks else square) / square_bias)
    return [weight - rate / mean_bias * mean / (deviation + epsilon), mean, square, *peaks]


def _traced_step(
    arrays: list[Array], rule: Rule, count: int, names: tuple[str, ...], sign: int, rate: Any, *rest: Any
) -> list[Array]:
    scalars = {name: xp.reshape(x, ()) for name, x in zip(names, arrays, strict=False)}
    for number in range(count):
        stored = arrays[len(names) + number :: count]
        weight, g, *others = (xp.reshape(widened(x), -1) for x in stored)
        g = g / scalars["grad_scale"] if "grad_scale" in scalars else g
        weight, *others = rule([weight, g * sign, *others], scalars.get("lr", rate), *rest)
        # The gradients are left unscaled, and Adam's counts of steps, which come last, stay as they are.
        for old, new in zip(stored, [weight, g if "grad_scale" in scalars else None, *others], strict=False):
            if new is not None:
                new = xp.reshape(cast(new, old.dtype), old.shape)
                replace(old, xp.where(scalars["found_inf"] != 0, old, new) if "found_inf" in scalars else new)
    return []


def _step(rule: Rule, lists: Sequence[Tensors], options: dict[str, Any], *rest: Any) -> None:
    if not lists[0]:
        return
    scalars = {
        name: value.to(lists[0][0].device)
        for name in ("lr", "grad_scale", "found_inf")
        if isinstance(value := options.get(name), torch.Tensor)
    }
    tensors = [*scalars.values(), *[x for each in lists for x in each]]
    rate, sign = None if "lr" in scalars else options["lr"], -1 if options["maximize"] else 1
    on_plain_copies(_traced_step, tensors, rule, len(lists[0]), tuple(scalars), sign, rate, *rest)


def sgd(*lists: Tensors, **options: Any) -> None:
    numbers = options["weight_decay"], options["momentum"], 1 - options["dampening"]
    _step(_sgd_rule, lists, options, (options["is_first_step"], options["nesterov"]), *numbers)


def adam(*lists: Tensors, is_decoupled: bool, **options: Any) -> None:
    betas = options["beta1"], options["beta2"]
    numbers = [1 - beta for beta in betas] + [math.log(beta) if beta else -math.inf for beta in betas]
    _step(_adam_rule, lists, options, (is_decoupled,), options["weight_decay"], options["eps"], *numbers)
