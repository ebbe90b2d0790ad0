"""Array code against NumPy, CuPy and a bare pyopencl launch.

    python benchmarks/arrays.py [--device gpu]

Exits with 1 if a target is missed. CuPy is measured where it is installed and the device is a GPU.
"""

import argparse
import statistics
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyopencl as cl
import pyopencl.array

import anycl
import anycl.array as xp

OPTIONS = 10_000_000
RATE, VOLATILITY = 0.02, 0.3
SMALL, REPEATS = 256, 2000


def normal_distribution(module, x):
    """Abramowitz and Stegun's 26.2.17, as the standard has no erf."""
    k = 1 / (1 + 0.2316419 * module.abs(x))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * module.exp(-0.5 * x * x) * series
    return module.where(x > 0, 1 - tail, tail)


def black_scholes(module, price, strike, years):
    """The prices of a call and of a put."""
    spread = VOLATILITY * module.sqrt(years)
    d1 = (module.log(price / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    n1, n2 = normal_distribution(module, d1), normal_distribution(module, d1 - spread)
    discounted = strike * module.exp(-RATE * years)
    return price * n1 - discounted * n2, discounted * (1 - n2) - price * (1 - n1)


def seconds(work, wait, repeats=1):
    """The median time of one call, from 7 rounds after a warm-up."""
    rounds = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(repeats):
            result = work()
        wait()
        rounds.append((time.perf_counter() - start) / repeats)
        del result
    return statistics.median(rounds[1:])


def report(name, value, passed=None):
    print(f"  {name:<68}{value}" + {None: "", True: "  ok", False: "  MISSED"}[passed])
    return passed is not False


def pricing(device):
    print(f"Black-Scholes, calls and puts of {OPTIONS:,} options in float32")
    random = np.random.default_rng(0)
    ranges = (5, 30), (1, 100), (0.25, 10)
    host = [random.uniform(low, high, OPTIONS).astype(np.float32) for low, high in ranges]
    ours = [xp.asarray(value, device=device) for value in host]
    expected = black_scholes(np, *[value.astype(np.float64) for value in host])
    peers = {"NumPy": (seconds(partial(black_scholes, np, *host), lambda: None), 2)}
    if device.kind == "gpu" and find_spec("cupy"):
        import cupy

        theirs = [cupy.asarray(value) for value in host]
        np.testing.assert_allclose(black_scholes(cupy, *theirs)[0].get(), expected[0], atol=1e-4)
        peers["CuPy"] = seconds(partial(black_scholes, cupy, *theirs), cupy.cuda.Device().synchronize), 1
    results = []
    for name, function in (
        ("lazy", partial(black_scholes, xp)),
        ("jit", anycl.jit(partial(black_scholes, xp))),
    ):
        launches = device.stats().launches
        prices = function(*ours)
        device.synchronize()
        launches = device.stats().launches - launches
        for found, wanted in zip(prices, expected, strict=True):
            np.testing.assert_allclose(np.asarray(found), wanted, atol=1e-4)
        taken = seconds(partial(function, *ours), device.synchronize)
        results.append(report(f"{name}: {taken * 1e3:.2f} ms; kernels (target 1)", launches, launches == 1))
        for peer, (theirs_taken, target) in peers.items():
            label = f"{name}: speed over {peer}'s {theirs_taken * 1e3:.2f} ms (target {target})"
            results.append(report(label, f"{theirs_taken / taken:.2f}", theirs_taken / taken >= target))
    return all(results)


def overhead(device):
    print(f"x + y on {SMALL} floats, {REPEATS} times over")
    x, y = (xp.asarray(np.arange(SMALL, dtype=np.float32), device=device) for _ in range(2))
    queue = cl.CommandQueue(device.queue.context)
    theirs = [pyopencl.array.to_device(queue, np.asarray(x)) for _ in range(3)]
    source = """kernel void add(global float *x, global float *y, global float *z) {
        z[get_global_id(0)] = x[get_global_id(0)] + y[get_global_id(0)]; }"""
    kernel = cl.Program(queue.context, source).build().add
    launch = partial(kernel, queue, (SMALL,), None, *[array.data for array in theirs])
    add = anycl.jit(lambda x, y: x + y)

    def add_and_wait():
        total = x + y
        device.synchronize()
        return total

    def add_to_total():
        totals[0] = totals[0] + y

    totals = [x]
    launch()
    for found in (theirs[2].get(), add(x, y), add_and_wait()):
        np.testing.assert_array_equal(np.asarray(found), 2 * np.arange(SMALL))
    results = []
    for name, ours, bare in (
        ("jit, queued", partial(add, x, y), launch),
        ("lazy, queued as a running total", add_to_total, launch),
        ("lazy, waiting for each", add_and_wait, lambda: (launch(), queue.finish())),
    ):
        taken, bare_taken = seconds(ours, device.synchronize, REPEATS), seconds(bare, queue.finish, REPEATS)
        label = f"{name}: {taken * 1e6:.1f} µs over a bare {bare_taken * 1e6:.1f} µs (at most 5)"
        results.append(report(label, f"{taken / bare_taken:.2f}", taken / bare_taken <= 5))
    return all(results)


def ordering(device):
    print("Scans and sorts of floats: speed over NumPy (no target)")
    random = np.random.default_rng(0)
    for shape in ((4_000_000,), (125_000, 32)):
        host = random.random(shape, np.float32)
        x = xp.asarray(host, device=device)
        for name, options in (("cumulative_sum", {"axis": -1}), ("argsort", {"stable": True})):
            ours, theirs = (
                partial(getattr(xp, name), x, **options),
                partial(getattr(np, name), host, **options),
            )
            np.testing.assert_allclose(np.asarray(ours()), theirs(), rtol=1e-3 * (name != "argsort"))
            report(
                f"{name} {shape}", f"{seconds(theirs, lambda: None) / seconds(ours, device.synchronize):.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    chosen = anycl.get_device(parser.parse_args().device)
    print(f"Device: {chosen.name} ({chosen.platform})")
    passed = [pricing(chosen), overhead(chosen)]
    ordering(chosen)
    raise SystemExit(not all(passed))
