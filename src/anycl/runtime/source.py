"""A kernel's source, and the ways that its build can fail."""

from dataclasses import dataclass, replace

from anycl.errors import DeviceError
from anycl.runtime.capabilities import Capabilities


@dataclass(frozen=True)
class KernelSource:
    """One kernel. Its name holds a digest of its text, which can be joined with others into one program."""

    name: str
    text: str
    group_size: int
    standalone: bool = False  # big enough to be a program of its own
    user_function: str = ""  # the function's name in a user's text; its parameters are then looked up
    resident: int = 0  # groups that should share a compute unit's registers, where a driver can be told


@dataclass(frozen=True)
class Parameter:
    """A parameter of a user's kernel."""

    name: str
    type_name: str  # without qualifiers or the star
    space: str  # "global", "constant", "local", or "private" for a value
    read_only: bool


@dataclass(frozen=True)
class KernelDescription:
    """What the driver says of a kernel that it has built."""

    group_limit: int
    local_memory: int
    required_group: tuple[int, ...]  # zeros if it requires none
    parameters: tuple[Parameter, ...]  # of a user's kernel only


class BuildError(DeviceError):
    """The driver's compiler rejected a program; `log` is what it said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class KernelLimitError(DeviceError):
    """A kernel was built but cannot run. `group_size` is the largest group worth trying instead."""

    def __init__(self, message: str, source: KernelSource, group_size: int) -> None:
        super().__init__(message)
        self.source = source
        self.group_size = group_size

    def narrowed(self, capabilities: Capabilities) -> Capabilities | None:
        """The capabilities to try again with, unless no smaller group is left."""
        if self.group_size >= capabilities.max_group_size or self.source.group_size == 1:
            return None
        return replace(capabilities, max_group_size=1 << (self.group_size.bit_length() - 1))

    def __reduce__(self) -> tuple[type, tuple[str, KernelSource, int]]:
        return type(self), (str(self), self.source, self.group_size)
