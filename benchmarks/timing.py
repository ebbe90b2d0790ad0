"""Timing and checking that the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

Contender = tuple[Callable[[], object], Callable[[], object]]  # starts the work; waits for it


def nothing() -> None:
    """The wait of work that is done when its call returns."""


def alternating(
    contenders: Mapping[str, Contender], *, rounds: int = 7, seconds: float = 0.03, pause: float = 0
) -> dict[str, float]:
    """Each one's median seconds a call. They take turns, in bursts of about `seconds`.

    `pause` lets the threads of a CPU library stop spinning before the next one starts.
    """

    def burst(name: str, calls: int) -> float:
        run, wait = contenders[name]
        time.sleep(pause)
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return (time.perf_counter() - start) / calls

    calls = {name: max(1, int(seconds / min(burst(name, 2), burst(name, 2)))) for name in contenders}
    samples = [{name: burst(name, calls[name]) for name in contenders} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in contenders}


def require_close(what: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The error as a share of the peak. A wrong result ends the benchmark."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    error = float(np.abs(found - expected).max() / np.abs(expected).max())
    if not error <= tolerance:
        raise SystemExit(
            f"{what} is wrong: its error is {error:.1e} of the peak, and {tolerance:.0e} is allowed"
        )
    return error


def geometric_mean(ratios: list[float]) -> float:
    return float(np.exp(np.mean(np.log(ratios))))
