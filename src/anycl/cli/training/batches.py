"""A net's batches. Each follows from the seed and its own number, so that a run can be taken up anywhere."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from anycl.caffe.files import blob_array, read_bytes
from anycl.caffe.net import kind_of, type_name
from anycl.caffe.schema import Phase
from anycl.caffe.training.net import Net
from anycl.caffe.training.schema import new_blob
from anycl.cli.training import sources
from anycl.errors import InputError, ModelError

_OPTIONS = {
    "data": "data_param",
    "hdf5data": "hdf5_data_param",
    "imagedata": "image_data_param",
    "memorydata": "memory_data_param",
    "input": "input_param",
}
_SIZE_PER_CROP = 256 / 224  # as is usual for ImageNet


@dataclass
class Loading:
    """What the nets of a run share as they read their data."""

    seed: int
    find: sources.Finder
    threads: Executor
    classes: list[str] = field(default_factory=list)  # of the first folder of pictures
    databases: dict[Path, Any] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of the first example of each top


@lru_cache(maxsize=8)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    """Layers with equally many examples get the same order, so that pictures and labels may lie apart."""
    return np.random.default_rng([seed, 1, epoch]).permutation(count)


class _Transform:
    """Caffe's: take off the mean, crop, mirror and scale. Old files have these among the source's options."""

    def __init__(self, layer: Any, options: Any, is_training: bool, find: sources.Finder) -> None:
        def setting(name: str) -> Any:
            is_old = hasattr(options, name) and options.HasField(name)
            return getattr(options if is_old else layer.transform_param, name)

        self._scale, self._side, self._mirrors = map(setting, ("scale", "crop_size", "mirror"))
        self._is_training, self._mean = is_training, np.array(layer.transform_param.mean_value, np.float32)
        if name := setting("mean_file"):
            try:
                blob = new_blob().FromString(read_bytes(find(name)))
            except DecodeError:
                raise ModelError(f"{name} is not a .binaryproto") from None
            mean = blob_array(blob, layer.name)
            self._mean = mean.reshape(mean.shape[-3:])

    @property
    def mean_shape(self) -> tuple[int, ...]:
        return self._mean.shape

    def fitting(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape to resize such pictures to, so that a crop fits and shows much of them."""
        side = self._side
        if not side or all(side <= size <= 2 * side for size in shape[1:]):
            return tuple(shape)
        return shape[0], *[round(side * _SIZE_PER_CROP)] * 2

    def __call__(self, x: np.ndarray, draws: np.ndarray) -> np.ndarray:
        mean, side = self._mean, self._side
        if mean.size:
            if mean.shape not in (x.shape, x.shape[:1], (1,)):
                raise InputError(f"a mean of shape {mean.shape} does not fit data of shape {x.shape}")
            x = x - mean.reshape(mean.shape + (1,) * (x.ndim - mean.ndim))
        if side:
            if x.ndim != 3 or min(x.shape[1:]) < side:
                raise InputError(f"crop_size: {side} does not fit in data of shape {x.shape}")
            spare = np.array(x.shape[1:]) - side
            top, left = (draws[:2] * (spare + 1)).astype(int) if self._is_training else spare // 2
            x = x[:, top : top + side, left : left + side]
        return (x[..., ::-1] if self._mirrors and draws[2] < 0.5 else x) * self._scale


