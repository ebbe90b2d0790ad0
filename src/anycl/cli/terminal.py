"""Keeps text that anycl did not write, such as a model's or a file's names, from controlling the terminal.

Commands run inside `escaping`, so whatever they print, log or raise is covered, with no care at the call.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

# Control characters but tab and line feed, and the marks that reorder the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# What a counter writes to redraw itself, ours or a download's: a line after a return, or a move up.
_REDRAW = re.compile("(\r)(.*?)(\r?)|((?:\x1b\\[A)+)()()", re.DOTALL)


def printable(text: str) -> str:
    """Control characters are spelt out as in Python, so that names which differ in them still differ."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


class _Escaping:
    """A text stream that passes everything through `printable`."""

    def __init__(self, stream: Any, *, has_counters: bool) -> None:
        self.unescaped, self._redraws = stream, has_counters and stream.isatty()

    def write(self, text: str) -> int:
        if self._redraws and (redraw := _REDRAW.fullmatch(text)):
            before, line, after = (part for part in redraw.groups() if part is not None)
            self.unescaped.write(before + printable(line) + after)
        else:
            self.unescaped.write(printable(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextmanager
def escaping() -> Iterator[None]:
    # A program with no console has no streams.
    output: Any = sys.stdout and _Escaping(sys.stdout, has_counters=False)
    errors: Any = sys.stderr and _Escaping(sys.stderr, has_counters=True)
    with redirect_stdout(output), redirect_stderr(errors):
        yield


@contextmanager
def progress_bar(*, transient: bool = False) -> Iterator["Progress"]:
    """A bar on stderr if that is a terminal. What is printed meanwhile appears above it."""
    from rich import progress
    from rich.console import Console

    stream = getattr(sys.stderr, "unescaped", sys.stderr)
    console = Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *columns,
        console=console,
        transient=transient,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    # The bar puts a stream of its own in the place of stderr, which must be covered too.
    with bar, escaping():
        yield bar
