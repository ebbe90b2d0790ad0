"""The parts of Caffe's two file formats that inference needs, as protobuf messages.

A message is a dict of fields. A field is given by its default value, or is a dict for a nested message, or a
list of either for a repeated field. The two formats have separate schemas: Caffe's forks agree on the names
in a .prototxt and on the numbers of the weights, but give the same number to different layers' options.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Phase = IntEnum("Phase", "TRAIN TEST", start=0)
Pool = IntEnum("Pool", "MAX AVE STOCHASTIC", start=0)
Rounding = IntEnum("Rounding", "CEIL FLOOR", start=0)
Combination = IntEnum("Combination", "PROD SUM MAX", start=0)
Reduction = IntEnum("Reduction", "SUM ASUM SUMSQ MEAN")
Region = IntEnum("Region", "ACROSS_CHANNELS WITHIN_CHANNEL", start=0)
BoxCode = IntEnum("BoxCode", "CORNER CENTER_SIZE CORNER_SIZE")
RawType = IntEnum("RawType", "DOUBLE FLOAT FLOAT16 INT UINT", start=0)
LegacyType = IntEnum(
    "LegacyType",
    "NONE ACCURACY BNLL CONCAT CONVOLUTION DATA DROPOUT EUCLIDEAN_LOSS FLATTEN HDF5_DATA HDF5_OUTPUT IM2COL "
    "IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MULTINOMIAL_LOGISTIC_LOSS POOLING RELU SIGMOID SOFTMAX "
    "SOFTMAX_LOSS SPLIT TANH WINDOW_DATA ELTWISE POWER SIGMOID_CROSS_ENTROPY_LOSS HINGE_LOSS MEMORY_DATA "
    "ARGMAX THRESHOLD DUMMY_DATA SLICE MVN ABSVAL SILENCE CONTRASTIVE_LOSS EXP DECONVOLUTION",
    start=0,
)


class Numbered(NamedTuple):
    """A field of the binary format. In text, only a field's name counts."""

    number: int
    field: Any


class Double(float):
    """The default of a 64-bit field."""


SHAPE = {"dim": Numbered(1, [0])}
BLOB = {
    "num": Numbered(1, 0),
    "channels": Numbered(2, 0),
    "height": Numbered(3, 0),
    "width": Numbered(4, 0),
    "data": Numbered(5, [0.0]),
    "shape": Numbered(7, SHAPE),
    "double_data": Numbered(8, [Double()]),
    "raw_data_type": Numbered(10, RawType.DOUBLE),
    "raw_data": Numbered(12, b""),
}
CAFFEMODEL = {
    "layers": Numbered(2, [{"name": Numbered(4, b""), "blobs": Numbered(6, [BLOB])}]),
    "layer": Numbered(100, [{"name": Numbered(1, b""), "blobs": Numbered(7, [BLOB])}]),
}

_SIDES = {"kernel_h": 0, "kernel_w": 0, "stride_h": 0, "stride_w": 0, "pad_h": 0, "pad_w": 0}
_RULE = {"phase": Phase.TEST, "min_level": 0, "max_level": 0, "stage": [""], "not_stage": [""]}
_EXPONENT = {"base": -1.0, "scale": 1.0, "shift": 0.0}
_SOURCE = {"batch_size": 1, "scale": 1.0, "mean_file": "", "crop_size": 0}

