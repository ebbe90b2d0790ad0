"""A net's inputs, in each of the ways that Caffe has had to declare them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from anycl.caffe.layer import per_channel
from anycl.errors import ModelError
from anycl.onnx.builder import Graph, Shape, Value

# The layers that read a data set, and the block in which old files put their transformation.
DATA_LAYERS = {
    "annotateddata": "data_param",
    "data": "data_param",
    "hdf5data": "data_param",
    "imagedata": "image_data_param",
    "memorydata": "data_param",
    "windowdata": "window_data_param",
}


class Inputs:
    """The inputs so far. Only their channels are fixed; with `sequences`, the second axis is a batch too."""

    def __init__(self, graph: Graph, *, sequences: bool) -> None:
        self.values: dict[str, Value] = {}
        self._graph = graph
        self._sequences = sequences
        self._usual_shapes: dict[str, Sequence[int]] = {}
        self._labels: set[str] = set()

    def of_net(self, net: Any) -> dict[str, Value]:
        shapes = [shape.dim for shape in net.input_shape]
        if net.input_dim:
            if shapes or len(net.input_dim) != 4 * len(net.input):
                raise ModelError("a net needs either four input_dim or one input_shape for each input")
            shapes = [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
        return self.declare(net.input, shapes)

    def declare(self, names: Sequence[str], shapes: list[Sequence[int]]) -> dict[str, Value]:
        """Inputs with a shape each, one for all, or none, which means pictures. A size of 0 is unknown."""
        if len(shapes) not in (0, 1, len(names)):
            raise ModelError(f"there are {len(shapes)} shapes for {len(names)} inputs")
        for index, name in enumerate(names):
            sizes = shapes[index % len(shapes)] if shapes else [0] * 4
            self.values[name] = self._graph.placeholder(self._free_shape(name, sizes))
            self._usual_shapes[name] = sizes
        return {name: self.values[name] for name in names}

    def _free_shape(self, name: str, sizes: Sequence[int]) -> Shape:
        # Sizes of the same name would have to be equal, and two inputs' sizes need not be.
        prefix = f"{name}_" if self.values else ""
        names = ["batch", "channels", *["depth", "height", "width"][max(0, 5 - len(sizes)) :]]
        shape: list[int | str | None] = [prefix + axis for axis in names] + [None] * len(sizes)
        if self._sequences and len(sizes) < 4:
            shape = [f"{prefix}steps", f"{prefix}streams", *sizes[2:]]
        elif len(sizes) > 1 and sizes[1] > 0:
            shape[1] = sizes[1]
        return tuple(shape[: len(sizes)])

    def of_data_layer(self, layer: Any, kind: str) -> dict[str, Value]:
        """The input stands for the data set's pictures, so the layer's mean and scale still apply to it."""
        if not layer.top:
            raise ModelError("it has no top")
        source, transform = getattr(layer, DATA_LAYERS[kind]), layer.transform_param
        if source.mean_file or transform.mean_file:
            raise ModelError("mean_file is not supported: remove it, and subtract the mean from the input")
        memory, side = layer.memory_data_param, transform.crop_size or source.crop_size
        channels = memory.channels or (len(transform.mean_value) if transform.mean_value[1:] else 0)
        name, *labels = layer.top
        tops = self.declare([name], [[1, channels, side or memory.height, side or memory.width]])
        tops |= self.declare(labels, [[1]])
        self._labels.update(labels)
        if transform.mean_value:
            tops[name] -= per_channel(np.array(transform.mean_value), tops[name])
        tops[name] *= transform.scale * source.scale
        return tops

    def complete(self, model: onnx.ModelProto) -> None:
        """Drop the labels that nothing reads, and record the file's own sizes as the commands' defaults."""
        unread = self._labels - {name for node in model.graph.node for name in node.input}
        for info in [info for info in model.graph.input if info.name in unread]:
            model.graph.input.remove(info)
        for name, sizes in self._usual_shapes.items():
            # Nets such as OpenPose write 1 x 1 for a picture whose size is set at run time.
            if name not in unread and list(sizes[2:]) != [1, 1]:
                shape = "x".join(str(size) if size > 0 else "?" for size in sizes)
                model.metadata_props.add(key=f"anycl.usual_shape.{name}", value=shape)
