"""One batch of a folder job, from its files' bytes to their results. It runs here, or on a worker."""

import io
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anycl.batching.independence import why_samples_may_mix
from anycl.cli.inputs import ARRAY_SUFFIXES, describe_inputs, named_arrays, picture_reader, read_arrays
from anycl.cli.pictures import PictureOptions
from anycl.cli.reports import device_text
from anycl.cli.saving import standard_array
from anycl.errors import DeviceError, Error, InputError
from anycl.model import Model
from anycl.runtime import BuildError

Arrays = dict[str, np.ndarray]
Group = list[tuple["Entry", Arrays]]

# For each model and kind of sample, why its files must run one at a time; None where they need not.
_verdicts: WeakKeyDictionary[Model, dict[Any, str | None]] = WeakKeyDictionary()
_verdicts_lock = threading.Lock()


@dataclass
class Entry:
    """A file on its way through a job. It gains `outputs` or an `error`."""

    name: str  # its path within the folder
    stamp: str = ""  # changes when the file does
    content: bytes = b""
    outputs: Arrays | None = None
    error: str = ""
    warning: str = ""  # about the whole job, which prints each one once
    device: str = ""


def is_array_file(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in ARRAY_SUFFIXES


@dataclass(frozen=True)
class Recipe:
    """What is done to each file."""

    pictures: PictureOptions
    outputs: list[str]
    batch_size: int

    def __call__(self, model: Model, entries: list[Entry]) -> list[Entry]:
        groups: dict[Any, Group] = defaultdict(list)
        for entry in entries:
            try:
                if not entry.error:
                    inputs = self._read(model, entry)
                    groups[_kind(inputs) if _is_one_sample(inputs) else entry.name].append((entry, inputs))
            except (InputError, MemoryError) as error:
                entry.error = str(error) or "it does not fit in memory"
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

    def _run(self, model: Model, group: Group) -> None:
        results = self._run_together(model, group) if len(group) > 1 else None
        for index, (entry, inputs) in enumerate(group):
            try:
                entry.outputs = results[index] if results else self._run_alone(model, inputs)
            except BuildError as error:
                raise BuildError(f"{entry.name}: {error}", error.log) from error
            except (Error, MemoryError) as error:
                # A file may be too large for the device. If the device itself has failed, this ends the job.
                model.device.synchronize()
                entry.error = str(error) or "it does not fit in memory"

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

    def _run_together(self, model: Model, group: Group) -> list[Arrays] | None:
        """None if the samples must run one by one: to find a bad one, or since the model may mix them."""
        entry, samples = group[0][0], [inputs for _, inputs in group]
        key, results = (_kind(samples[0]), tuple(self.outputs), self.batch_size), None
        try:
            # Other threads wait for the verdict, so that none keeps a batch that it then forbids.
            with _verdicts_lock:
                verdicts = _verdicts.setdefault(model, {})
                if key not in verdicts:
                    verdicts[key], results = self._judge(model, samples)
            if verdicts[key] is None:
                return results or self._rows(model, samples)
            entry.warning = f"Files run one at a time, as the model may not split by sample: {verdicts[key]}."
        except (DeviceError, MemoryError) as error:
            entry.warning = (
                f"A batch failed, so its files run one at a time; try a smaller --batch-size: {error}"
            )
        except Error:
            pass  # running each file alone shows whose fault it is
        return None

    def _judge(self, model: Model, samples: list[Arrays]) -> tuple[str | None, list[Arrays] | None]:
        """Why such samples cannot share a batch, or else None and their results."""
        fixed = _fixed_batch(model)
        batch = fixed or self.batch_size
        # First, so that files which the model refuses are not taken for a fault of the model.
        alone = self._run_alone(model, samples[-1])
        if reason := why_samples_may_mix(model, samples[0], self.outputs, batch=batch, fixed=bool(fixed)):
            return reason, None
        results = self._rows(model, samples)
        # The proof leaves out a batch of one, which a model may treat apart, as by squeezing its axis.
        if not fixed and not agree(results[-1], alone, model):
            return "it treats a batch of one differently", None
        return None, results

    def _rows(self, model: Model, samples: list[Arrays]) -> list[Arrays]:
        outputs, _ = self._run_batch(model, samples)
        return [_row(outputs, index) for index in range(len(samples))]


def _kind(inputs: Arrays) -> Any:
    return tuple((name, array.shape, array.dtype) for name, array in sorted(inputs.items()))


def _is_one_sample(inputs: Arrays) -> bool:
    return all(array.shape[:1] == (1,) for array in inputs.values())


def _fixed_batch(model: Model) -> int | None:
    sizes = [spec.shape[0] for spec in model.inputs if spec.shape]
    return min((size for size in sizes if isinstance(size, int) and size), default=None)


def _row(outputs: Arrays, index: int) -> Arrays:
    return {name: output[index : index + 1] for name, output in outputs.items()}


def agree(batched: Arrays, alone: Arrays, model: Model) -> bool:
    """Another batch size or device means other kernels, whose sums round differently."""
    rounded = model._setting.precision != "native"
    for name, wanted in alone.items():
        if name not in batched or batched[name].shape != wanted.shape:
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
