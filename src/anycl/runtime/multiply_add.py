"""Chooses a device's multiply-add form: ANYCL_MULTIPLY_ADD, else the measured best, else its default."""

import logging
import os
from dataclasses import replace

from anycl.errors import InputError
from anycl.runtime import tuning_files
from anycl.runtime.capabilities import Capabilities, capabilities_of
from anycl.runtime.facts import DeviceFacts

_log = logging.getLogger(__name__)


def entry_kind(facts: DeviceFacts) -> str:
    """It names the driver, since the best form depends on the compiler and a device may have several."""
    return f"multiply-add {facts.platform_name} {facts.driver_version}"


def _measured(facts: DeviceFacts) -> str | None:
    try:
        entries = tuning_files.user_entries()
    except InputError as error:  # which must not keep a device from being listed
        _log.warning("%s", error)
        return None
    return next(
        (entry.choice for entry in entries if entry.subject == (facts.name, entry_kind(facts), ())), None
    )


def chosen_capabilities(facts: DeviceFacts) -> Capabilities:
    capabilities = capabilities_of(facts, multiply_add=os.environ.get("ANYCL_MULTIPLY_ADD"))
    if os.environ.get("ANYCL_VENDOR_PATHS") == "0":
        capabilities = replace(capabilities, inline_ptx=0, amd_builtins="", xmx_lanes=0, dot_features=())
        capabilities = replace(capabilities, narrowest_sub_group=0, shuffle_extension="")
    measured = _measured(facts) or ""
    return (
        replace(capabilities, multiply_add=measured)
        if measured in capabilities.multiply_add_forms
        else capabilities
    )
