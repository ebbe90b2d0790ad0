"""Runs a function in a child process, for work that may crash or hang a driver."""

import contextlib
import faulthandler
import json
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

_MARK = "anycl-child:"  # starts the child's messages, since drivers print to the same pipe
_LIFETIME_SECONDS = 300  # since its last message
_START = (
    "import json, sys; request = json.loads(sys.stdin.readline()); sys.path[:] = request['path']; "
    "from anycl.runtime.child import _main; _main(request['call'])"
)


def can_start_child() -> bool:
    """A frozen or embedded Python has no interpreter to start."""
    program = os.path.basename(sys.executable or "").lower()
    return program.startswith(("python", "pypy")) and not getattr(sys, "frozen", False)


def say(**message: Any) -> None:
    """In the child, send the parent a message of JSON's types."""
    sys.stdout.write(f"\n{_MARK}{json.dumps(message)}\n")
    sys.stdout.flush()
    faulthandler.dump_traceback_later(_LIFETIME_SECONDS, exit=True)


def _main(call: str) -> None:
    # Should the parent be killed, a hung child still ends. This timer needs no interpreter lock.
    faulthandler.dump_traceback_later(_LIFETIME_SECONDS, exit=True)
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    function, arguments = pickle.loads(bytes.fromhex(call))
    function(*arguments)
    os._exit(0)  # some drivers crash while they are unloaded


class Child:
    """A running call of a module's function, which reports through `say`. Its arguments are pickled."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        import queue
        import subprocess

        request = {"path": list(map(str, sys.path)), "call": pickle.dumps((function, arguments)).hex()}
        self.hung = False
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._output: deque[str] = deque(maxlen=3)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        threading.Thread(target=self._converse, args=(request,), daemon=True).start()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()  # the thread reaps it, since a GPU's driver can take a second to let go

    def _converse(self, request: dict[str, Any]) -> None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            pipe.write(json.dumps(request) + "\n")
        with self._process.stdout as pipe:
            for line in pipe:
                if line.startswith(_MARK):
                    self._lines.put(line.removeprefix(_MARK))
                    self._output.clear()  # it did not cause a later crash
                elif line.strip():
                    self._output.append(line.strip()[:200])
        self._lines.put(None)
        self._process.wait()

    def next_message(self, seconds: float) -> dict[str, Any] | None:
        """None once the child has ended or run out of time."""
        import queue

        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            self.hung = True
            return None
        return json.loads(line) if line else None

    def describe_crash(self) -> str:
        import signal
        import subprocess

        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        code = self._process.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return f"it crashed ({cause})" + (f": {' '.join(self._output)}" if self._output else "")
