"""One batch of a folder job, from its files' bytes to their results. It runs here, or on a worker."""

import io
import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anycl.cli.inputs import ARRAY_SUFFIXES, describe_inputs, named_arrays, picture_reader, read_arrays
from anycl.cli.pictures import PictureOptions
from anycl.cli.reports import device_text
from anycl.cli.saving import standard_array
from anycl.errors import DeviceError, InputError
from anycl.model import Model
from anycl.runtime import BuildError

Arrays = dict[str, np.ndarray]

_log = logging.getLogger(__name__)
# Whether a model gives a sample the same result in a batch as alone.
_keeps_samples_apart: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


@dataclass
class Entry:
    """A file on its way through a job. It gains `outputs` or an `error`."""

    name: str  # its path within the folder
    stamp: str = ""  # changes when the file does
    content: bytes = b""
    outputs: Arrays | None = None
    error: str = ""
    device: str = ""


def is_array_file(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in ARRAY_SUFFIXES


@dataclass(frozen=True)
class Recipe:
    """What is done to each file."""

    pictures: PictureOptions
    outputs: list[str]

    def __call__(self, model: Model, entries: list[Entry]) -> list[Entry]:
        groups: dict[Any, list[tuple[Entry, Arrays]]] = defaultdict(list)
        for entry in entries:
            try:
                if not entry.error:
                    inputs = self._read(model, entry)
                    kind = tuple((name, array.shape, array.dtype) for name, array in sorted(inputs.items()))
                    groups[kind if _is_one_sample(inputs) else entry.name].append((entry, inputs))
            except InputError as error:
                entry.error = str(error)
            entry.content, entry.device = b"", device_text(model.device)
        for group in groups.values():
            size = _fixed_batch(model) or len(group)
            for start in range(0, len(group), size):
                self._run(model, group[start : start + size])
        return entries

    def _read(self, model: Model, entry: Entry) -> Arrays:
        file, specs = io.BytesIO(entry.content), {spec.name: spec for spec in model.inputs}
        if not is_array_file(entry.name):
            if len(specs) != 1:
                raise InputError(f"a picture is one input, and the model takes {describe_inputs(model)}")
            return {
                name: picture_reader(model, spec, self.pictures).read(file) for name, spec in specs.items()
            }
        inputs = named_arrays(read_arrays(file), list(specs))
        # A folder holds samples, which people often save without the batch axis.
        ranks = {name: len(spec.shape) for name, spec in specs.items() if spec.shape is not None}
        return {name: x[None] if x.ndim + 1 == ranks.get(name) else x for name, x in inputs.items()}

    def _run(self, model: Model, group: list[tuple[Entry, Arrays]]) -> None:
        results = self._run_together(model, [inputs for _, inputs in group]) if len(group) > 1 else None
        for index, (entry, inputs) in enumerate(group):
            try:
                entry.outputs = results[index] if results else self._run_alone(model, inputs)
            except BuildError:
                raise
            except (InputError, DeviceError) as error:
                # A file may be too large for the device. If the device itself has failed, this ends the job.
                model.device.synchronize()
                entry.error = str(error)

    def _run_batch(self, model: Model, samples: list[Arrays]) -> tuple[Arrays, bool]:
        """The outputs, and whether each has a row for each sample. A fixed batch is filled with the last."""
        samples = samples + samples[-1:] * ((_fixed_batch(model) or 0) - len(samples))
        batch = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
        outputs = self._outputs(model, batch)
        return outputs, all(output.shape[:1] == (len(samples),) for output in outputs.values())

    def _outputs(self, model: Model, inputs: Arrays) -> Arrays:
        return {
            name: standard_array(value) for name, value in model.run(inputs, outputs=self.outputs).items()
        }

    def _run_alone(self, model: Model, inputs: Arrays) -> Arrays:
        if not _is_one_sample(inputs):
            return self._outputs(model, inputs)
        outputs, in_rows = self._run_batch(model, [inputs])
        return _row(outputs, 0) if in_rows else outputs

    def _run_together(self, model: Model, samples: list[Arrays]) -> list[Arrays] | None:
        """None if the samples must run one by one: to find a bad one, or since the model mixes them."""
        if not _keeps_samples_apart.get(model, True):
            return None
        try:
            outputs, in_rows = self._run_batch(model, samples)
            results = [_row(outputs, index) for index in range(len(samples))] if in_rows else None
            # No declaration says that a first axis is a batch, so the first batch is checked.
            if results and not _keeps_samples_apart.get(model):
                alone, rounded = self._run_alone(model, samples[-1]), model._setting.precision != "native"
                results = results if _agree(results[-1], alone, rounded=rounded) else None
        except InputError:
            return None
        except DeviceError as error:
            _log.warning(
                "A batch failed, so its files run one at a time; try a smaller --batch-size: %s", error
            )
            return None
        if results is None and _keeps_samples_apart.get(model, True):
            _log.warning("The model's results do not split by sample, so files run one at a time.")
        _keeps_samples_apart[model] = results is not None and _keeps_samples_apart.get(model, True)
        return results


def _is_one_sample(inputs: Arrays) -> bool:
    return all(array.shape[:1] == (1,) for array in inputs.values())


def _fixed_batch(model: Model) -> int | None:
    sizes = [spec.shape[0] for spec in model.inputs if spec.shape]
    return min((size for size in sizes if isinstance(size, int) and size), default=None)


def _row(outputs: Arrays, index: int) -> Arrays:
    return {name: output[index : index + 1] for name, output in outputs.items()}


def _agree(batched: Arrays, alone: Arrays, *, rounded: bool) -> bool:
    """Another batch size means other kernels, whose sums round differently."""
    for name, wanted in alone.items():
        if batched[name].shape != wanted.shape:
            return False
        if wanted.dtype.kind != "f":
            same = np.array_equal(batched[name], wanted)
        else:
            peak = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            share = 3e-2 if rounded or wanted.itemsize == 2 else 1e-3
            same = np.allclose(batched[name], wanted, rtol=0, atol=share * peak, equal_nan=True)
        if not same:
            return False
    return True
