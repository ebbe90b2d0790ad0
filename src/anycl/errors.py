"""The errors that anycl raises."""


class Error(Exception):
    """The base of every error that anycl raises on purpose."""


class InternalError(Error):
    """One of anycl's checks of its own work failed, so it stopped rather than give a wrong answer."""

    def __str__(self) -> str:
        return f"{super().__str__()}. This is a bug in anycl"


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
