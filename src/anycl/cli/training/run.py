"""A solver at work: its weights on the device, its steps and its tests."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np

import anycl
import anycl.array as xp
from anycl import nn, optimizers
from anycl.array.core import Array
from anycl.array.supplies import replace
from anycl.caffe.files import encoded_weights, read_weights
from anycl.caffe.schema import Phase
from anycl.caffe.training.net import Blobs, Net, Outcome
from anycl.caffe.training.solver import Solver
from anycl.cli.shapes import shape_text
from anycl.cli.training.batches import Batches, Loading
from anycl.cli.training.records import History, Snapshot
from anycl.errors import InputError, ModelError
from anycl.runtime import Device

Arrays = dict[str, Array]


def _shapes(batch: Mapping[str, np.ndarray]) -> str:
    return " and ".join(f"{name} {shape_text(array.shape)}" for name, array in batch.items()) or "no data"


class Run:
    def __init__(
        self,
        solver: Solver,
        device: Device,
        loading: Loading,
        data: tuple[Path | None, Path | None],
        pretrained: Sequence[Path],
    ) -> None:
        """`data` are the sources for training and for tests that the user has named."""
        settings, self._solver, self._device, self._seed = solver.settings, solver, device, loading.seed
        saved = {name: arrays[0] for path in pretrained for name, arrays in read_weights(path).items()}
        self._blobs = blobs = Blobs(np.random.default_rng([loading.seed, 0]), saved)
        training, tests = solver.nets(least_tests=int(data[1] is not None))
        self._net = Net(training, Phase.TRAIN, settings.train_state, blobs, device)
        if not self._net.has_loss:
            raise ModelError("the net has no loss layer in the TRAIN phase")
        self._batches = Batches(self._net, data[0], loading)
        self._net.prepare(first := self._batches[0])
        self.batch_shapes = _shapes(first)
        self._learnt = [name for name, blob in blobs.by_name.items() if blob.lr_mult]
        if not self._learnt:
            raise ModelError("the net has no weights to learn")
        self._tests = []
        for number, proto in enumerate(tests):
            state = next(iter(settings.test_state[number:]), type(settings.train_state)())
            net = Net(proto, Phase.TEST, state, blobs, device)
            batches = Batches(net, data[1], loading)
            try:
                net.prepare(first := batches[0])
            except ModelError as error:
                shapes = f"Tests get {_shapes(first)}, and training gets {self.batch_shapes}"
                raise ModelError(f"in the TEST phase, {error}. {shapes}") from None
            count = next(iter(settings.test_iter[number:]), batches.count)
            self._tests.append((anycl.jit(net.__call__), batches, count))
        self.filled_layers = [name for name in blobs.of_layer if name not in saved] if pretrained else []
        if pretrained and len(self.filled_layers) == len(blobs.of_layer):
            raise InputError(
                f"{pretrained[0]} has weights for none of the net's layers, which it finds by name"
            )
        self._weights = self._uploaded({name: blob.initial for name, blob in blobs.by_name.items()})
        self._sums = self._uploaded(
            {
                name: np.zeros_like(blobs.by_name[name].initial)
                for name in self._learnt
                if settings.iter_size > 1
            }
        )
        self._optimizer, self._jitted_step = solver.optimizer(blobs.by_name), anycl.jit(self._step)
        self._ahead: dict[int, dict[str, np.ndarray]] = {}
        self.iteration, self.history = 0, History()

    def _uploaded(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        return {name: xp.asarray(array, device=self._device) for name, array in arrays.items()}

    def _step(self, weights: Arrays, sums: Arrays, batch: Arrays, is_last: bool) -> Outcome:
        settings, learnt = self._solver.settings, {name: weights[name] for name in self._learnt}
        outcome, gradients = anycl.value_and_grad(lambda own: self._net(weights | own, batch), has_aux=True)(
            learnt
        )
        for name, total in sums.items():
            gradients[name] = gradients[name] + total
            replace(total, xp.zeros_like(total) if is_last else gradients[name])
        if is_last:
            if settings.clip_gradients > 0:  # Caffe clips their sum, and not their mean
                gradients = optimizers.clip_by_global_norm(gradients, settings.clip_gradients)
            self._optimizer.update(learnt, {name: g / settings.iter_size for name, g in gradients.items()})
        return outcome

    def step(self) -> dict[str, float]:
        """One iteration. Notes its loss, and gives the net's outputs."""
        count, outcomes = self._solver.settings.iter_size, []
        self._optimizer.learning_rate = rate = self._solver.learning_rate(self.iteration)
        nn.seed([self._seed, 3, self.iteration])
        for number in range(self.iteration * count, (self.iteration + 1) * count):
            batch = self._uploaded(self._ahead.pop(number, {}) or self._batches[number])
            outcomes.append(self._jitted_step(self._weights, self._sums, batch, (number + 1) % count == 0))
            self._ahead[number + 1] = self._batches[number + 1]  # while the device works
        self.history.losses.append(float(np.mean([float(outcome.loss) for outcome in outcomes])))
        self.history.rates.append(rate)
        self.iteration += 1
        return {name: float(value) for name, value in outcomes[-1].outputs.items()}

    def test(self) -> dict[str, float]:
        """The mean of each test net's outputs."""
        means: dict[str, float] = {}
        nn.seed([self._seed, 4, self.iteration])
        for place, (net, batches, count) in enumerate(self._tests):
            for number in range(count):
                for name, value in net(self._weights, self._uploaded(batches[number])).outputs.items():
                    column = f"test{place or ''}_{name}"
                    means[column] = means.get(column, 0) + float(value) / count
        if means:
            self.history.tests[self.iteration] = means
        return means

    def snapshot(self) -> Snapshot:
        weights = {name: np.asarray(x) for name, x in self._weights.items()}
        moments = {
            f"{number}/{name}": np.asarray(moment)
            for name in self._learnt
            for number, moment in enumerate(self._optimizer._moments((name,)))
        }
        return Snapshot(
            self.iteration, self._seed, self._solver.type, deepcopy(self.history), weights, moments
        )

    def caffemodel(self, snapshot: Snapshot) -> bytes:
        layers = self._blobs.of_layer.items()
        return encoded_weights(
            {layer: [snapshot.weights[name] for name in names.values()] for layer, names in layers}
        )

    def resume(self, snapshot: Snapshot, path: Path) -> None:
        found, needed = (
            {name: x.shape for name, x in each.items()} for each in (snapshot.weights, self._weights)
        )
        if differing := sorted(name for name in found | needed if found.get(name) != needed.get(name)):
            raise InputError(f"{path} is of another net: the weights {differing[0]!r} differ")
        if snapshot.solver_type != self._solver.type:
            raise InputError(
                f"{path} is of a run with {snapshot.solver_type}, and this one has {self._solver.type}"
            )

        def moment(place: tuple[object, ...], number: int) -> np.ndarray:
            """Zeros for weights that were frozen until now."""
            return snapshot.moments.get(
                f"{number}/{place[0]}", np.zeros_like(snapshot.weights[str(place[0])])
            )

        self._weights = self._uploaded({name: snapshot.weights[name] for name in needed})
        self._optimizer._resume(
            {name: self._weights[name] for name in self._learnt}, snapshot.iteration, moment
        )
        self.iteration, self.history = snapshot.iteration, snapshot.history