OPTIONS: dict[str, dict[str, Any]] = {
    "argmax_param": {"out_max_val": False, "top_k": 1, "axis": 0},
    "batch_norm_param": {"use_global_stats": True, "eps": 1e-5, "scale_bias": False},
    "bias_param": {"axis": 1, "num_axes": 1},
    "clip_param": {"min": float("-inf"), "max": float("inf")},
    "concat_param": {"axis": 1, "concat_dim": 1},
    "convolution_param": {
        "num_output": 0,
        "bias_term": True,
        "kernel_size": [0],
        "stride": [0],
        "pad": [0],
        "dilation": [0],
        "group": 1,
        "axis": 1,
        "weight_filler": {"type": "constant"},
        **_SIDES,
    },
    "crop_param": {"axis": 2, "offset": [0]},
    "data_param": _SOURCE,
    "detection_output_param": {
        "num_classes": 0,
        "share_location": True,
        "background_label_id": 0,
        "nms_param": {"nms_threshold": 0.3, "top_k": -1, "eta": 1.0},
        "code_type": BoxCode.CORNER,
        "variance_encoded_in_target": False,
        "keep_top_k": -1,
        "confidence_threshold": -3e38,
        "normalized_bbox": True,
        "clip": False,
    },
    "dropout_param": {"dropout_ratio": 0.5, "scale_train": True},
    "dummy_data_param": {"shape": [SHAPE], "num": [0], "channels": [0], "height": [0], "width": [0]}
    | {"data_filler": [{"type": "constant", "value": 0.0}]},
    "eltwise_param": {"operation": Combination.SUM, "coeff": [0.0]},
    "elu_param": {"alpha": 1.0},
    "embed_param": {"num_output": 0, "input_dim": 0, "bias_term": True},
    "exp_param": _EXPONENT,
    "flatten_param": {"axis": 1, "end_axis": -1},
    "image_data_param": _SOURCE,
    "inner_product_param": {"num_output": 0, "bias_term": True, "axis": 1, "transpose": False},
    "input_param": {"shape": [SHAPE]},
    "interp_param": {
        "height": 0,
        "width": 0,
        "zoom_factor": 1,
        "shrink_factor": 1,
        "pad_beg": 0,
        "pad_end": 0,
    },
    "log_param": _EXPONENT,
    "lrn_param": {
        "local_size": 5,
        "alpha": 1.0,
        "beta": 0.75,
        "k": 1.0,
        "norm_region": Region.ACROSS_CHANNELS,
    },
    "memory_data_param": {"batch_size": 1, "channels": 0, "height": 0, "width": 0},
    "mvn_param": {"normalize_variance": True, "across_channels": False, "eps": 1e-9},
    "norm_param": {"across_spatial": True, "channel_shared": True, "eps": 1e-10},
    "parameter_param": {"shape": SHAPE},
    "permute_param": {"order": [0]},
    "pooling_param": {
        "pool": Pool.MAX,
        "kernel_size": 0,
        "stride": 1,
        "pad": 0,
        "global_pooling": False,
        "round_mode": Rounding.CEIL,
        "ceil_mode": True,
        **_SIDES,
    },
    "power_param": {"power": 1.0, "scale": 1.0, "shift": 0.0},
    "prelu_param": {"channel_shared": False},
    "prior_box_param": {
        "min_size": [0.0],
        "max_size": [0.0],
        "aspect_ratio": [0.0],
        "flip": True,
        "clip": False,
        "variance": [0.0],
        "img_size": 0,
        "img_h": 0,
        "img_w": 0,
        "step": 0.0,
        "step_h": 0.0,
        "step_w": 0.0,
        "offset": 0.5,
    },
    "recurrent_param": {"num_output": 0, "expose_hidden": False},
    "reduction_param": {"operation": Reduction.SUM, "axis": 0, "coeff": 1.0},
    "relu_param": {"negative_slope": 0.0},
    "reshape_param": {"shape": SHAPE, "axis": 0, "num_axes": -1},
    "roi_pooling_param": {"pooled_h": 0, "pooled_w": 0, "spatial_scale": 1.0},
    "scale_param": {"axis": 1, "num_axes": 1, "bias_term": False},
    "shuffle_channel_param": {"group": 1},
    "slice_param": {"axis": 1, "slice_dim": 1, "slice_point": [0]},
    "softmax_param": {"axis": 1},
    "spp_param": {"pyramid_height": 0, "pool": Pool.MAX},
    "swish_param": {"beta": 1.0},
    "threshold_param": {"threshold": 0.0},
    "tile_param": {"axis": 1, "tiles": 0},
    "transform_param": {"scale": 1.0, "mean_file": "", "mean_value": [0.0], "crop_size": 0},
    "upsample_param": {"scale": 2},
    "window_data_param": _SOURCE,
}
_LAYER = {"name": "", "bottom": [""], "top": [""], "include": [_RULE], "exclude": [_RULE], "blobs": [BLOB]}
PROTOTXT: dict[str, Any] = {
    "name": "",
    "input": [""],
    "input_dim": [0],
    "input_shape": [SHAPE],
    "state": {"phase": Phase.TEST, "level": 0, "stage": [""]},
    "layer": [{"type": "", "phase": Phase.TEST, "param": [{"name": ""}], **_LAYER, **OPTIONS}],
    "layers": [{"type": LegacyType.NONE, "param": [""], **_LAYER, **OPTIONS}],
}

# Fields that steer training, logging or the choice of implementation, and cannot change a result.
INERT_FIELDS = frozenset(
    """
    bias_filler blob_share_mode blobs_lr debug_info engine filler force_backward force_nd_im2col loss_param
    loss_weight mem_param moving_average_fraction param propagate_down save_file save_output_param
    scale_filler sigmoid_param stable_prod_grad tanh_param visualize visualize_threshold weight_decay
    weight_filler
    """.split()  # noqa: SIM905
)

_Field = descriptor_pb2.FieldDescriptorProto
_SCALAR_TYPES = {
    bool: _Field.TYPE_BOOL,
    int: _Field.TYPE_INT64,
    float: _Field.TYPE_FLOAT,
    Double: _Field.TYPE_DOUBLE,
    str: _Field.TYPE_STRING,
    bytes: _Field.TYPE_BYTES,
}


def message_of(fields: dict[str, Any]) -> Callable[[], Any]:
    """A function that gives a new message with these fields."""

    @cache
    def message_class() -> type:
        file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto2")
        _describe(file.message_type.add(name="message"), fields)
        # A pool of our own cannot clash with a Caffe that is loaded in the same process.
        return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["message"]

    return lambda: message_class()()


new_prototxt, new_caffemodel = message_of(PROTOTXT), message_of(CAFFEMODEL)


def _describe(message: descriptor_pb2.DescriptorProto, fields: dict[str, Any]) -> None:
    for position, (name, given) in enumerate(fields.items(), start=1):
        number, given = given if isinstance(given, Numbered) else (position, given)
        repeated = isinstance(given, list)
        default = given[0] if repeated else given
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        if isinstance(default, dict):
            field.type, field.type_name = _Field.TYPE_MESSAGE, name.title()
            _describe(message.nested_type.add(name=field.type_name), default)
        elif isinstance(default, IntEnum):
            field.type, field.type_name = _Field.TYPE_ENUM, type(default).__name__
            field.default_value = default.name
            enum = message.enum_type.add(name=field.type_name)
            for member in type(default):
                enum.value.add(name=member.name, number=member.value)
        else:
            field.type = _SCALAR_TYPES[type(default)]
            if default:
                field.default_value = default if isinstance(default, str) else str(default).lower()
