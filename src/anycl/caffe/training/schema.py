"""What training adds to a net's schema, and the schema of a solver file.

They are apart from those for inference, so that a fork's own way to train cannot keep its nets from loading.
"""

from enum import IntEnum
from typing import Any

from anycl.caffe.schema import BLOB, OPTIONS, PROTOTXT, Double, Numbered, message_of

Fan = IntEnum("Fan", "FAN_IN FAN_OUT AVERAGE", start=0)
Normalization = IntEnum("Normalization", "FULL VALID BATCH_SIZE NONE", start=0)
Norm = IntEnum("Norm", "L1 L2")
SolverType = IntEnum("SolverType", "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM", start=0)

_FILLER = {"type": "constant", "value": 0.0, "min": 0.0, "max": 1.0, "mean": 0.0, "std": 1.0}
_FILLER |= {"sparse": -1, "variance_norm": Fan.FAN_IN}
_FILLERS = {"weight_filler": _FILLER, "bias_filler": _FILLER}
_SOURCE = {"source": "", "mirror": False}
_ADDED: dict[str, dict[str, Any]] = {
    "accuracy_param": {"top_k": 1, "axis": 1, "ignore_label": 0},
    "batch_norm_param": {"moving_average_fraction": 0.999},
    "bias_param": {"filler": _FILLER},
    "contrastive_loss_param": {"margin": 1.0, "legacy_version": False},
    "convolution_param": _FILLERS,
    "data_param": _SOURCE,
    "embed_param": _FILLERS,
    "hdf5_data_param": {"source": "", "batch_size": 1, "shuffle": False},
    "hinge_loss_param": {"norm": Norm.L1},
    "image_data_param": _SOURCE
    | {"root_folder": "", "shuffle": False, "new_height": 0, "new_width": 0, "is_color": True},
    "inner_product_param": _FILLERS,
    "loss_param": {"ignore_label": 0, "normalization": Normalization.VALID, "normalize": True},
    "norm_param": {"scale_filler": _FILLER},
    "prelu_param": {"filler": _FILLER},
    "recurrent_param": _FILLERS,
    "scale_param": {"filler": _FILLER, "bias_filler": _FILLER},
    "transform_param": {"mirror": False, "force_color": False, "force_gray": False},
}
_LAYER = {name: OPTIONS.get(name, {}) | fields for name, fields in _ADDED.items()} | {"loss_weight": [0.0]}
_PARAM = {"name": "", "lr_mult": 1.0, "decay_mult": 1.0}
NET = PROTOTXT | {
    "layer": [PROTOTXT["layer"][0] | _LAYER | {"param": [_PARAM], "propagate_down": [False]}],
    "layers": [PROTOTXT["layers"][0] | _LAYER | {"blobs_lr": [0.0], "weight_decay": [0.0]}],
}
SOLVER: dict[str, Any] = {
    "net": "",
    "train_net": "",
    "test_net": [""],
    "weights": [""],
    "net_param": NET,
    "train_net_param": NET,
    "test_net_param": [NET],
    "train_state": NET["state"],
    "test_state": [NET["state"]],
    "test_iter": [0],
    "test_interval": 0,
    "test_initialization": True,
    "max_iter": 0,
    "iter_size": 1,
    "display": 0,
    "average_loss": 1,
    "random_seed": -1,
    "base_lr": Double(),
    "lr_policy": "fixed",
    "gamma": Double(),
    "power": Double(),
    "stepsize": 0,
    "stepvalue": [0],
    "type": "SGD",
    "solver_type": SolverType.SGD,
    "momentum": Double(),
    "momentum2": Double(0.999),
    "delta": Double(1e-8),
    "rms_decay": Double(0.99),
    "weight_decay": Double(),
    "regularization_type": "L2",
    "clip_gradients": Double(-1),
    "snapshot": 0,
    "snapshot_prefix": "",
    "snapshot_after_train": True,
}
# These choose an implementation, or what Caffe logs, and cannot change what is learnt.
INERT_FIELDS = frozenset(
    """
    backend blob_share_mode debug_info device_id engine force_backward force_encoded_color force_nd_im2col
    layer_wise_reduce prefetch rand_skip share_mode sigmoid_param snapshot_diff snapshot_format solver_mode
    stable_prod_grad tanh_param test_compute_loss
    """.split()  # noqa: SIM905
)
_DATUM = {
    "channels": 0,
    "height": 0,
    "width": 0,
    "data": b"",
    "label": 0,
    "float_data": [0.0],
    "encoded": False,
}

new_net, new_solver, new_blob = message_of(NET), message_of(SOLVER), message_of(BLOB)
new_datum = message_of(
    {name: Numbered(number, field) for number, (name, field) in enumerate(_DATUM.items(), 1)}
)
