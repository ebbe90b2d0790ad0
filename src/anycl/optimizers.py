"""Optimisers that change parameters in place, by the rules that PyTorch documents for them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import trees
from anycl.array.context import current_recording, is_tracing
from anycl.array.core import Array
from anycl.array.jit.function import jit
from anycl.array.supplies import Variable, replace, supplied, uploaded
from anycl.compiler.passes.precision import rounds_to_half
from anycl.errors import DtypeError, InputError
from anycl.graph.dtypes import computed_as
from anycl.runtime import Device

__all__ = ["SGD", "AdaDelta", "AdaGrad", "Adam", "AdamW", "RMSProp", "clip_by_global_norm"]


def _checked(name: str, value: float, below: float = math.inf) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value < below:
        limit = "a number that is not negative" if below == math.inf else f"at least 0 and below {below}"
        raise InputError(f"{name} must be {limit}, got {value!r}")
    return float(value)


@dataclass(eq=False)
class _Clock:
    """Counts the steps of the parameters that were first updated together."""

    device: Device
    dtype: np.dtype
    steps: int = 0


@dataclass
class _State:
    shape: tuple[int, ...]
    clock: _Clock
    moments: list[Variable]


class Optimizer:
    """Keeps the state of each parameter under its place in the nesting: its keys and positions."""

    _moment_count = 0

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        self._learning_rate = _checked("learning_rate", learning_rate)
        self._weight_decay = _checked("weight_decay", weight_decay)
        self._states: dict[trees.Path, _State] = {}
        self._jitted: Callable[..., None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_jitted": None}

    @property
    def learning_rate(self) -> float:
        """It may be changed between steps, which traces nothing."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        if is_tracing():
            raise InputError("set the learning rate outside the traced function; each call reads it anew")
        self._learning_rate = _checked("learning_rate", float(value) if isinstance(value, Array) else value)

    def update(self, parameters: Any, gradients: Any) -> None:
        """Take one step, in place. A parameter that `gradients` leaves out stays as it is."""
        self._jitted = self._jitted or jit(self._update)
        self._jitted(parameters, gradients)

    def _moments(self, path: trees.Path) -> list[Array]:
        return [moment.stored for moment in self._states[path].moments] if path in self._states else []

    def _resume(self, parameters: Any, steps: int, moments: Callable[[trees.Path, int], np.ndarray]) -> None:
        """Take up a run that has made that many `steps`. `moments` gives each by its place and number."""
        clocks: dict[np.dtype, _Clock] = {}
        for path, x in trees.leaves(parameters).items():
            state = self._state_of(path, x, clocks)
            state.clock.steps = steps
            state.moments = [
                Variable(moments(path, number), x.device) for number in range(self._moment_count)
            ]

    def _numbers(self, step: int) -> list[float]:
        """What changes from step to step. The first is the learning rate."""
        return [self._learning_rate]

    def _step(
        self, x: Array, g: Array, moments: Sequence[Array], numbers: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        """The new parameter and its new moments."""
        raise NotImplementedError

    def _prepared(
        self, path: trees.Path, x: Array, g: Array, numbers: Sequence[Array]
    ) -> tuple[Array, Array, Sequence[Array]]:
        """The parameter, gradient and numbers that the step starts from."""
        return x, g + x * self._weight_decay if self._weight_decay else g, numbers

    def _tick(self, clock: _Clock) -> Sequence[Array]:
        def supply() -> Array:
            clock.steps += 1
            return uploaded(np.array(self._numbers(clock.steps), clock.dtype), clock.device)

        return xp.unstack(supplied(object(), supply, (len(self._numbers(1)),), clock.dtype, clock.device))

    def _state_of(self, path: trees.Path, x: Array, clocks: dict[np.dtype, _Clock]) -> _State:
        shape, dtype = tuple(map(int, x.shape)), computed_as(x.dtype)
        if path not in self._states:
            moments = [Variable(np.zeros(shape, dtype), x.device) for _ in range(self._moment_count)]
            self._states[path] = _State(shape, clocks.setdefault(dtype, _Clock(x.device, dtype)), moments)
        state = self._states[path]
        if (state.shape, state.clock.dtype, state.clock.device) != (shape, dtype, x.device):
            raise InputError(
                f"parameters{trees.spelt(path)} had another shape, dtype or device at this optimiser's first "
                "step; other parameters need an optimiser of their own"
            )
        return state

    def _update(self, parameters: Any, gradients: Any) -> None:
        recording, new_clocks, ticks = current_recording(), dict[np.dtype, _Clock](), {}
        for path, x, g in _pairs(parameters, gradients):
            state = self._state_of(path, x, new_clocks)
            if state.clock not in ticks:
                ticks[state.clock] = self._tick(state.clock)
            moments = [moment.array for moment in state.moments]
            wide, g = (xp.astype(each, state.clock.dtype, copy=False) for each in (x, g))
            start, gradient, numbers = self._prepared(path, wide, g, ticks[state.clock])
            stepped, new_moments = self._step(start, gradient, moments, numbers)
            for old, new in zip([x, *moments], [stepped, *new_moments], strict=True):
                # Where a scaled gradient has overflowed, the step is left out.
                may_overflow = recording is not None and rounds_to_half(recording.precision)
                replace(old, xp.where(xp.abs(g) < math.inf, new, old) if may_overflow else new)


def _pairs(parameters: Any, gradients: Any) -> list[tuple[trees.Path, Array, Array]]:
    """Each parameter once, with the sum of its gradients if it stands in several places."""
    arrays, pairs = trees.leaves(parameters), dict[int, tuple[trees.Path, Array, Array]]()
    for path, g in trees.leaves(gradients).items():
        place, x = trees.spelt(path), arrays.get(path)
        if x is None:
            raise InputError(f"there is gradients{place}, but no parameters{place}")
        if not all(isinstance(each, Array) and each.dtype.kind not in "biuc" for each in (x, g)):
            raise DtypeError(f"parameters{place} and gradients{place} must be arrays of real floats")
        if x.shape != g.shape:
            raise InputError(f"parameters{place} has shape {x.shape}, but its gradient has {g.shape}")
        pairs[id(x)] = (*pairs[id(x)][:2], pairs[id(x)][2] + g) if id(x) in pairs else (path, x, g)
    return list(pairs.values())


def _average(old: Array, new: Array, kept: float) -> Array:
    return old * kept + new * (1 - kept)


class SGD(Optimizer):
    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        momentum: float = 0,
        nesterov: bool = False,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        self._momentum, self._nesterov = _checked("momentum", momentum), nesterov
        self._moment_count = int(momentum > 0)

    def _step(
        self, x: Array, g: Array, moments: Sequence[Array], numbers: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        if not moments:
            return x - numbers[0] * g, []
        velocity = moments[0] * self._momentum + g
        return x - numbers[0] * (g + velocity * self._momentum if self._nesterov else velocity), [velocity]


class AdaGrad(Optimizer):
    _moment_count = 1

    def __init__(
        self, learning_rate: float = 1e-2, *, epsilon: float = 1e-10, weight_decay: float = 0
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        self._epsilon = _checked("epsilon", epsilon)

    def _squares(self, old: Array, g: Array) -> Array:
        return old + g * g

    def _step(
        self, x: Array, g: Array, moments: Sequence[Array], numbers: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        squares = self._squares(moments[0], g)
        return x - numbers[0] * g / (xp.sqrt(squares) + self._epsilon), [squares]


class RMSProp(AdaGrad):
    def __init__(
        self,
        learning_rate: float = 1e-2,
        *,
        alpha: float = 0.99,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(learning_rate, epsilon=epsilon, weight_decay=weight_decay)
        self._alpha = _checked("alpha", alpha, 1)

    def _squares(self, old: Array, g: Array) -> Array:
        return _average(old, g * g, self._alpha)


class AdaDelta(Optimizer):
    _moment_count = 2

    def __init__(
        self, learning_rate: float = 1.0, *, rho: float = 0.9, epsilon: float = 1e-6, weight_decay: float = 0
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        self._rho, self._epsilon = _checked("rho", rho, 1), _checked("epsilon", epsilon)

    def _step(
        self, x: Array, g: Array, moments: Sequence[Array], numbers: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        squares = _average(moments[0], g * g, self._rho)
        change = g * xp.sqrt((moments[1] + self._epsilon) / (squares + self._epsilon))
        return x - numbers[0] * change, [squares, _average(moments[1], change * change, self._rho)]


class Adam(Optimizer):
    _moment_count = 2

    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        if len(betas) != 2:
            raise InputError(f"betas must be two numbers, got {betas!r}")
        self._betas = [_checked("each of betas", beta, 1) for beta in betas]
        self._epsilon = _checked("epsilon", epsilon)

    def _numbers(self, step: int) -> list[float]:
        """The rate and epsilon with the corrections for the moments' bias in them, and what decay leaves."""
        first, second = 1 - self._betas[0] ** step, math.sqrt(1 - self._betas[1] ** step)
        rate = self._learning_rate
        return [rate * second / first, self._epsilon * second, 1 - rate * self._weight_decay]

    def _step(
        self, x: Array, g: Array, moments: Sequence[Array], numbers: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        mean, squares = _average(moments[0], g, self._betas[0]), _average(moments[1], g * g, self._betas[1])
        return x - numbers[0] * mean / (xp.sqrt(squares) + numbers[1]), [mean, squares]


class AdamW(Adam):
    """Its decay shrinks the parameters, and is no part of the gradient."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(learning_rate, betas=betas, epsilon=epsilon, weight_decay=weight_decay)

    def _prepared(
        self, path: trees.Path, x: Array, g: Array, numbers: Sequence[Array]
    ) -> tuple[Array, Array, Sequence[Array]]:
        return x * numbers[2], g, numbers


def clip_by_global_norm(gradients: Any, limit: float) -> Any:
    """The gradients, scaled together so that the norm of them all is at most `limit`."""
    if not limit > 0:
        raise InputError(f"the limit of the norm must be above 0, got {limit}")
    wide = [xp.astype(g, computed_as(g.dtype), copy=False) for g in trees.leaves(gradients).values()]
    if not wide:
        return gradients
    factor = limit / xp.maximum(xp.sqrt(xp.sum(xp.stack([xp.sum(g * g) for g in wide]))), limit)
    return trees.mapped(lambda _, g: xp.astype(g * factor, g.dtype, copy=False), gradients)