class _Feed:
    """The tops of one data layer, or all of a net's inputs."""

    def __init__(
        self, layer: Any, shapes: Sequence[Sequence[int]], given: Path | None, net: Net, loading: Loading
    ) -> None:
        kind, self._loading, self._tops = kind_of(layer), loading, list(layer.top)
        if kind not in _OPTIONS:
            raise ModelError(f"anycl cannot train layers of the type {type_name(layer)!r}")
        options, is_training = getattr(layer, _OPTIONS[kind]), net.phase == Phase.TRAIN
        if kind == "memorydata":
            shapes = [(options.batch_size, options.channels, options.height, options.width)]
        self._shapes = dict(zip(self._tops, [tuple(shape[1:]) for shape in shapes], strict=False))
        self.size = shapes[0][0] if shapes else getattr(options, "batch_size", 0)
        if self.size < 1 or not self._tops:
            raise ModelError(f"layer {layer.name!r} needs a top, and a batch size of at least 1")
        if given is None and not getattr(options, "source", ""):
            flag = "--data" if is_training else "--test-data"
            raise InputError(
                f"{', '.join(self._tops)} have no source: name a folder or an .npz file with {flag}"
            )
        self._path, self._transform = (
            given or loading.find(options.source),
            _Transform(layer, options, is_training, loading.find),
        )
        self._shuffles = getattr(options, "shuffle", False)
        self.source = self._open(layer, options, is_training)
        if not self.source.count:
            raise InputError(f"{self._path} holds no examples")
        loading.shapes.setdefault(self._tops[0], np.shape(self.source.example(0)[0]))

    def _open(self, layer: Any, options: Any, is_training: bool) -> sources.Source:
        path, loading, forced = self._path, self._loading, layer.transform_param
        if not path.exists():
            raise InputError(f"there is no {path}, which layer {layer.name!r} reads")
        channels = 1 if forced.force_gray or not getattr(options, "is_color", True) else 3
        sides = [getattr(options, name, 0) or None for name in ("new_height", "new_width")]
        declared = self._shapes.get(self._tops[0], ())
        shape = declared if len(declared) == 3 else (channels, *sides)
        if (path / "data.mdb").exists():
            return sources.lmdb_source(
                path, channels if forced.force_gray or forced.force_color else None, loading.databases
            )
        if (path / "CURRENT").exists():
            raise InputError(f"{path} is a LevelDB, which anycl does not read: convert it to LMDB")
        if path.is_dir() or path.suffix.lower() == ".npz":
            self._shuffles = is_training
            if not path.is_dir():
                return sources.npz_source(
                    path, self._tops, of_pictures=kind_of(layer) in ("data", "imagedata")
                )
            loading.classes = loading.classes or sources.classes_in(path)
            if None in shape:
                known = self._transform.mean_shape, loading.shapes.get(self._tops[0], ())
                shape = next((each for each in known if len(each) == 3 and each[0] in (1, 3)), shape)
            if None in shape:
                first = sources.folder_source(path, loading.classes, shape).example(0)[0]
                shape = self._transform.fitting(first.shape)
            return sources.folder_source(path, loading.classes, shape)
        if kind_of(layer) == "hdf5data" or path.suffix.lower() in (".h5", ".hdf5"):
            return sources.hdf5_source(path, self._tops, loading.find)
        return sources.list_source(path, getattr(options, "root_folder", ""), shape, loading.find)

    def _shaped(self, top: str, value: Any) -> np.ndarray:
        x = np.asarray(value, np.float32)
        if (shape := self._shapes.get(top)) is None:
            return x
        if [size for size in shape if size != 1] != [size for size in x.shape if size != 1] and not (
            x.ndim == 1 and x.size == math.prod(shape)
        ):
            raise InputError(f"{self._path} has {top!r} in the shape {x.shape}, and the net takes {shape}")
        return x.reshape(shape)

    def batch(self, number: int) -> dict[str, np.ndarray]:
        seed, source = self._loading.seed, self.source
        places = [
            divmod(place, source.count) for place in range(number * self.size, (number + 1) * self.size)
        ]
        rows = [
            int(_order(seed, epoch, source.count)[row]) if self._shuffles else row for epoch, row in places
        ]
        examples = list((self._loading.threads.map if source.decodes else map)(source.example, rows))
        if len(examples[0]) < len(self._tops):
            raise InputError(
                f"{self._path} gives pictures and labels, and the net takes {', '.join(self._tops)}"
            )
        columns = {
            top: [self._shaped(top, each[place]) for each in examples] for place, top in enumerate(self._tops)
        }
        draws, first = np.random.default_rng([seed, 2, number]).random((self.size, 3)), self._tops[0]
        columns[first] = list(map(self._transform, columns[first], draws))
        for top, column in columns.items():
            if len(shapes := {x.shape for x in column}) > 1:
                raise InputError(
                    f"{self._path} has {top!r} in the shapes {' and '.join(map(str, sorted(shapes)[:2]))}: "
                    "set new_height and new_width, or crop_size"
                )
        return {top: np.stack(column).astype(np.float32, copy=False) for top, column in columns.items()}


class Batches:
    """`given` is read in the place of the data layers' own sources."""

    def __init__(self, net: Net, given: Path | None, loading: Loading) -> None:
        proto, layers = net.proto, [layer for layer in net.data_layers if kind_of(layer) != "input"]
        self._feeds = [_Feed(layer, (), given, net, loading) for layer in layers]
        names, shapes = list(proto.input), [tuple(shape.dim) for shape in proto.input_shape]
        shapes += [tuple(proto.input_dim[start : start + 4]) for start in range(0, len(proto.input_dim), 4)]
        for layer in net.data_layers:
            if kind_of(layer) == "input":
                own = [tuple(shape.dim) for shape in layer.input_param.shape]
                names, shapes = (
                    names + list(layer.top),
                    shapes + (own * len(layer.top) if len(own) == 1 else own),
                )
        if names:
            if len(shapes) != len(names) or not all(shapes):
                raise ModelError(
                    f"each of the inputs {', '.join(names)} needs a shape, whose first size is the batch's"
                )
            inputs = type(proto)().layer.add(name="inputs", type="Input", top=names)
            self._feeds.append(_Feed(inputs, shapes, given, net, loading))

    @property
    def count(self) -> int:
        """Of batches that cover the data once."""
        return max([-(-feed.source.count // feed.size) for feed in self._feeds], default=1)

    def __getitem__(self, number: int) -> dict[str, np.ndarray]:
        return {top: array for feed in self._feeds for top, array in feed.batch(number).items()}
