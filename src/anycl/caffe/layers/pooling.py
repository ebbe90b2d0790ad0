"""Layers that summarise windows or axes, and those that change the resolution."""

from typing import Any

import numpy as np

from anycl.caffe.layer import Layer, converts, require_image
from anycl.caffe.schema import Pool, Reduction, Rounding
from anycl.errors import ModelError
from anycl.onnx.builder import Value

_LOWEST = float(np.finfo(np.float32).min)


@converts("Pooling", "pooling_param")
def pooling(layer: Layer, x: Value) -> list[Value]:
    require_image(x)
    if layer.options.pool != Pool.STOCHASTIC:
        return _pool(layer, x, layer.options.pool)
    # At test time, each value is weighted by itself.
    (squares,), (values,) = _pool(layer, x * x, Pool.AVE), _pool(layer, x, Pool.AVE)
    return [squares / (values + float(np.finfo(np.float32).tiny))]


def _pool(layer: Layer, x: Value, method: Pool) -> list[Value]:
    options = layer.options
    if options.global_pooling:
        return [x.apply("GlobalMaxPool" if method == Pool.MAX else "GlobalAveragePool")]
    sides = layer.sides("kernel_size", "kernel", 2, default=None)
    strides = layer.sides("stride", "stride", 2, default=1)
    pads = layer.sides("pad", "pad", 2, default=0, least=0)
    if any(pad >= side for pad, side in zip(pads, sides, strict=True)):
        raise ModelError(f"pad {pads} must be less than the kernel's size {sides}")
    round_up = options.round_mode == Rounding.CEIL and options.ceil_mode and max(strides) > 1
    window: dict[str, Any] = {"kernel_shape": sides, "strides": strides, "pads": pads * 2}
    window["ceil_mode"] = int(round_up)
    shape = (*x.shape[:2], None, None)
    if method == Pool.AVE:
        # Caffe counts the padding, but not what a rounded-up window has beyond it. So does ONNX.
        return [x.apply("AveragePool", count_include_pad=int(any(pads)), shapes=[shape], **window)]
    if layer.top_count == 2:
        maxima, places = layer.graph.nodes("MaxPool", [x], 2, **window)
        return [maxima, places.apply("Mod", x.extents(2) * x.extents(3)).to_float()]
    if round_up and not any(pads) and any(stride > side for stride, side in zip(strides, sides, strict=True)):
        # Without padding, Caffe keeps a last window that lies wholly outside the input, and ONNX drops it.
        x = x.apply("Pad", [0] * 6 + [stride - 1 for stride in strides], _LOWEST)
        window["ceil_mode"] = 0
    return [x.apply("MaxPool", shapes=[shape], **window)]


@converts("SPP", "spp_param")
def spatial_pyramid(layer: Layer, x: Value) -> Value:
    require_image(x)
    if layer.options.pool == Pool.STOCHASTIC:
        raise ModelError("pool: STOCHASTIC is not supported")
    maximum = layer.options.pool == Pool.MAX
    if layer.positive("pyramid_height") == 1:
        return x.apply("GlobalMaxPool" if maximum else "GlobalAveragePool")
    levels = []
    for bins in (2**level for level in range(layer.options.pyramid_height)):
        # The windows' size follows the input's, which ONNX's pooling cannot do. They tile the padded input.
        extents = x.extents(2, 4)
        sides = (extents + (bins - 1)) / bins
        excess = sides * bins - extents
        pads = layer.graph.concatenate([[0, 0], (excess + 1) / 2, [0, 0], excess / 2], 0)
        padded = x.apply("Pad", pads, _LOWEST if maximum else 0.0, shapes=[(*x.shape[:2], None, None)])
        windows = padded.reshape(0, 0, bins, sides.part(0, 0, 1), bins, sides.part(0, 1, 2))
        levels.append(windows.apply("ReduceMax" if maximum else "ReduceMean", [3, 5]).reshape(0, -1))
    return layer.graph.concatenate(levels, 1)


@converts("ROIPooling", "roi_pooling_param")
def region_pooling(layer: Layer, x: Value, regions: Value) -> Value:
    require_image(x)
    bins, scale = [layer.positive("pooled_h"), layer.positive("pooled_w")], layer.options.spatial_scale
    return x.apply("MaxRoiPool", regions.reshape(-1, 5), pooled_shape=bins, spatial_scale=scale)


@converts("Reduction", "reduction_param")
def reduction(layer: Layer, x: Value) -> Value:
    operator = {
        Reduction.SUM: "ReduceSum",
        Reduction.ASUM: "ReduceL1",
        Reduction.SUMSQ: "ReduceSumSquare",
        Reduction.MEAN: "ReduceMean",
    }[layer.options.operation]
    return x.apply(operator, list(range(layer.axis(x), x.rank)), keepdims=0) * layer.options.coeff


@converts("ArgMax", "argmax_param")
def largest(layer: Layer, x: Value) -> Value:
    options, count = layer.options, layer.positive("top_k")
    if options.HasField("axis"):
        values, places = _top(x, layer.axis(x), count)
        return values if options.out_max_val else places
    values, places = _top(x.reshape(0, 1, -1), 2, count)
    result = layer.graph.concatenate([places, values], 1) if options.out_max_val else places
    return result.reshape(0, 0, 0, *[1] * (x.rank - 3))


def _top(x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """Of equal values Caffe takes the last, and ONNX the first."""
    backwards = x.apply("Slice", [-1], [np.iinfo(np.int64).min], [axis], [-1])
    values, places = x.graph.nodes("TopK", [backwards, [count]], 2, axis=axis)
    return values, (x.extents(axis) - 1 - places).to_float()


@converts("Interp", "interp_param")
def interpolate(layer: Layer, x: Value, like: Value | None = None) -> Value:
    options = layer.options
    require_image(x)
    layer.require(pad_beg=0, pad_end=0)
    if like:
        require_image(like)
        extents = like.extents(2, 4)
    elif options.HasField("zoom_factor") or options.HasField("shrink_factor"):
        extents = (x.extents(2, 4) - 1) / layer.positive("shrink_factor") * layer.positive("zoom_factor") + 1
    else:
        extents = layer.graph.value([layer.positive("height"), layer.positive("width")])
    sizes = layer.graph.concatenate([x.extents(0, 2), extents], 0)
    method = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return x.apply("Resize", None, None, sizes, shapes=[(*x.shape[:2], None, None)], **method)


@converts("Upsample", "upsample_param")
def upsample(layer: Layer, x: Value) -> Value:
    require_image(x)
    factors = [1.0, 1.0] + [float(layer.positive("scale"))] * 2
    method = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return x.apply("Resize", None, factors, shapes=[(*x.shape[:2], None, None)], **method)
