"""`anycl cache`: shows and clears the cache of built kernels."""

import json
from collections import Counter
from enum import StrEnum
from typing import Annotated, Any

import typer

from anycl.cli.options import JsonOption
from anycl.runtime import disk_cache
from anycl.runtime.memory import format_bytes


class Action(StrEnum):
    SHOW = "show"
    CLEAR = "clear"


def describe() -> dict[str, Any]:
    entries = disk_cache.entries()
    kinds = Counter(path.suffix for path in entries)
    return {
        "directory": str(disk_cache.directory()),
        "bytes": sum(status.st_size for status in entries.values()),
        "limit_bytes": disk_cache.SIZE_LIMIT,
        "kernels": kinds[".kernel"],
        "programs": kinds[".program"],
    }


def summary(cache: dict[str, Any]) -> str:
    return (
        f"{cache['directory']}: {cache['kernels']} kernels in {cache['programs']} programs, "
        f"{format_bytes(cache['bytes'])} of at most {format_bytes(cache['limit_bytes'])}"
    )


def command(
    action: Annotated[Action, typer.Argument(metavar="[show|clear]", show_default=False)] = Action.SHOW,
    as_json: JsonOption = False,
) -> None:
    """Show the cache of kernels, plans and driver checks, or clear it. ANYCL_CACHE_DIR chooses its folder."""
    if action is Action.CLEAR:
        freed = describe()["bytes"]
        disk_cache.clear()
        if not as_json:
            print(f"Cleared {format_bytes(freed)}.")
    print(json.dumps(describe(), indent=2) if as_json else summary(describe()))
