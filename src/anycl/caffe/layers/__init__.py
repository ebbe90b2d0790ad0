"""One converter for each of Caffe's layers. Importing this package registers them all."""

from anycl.caffe.layers import (  # noqa: F401
    detection,
    elementwise,
    linear,
    movement,
    normalization,
    pooling,
    recurrent,
)
