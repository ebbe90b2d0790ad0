"""Operators that anycl lacks: an error that names them or, where that was asked for, a run on the host."""

import logging
import os
from typing import Any

from anycl.errors import Error
from anycl.runtime import Device

SETTING = "ANYCL_TORCH_HOST_FALLBACK"

_log = logging.getLogger(__name__)
_warned: set[str] = set()


class MissingOperatorError(Error, NotImplementedError):
    """One of PyTorch's operators has no form on the device."""


def note_host_step(op: Any, device: Device) -> None:
    """Raises unless the operator may run on the host."""
    if os.environ.get(SETTING, "0") in ("", "0"):
        raise MissingOperatorError(
            f"anycl lacks the operator {op}. Set {SETTING}=1 to run such operators, slowly, on the host."
        )
    if str(op) not in _warned:
        _warned.add(str(op))
        _log.warning("anycl lacks the operator %s, so it runs on the host, which is slower.", op)
    device.count_host_step()
