"""The `anycl` command.

To add a command, add a line to COMMANDS and write `cli/<name>.py`. That module defines `command`: a function
with Typer's annotations, or a `typer.Typer` of subcommands. It raises `anycl.Error` to fail with a message.
Each path that it takes has a callback from `cli/paths.py`.
"""

import io
import logging
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from anycl.cli import terminal
from anycl.errors import Error

__all__: list[str] = []

COMMANDS: dict[str, str] = {
    # name: the summary that `anycl --help` shows
    "run": "Run a model on pictures or arrays, or on a folder of them.",
    "chat": "Talk to a language model, or have it answer one prompt.",
    "explain": "Print a model's plan: its steps, what they fuse, and its memory.",
    "bench": "Time a model, and profile its steps.",
    "compile": "Build a model's kernels ahead of time, into a cache folder.",
    "tune": "Search for the fastest kernels on a device.",
    "train": "Train a Caffe net, as its solver file says.",
    "convert": "Save a TFLite or Caffe model as ONNX.",
    "devices": "List the devices, best first.",
    "doctor": "Check the drivers and devices, and say what to install.",
    "calc": "Recalculate a workbook's formulas.",
    "cache": "Show or clear the cache of built kernels.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    chosen = next((argument for argument in arguments if not argument.startswith("-")), None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label or a file's name may not fit the console
    with terminal.escaping():
        return _status_of(chosen, arguments)


def _status_of(chosen: str | None, arguments: list[str]) -> int:
    try:
        _application(chosen)(arguments, prog_name="anycl")
    except SystemExit as stop:
        return int(stop.code or 0)
    except Error as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except Exception:
        traceback.print_exc()  # Python would print it too, but with the names in its message unescaped
        return 1
    return 0


def _fail(message: str) -> int:
    logging.getLogger(__name__).debug("the command failed", exc_info=True)
    print(f"error: {message}", file=sys.stderr)
    return 1


def _application(chosen: str | None) -> typer.Typer:
    """Only the chosen command's module is imported, so that no command pays for another's imports."""
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    application.callback()(_common_options)
    for name, summary in COMMANDS.items():
        command = import_module(f"anycl.cli.{name}").command if name == chosen else lambda: None
        if isinstance(command, typer.Typer):
            application.add_typer(command, name=name, help=summary)
        else:
            application.command(name, short_help=summary)(command)
    return application


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"anycl {version('anycl')}")
        raise typer.Exit


def _common_options(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log diagnostics and tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Neural networks, BLAS and array code on any OpenCL device."""
    if verbose:
        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("anycl").setLevel(logging.DEBUG)
