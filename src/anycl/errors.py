"""The errors that anycl raises."""


class Error(Exception):
    """The base of every error that anycl raises on purpose."""


class DeviceError(Error):
    """A device is missing, broken or out of memory, or cannot do what was asked of it."""


class ModelError(Error):
    """A model cannot be read, is malformed, or uses something that anycl does not support."""


class InputError(Error, ValueError):
    """An argument has the wrong name, shape or value."""


class DtypeError(InputError, TypeError):
    """An argument has a dtype that the operation does not take."""


class BoundsError(InputError, IndexError):
    """An index or an axis is out of range."""
