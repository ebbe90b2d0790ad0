"""A solver file: its nets, its learning rate at each iteration, and its rule for updates."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anycl.array as xp
from anycl import optimizers
from anycl.array.core import Array
from anycl.array.trees import Path as Place
from anycl.caffe.files import read_net, read_text
from anycl.caffe.net import unknown_fields
from anycl.caffe.training.net import Blob
from anycl.caffe.training.schema import INERT_FIELDS, NET, SOLVER, SolverType, new_net, new_solver
from anycl.errors import ModelError

# What each policy multiplies base_lr by, and the fields that it needs.
_POLICIES: dict[str, tuple[Callable[[Any, int], float], tuple[str, ...]]] = {
    "fixed": (lambda s, at: 1, ()),
    "step": (lambda s, at: s.gamma ** (at // s.stepsize), ("gamma", "stepsize")),
    "exp": (lambda s, at: s.gamma**at, ("gamma",)),
    "inv": (lambda s, at: (1 + s.gamma * at) ** -s.power, ("gamma", "power")),
    "multistep": (lambda s, at: s.gamma ** bisect_right(sorted(s.stepvalue), at), ("gamma",)),
    "poly": (lambda s, at: max(1 - at / s.max_iter, 0) ** s.power, ("power",)),
    "sigmoid": (lambda s, at: (1 + math.tanh(s.gamma * (at - s.stepsize) / 2)) / 2, ("gamma",)),
}


class _CaffeRule(optimizers.Optimizer):
    """Gives each blob its own share of the learning rate and of the decay."""

    blobs: Mapping[str, Blob]
    decay: float
    is_l1: bool

    def _prepared(
        self, path: Place, x: Array, g: Array, numbers: Sequence[Array]
    ) -> tuple[Array, Array, Sequence[Array]]:
        blob = self.blobs[str(path[0])]
        if decay := self.decay * blob.decay_mult:
            g = g + (xp.sign(x) if self.is_l1 else x) * decay
        return x, g, [numbers[0] * blob.lr_mult, *numbers[1:]]


class _SGD(_CaffeRule, optimizers.SGD):
    """Caffe's velocity has the learning rate in it, so a new rate takes effect gradually."""

    def _step(
        self, x: Array, g: Array, moments: Sequence[Array], numbers: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        return super()._step(x, g * numbers[0], moments, [xp.ones_like(numbers[0])])


class _Adam(_CaffeRule, optimizers.Adam):
    def _numbers(self, step: int) -> list[float]:
        """Caffe does not correct epsilon for the bias."""
        return [super()._numbers(step)[0], self._epsilon]


class _AdaGrad(_CaffeRule, optimizers.AdaGrad): ...


class _RMSProp(_CaffeRule, optimizers.RMSProp): ...


class _AdaDelta(_CaffeRule, optimizers.AdaDelta): ...


_RULES: dict[str, Callable[[Any], _CaffeRule]] = {
    "SGD": lambda s: _SGD(momentum=s.momentum),
    "Nesterov": lambda s: _SGD(momentum=s.momentum, nesterov=True),
    "AdaGrad": lambda s: _AdaGrad(epsilon=s.delta),
    "RMSProp": lambda s: _RMSProp(alpha=s.rms_decay, epsilon=s.delta),
    "AdaDelta": lambda s: _AdaDelta(rho=s.momentum, epsilon=s.delta),
    "Adam": lambda s: _Adam(betas=(s.momentum, s.momentum2), epsilon=s.delta),
}


class Solver:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings, fields, layers = read_text(path, new_solver())
        settings = self.settings
        if layers:
            raise ModelError(f"{path} describes a net: give the solver file that names it")
        self._refuse_unknown(path, unknown_fields(fields, SOLVER, INERT_FIELDS))
        name = SolverType(settings.solver_type).name if settings.HasField("solver_type") else settings.type
        self.type = next((known for known in _RULES if known.lower() == name.lower()), name)
        if fault := self._fault():
            raise ModelError(f"{path}: {fault}")

    def _fault(self) -> str | None:
        settings = self.settings
        if self.type not in _RULES:
            return f"there is no solver type {self.type!r}: choose {', '.join(_RULES)}"
        if settings.lr_policy not in _POLICIES:
            return f"there is no lr_policy {settings.lr_policy!r}: choose {', '.join(_POLICIES)}"
        for name in ("base_lr", "max_iter", *_POLICIES[settings.lr_policy][1]):
            if not settings.HasField(name):
                return f"it gives no {name}"
        for name in ("max_iter", "iter_size", "average_loss", *["stepsize"] * (settings.lr_policy == "step")):
            if getattr(settings, name) < 1:
                return f"{name} must be at least 1"
        signed = ["gamma"] * (settings.lr_policy != "sigmoid")
        for name in ("base_lr", "weight_decay", "momentum", "snapshot", "display", "test_interval", *signed):
            if not 0 <= getattr(settings, name) < math.inf:
                return f"{name} must be a number that is not negative"
        if min(settings.test_iter, default=1) < 1:
            return "test_iter must be at least 1"
        if settings.regularization_type not in ("L1", "L2"):
            return "regularization_type must be L1 or L2"
        if settings.momentum and self.type in ("AdaGrad", "RMSProp"):
            return f"{self.type} has no momentum"
        if sum(map(settings.HasField, ("net", "net_param", "train_net", "train_net_param"))) != 1:
            return "it must give one of net, net_param, train_net and train_net_param"
        return None

    @staticmethod
    def _refuse_unknown(path: Path, names: list[str]) -> None:
        if names:
            raise ModelError(f"{path} uses fields that anycl cannot train with: {', '.join(names)}")

    def find(self, name: str, *folders: Path) -> Path:
        """A file that the solver or a net names: from the working folder, as in Caffe, or else beside it."""
        path = Path(name).expanduser()
        return next(
            (each for each in (path, *[at / path for at in (*folders, self.path.parent)]) if each.exists()),
            path,
        )

    def _net(self, name: str) -> Any:
        net, outside, layers = read_net(path := self.find(name), new_net)
        fields = outside | {("layer" if net.layer else "layers", *each) for layer in layers for each in layer}
        self._refuse_unknown(path, unknown_fields(fields, NET, INERT_FIELDS))
        return net

    def nets(self, least_tests: int) -> tuple[Any, list[Any]]:
        """The net to train, and those to test."""
        settings = self.settings
        inline = settings.net_param if settings.HasField("net_param") else settings.train_net_param
        training = self._net(name) if (name := settings.net or settings.train_net) else inline
        tests = [*settings.test_net_param, *map(self._net, settings.test_net)]
        count = max(len(settings.test_iter), least_tests)
        if len(tests) > count or (
            len(tests) < count and not (settings.net or settings.HasField("net_param"))
        ):
            raise ModelError(f"{self.path}: it must give test_iter once for each net to test")
        return training, tests + [training] * (count - len(tests))

    def learning_rate(self, iteration: int) -> float:
        try:
            return self.settings.base_lr * _POLICIES[self.settings.lr_policy][0](self.settings, iteration)
        except ArithmeticError:
            raise ModelError(f"{self.path}: the learning rate is infinite at iteration {iteration}") from None

    def optimizer(self, blobs: Mapping[str, Blob]) -> optimizers.Optimizer:
        rule = _RULES[self.type](self.settings)
        rule.blobs, rule.decay = blobs, self.settings.weight_decay
        rule.is_l1 = self.settings.regularization_type == "L1"
        return rule
