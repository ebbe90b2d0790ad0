"""PyTorch's operators as functions of arrays, and the `torch.compile` backend that runs graphs of them.

This is apart from `anycl.torch`, which registers a device, since that takes the place of CUDA in a process.
"""

from anycl.errors import Error

try:
    import torch
except ModuleNotFoundError as error:
    raise ImportError("this needs PyTorch: pip install 'anycl[torch]'") from error

_OLDEST, _NEWEST = (2, 11), (2, 13)


class VersionError(Error, ImportError):
    """A device in Python rests on parts of PyTorch that change between its releases."""


if not _OLDEST <= tuple(map(int, torch.__version__.split(".")[:2])) <= _NEWEST:
    raise VersionError(
        f"anycl works with PyTorch {_OLDEST[0]}.{_OLDEST[1]} to {_NEWEST[0]}.{_NEWEST[1]}, and this is "
        f"{torch.__version__}; pip install 'anycl[torch]' installs one that fits"
    )
