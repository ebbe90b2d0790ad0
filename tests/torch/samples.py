"""Runs PyTorch's own operator samples on the device, and compares results and gradients with the host's.

python -m tests.torch.samples [--only REGEX] [--share 1/3] [--most 8] [--compiled] [--verbose]

An entry passes if all its samples do. It is *refused* if one raises an error, and *wrong* if one differs.
Samples are float32, or for an entry that has none, of the first other dtype that it has.
The run fails if an entry is wrong, or is refused and docs/pytorch.md does not list it.
"""

import argparse
import re
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

import anycl.torch

DTYPES = (torch.float32, torch.int64, torch.complex64, torch.float16)
# Their values are random or undefined, so only shapes and dtypes are compared, and they are counted apart.
UNREPEATABLE = re.compile(
    r"empty|dropout|^rand|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal|uniform)\b"
    r"|rrelu|fractional_max|lowrank|^resize"
)


def _product_of_svd(result):
    u, values, vh = result
    return values, u[..., : values.shape[-1]] * values[..., None, :] @ vh[..., : values.shape[-1], :]


# What is unique of results that have a choice of signs.
INVARIANTS = {
    "linalg.svd": _product_of_svd,
    "svd": lambda result: _product_of_svd((result.U, result.S, result.V.mH)),
    "linalg.eigh": lambda result: (result[0], result[1] * result[0][..., None, :] @ result[1].mH),
}


def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        entry.name + f".{entry.variant_test_name}" * bool(entry.variant_test_name): entry for entry in op_db
    }


def placed(value, device):
    """With the same strides, over a copy of the whole storage."""
    if not isinstance(value, torch.Tensor):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    if value.layout != torch.strided:
        return value.detach().to(device).requires_grad_(value.requires_grad)
    flat = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
    copy = flat.as_strided(value.shape, value.stride(), value.storage_offset())
    copy = copy.conj() if value.is_conj() else copy
    return copy.detach().requires_grad_(value.requires_grad)


def outcome(name, function, sample, device):
    """The results, and then the gradients of a weighted sum of them."""
    given = (sample.input, *sample.args), sample.kwargs
    arguments, options = tree_map(lambda x: placed(x, device), given, is_leaf=lambda x: type(x) is torch.Size)
    if name == "tensor_split":  # whose indices must lie on the host
        arguments = arguments[0], *sample.args
    results = function(*arguments, **options)
    results = INVARIANTS[name](results) if name in INVARIANTS else results
    differentiated = results if name in INVARIANTS else sample.output_process_fn_grad(results)
    sources, outputs = (
        [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]
        for tree in ((arguments, options), differentiated)
    )
    gradients, generator = [], torch.Generator().manual_seed(0)
    if sources and outputs:
        weights = [
            torch.randn(x.shape, dtype=torch.cfloat if x.is_complex() else None, generator=generator).to(x)
            for x in outputs
        ]
        gradients = torch.autograd.grad(outputs, sources, weights, allow_unused=True)
    return [x.detach().cpu() if isinstance(x, torch.Tensor) else x for x in tree_leaves((results, gradients))]


def is_random(name, sample):
    rate = sample.args[9] if name.endswith("multi_head_attention_forward") else sample.kwargs.get("dropout_p")
    return bool(rate or UNREPEATABLE.search(name))


def compare(found, expected, *, shapes_only):
    assert len(found) == len(expected), "the number of results differs"
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if shapes_only and isinstance(theirs, torch.Tensor):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), "a shape or a dtype differs"
            continue
        tolerances = {}
        if isinstance(theirs, torch.Tensor) and (theirs.is_floating_point() or theirs.is_complex()):
            sizes = theirs.to_dense().abs().double().nan_to_num(0, 0, 0)
            typical = sizes.median().item() if sizes.numel() else 0
            tolerances = {"rtol": 1e-3, "atol": 1e-4 * max(typical, 1)}
        torch.testing.assert_close(
            ours,
            theirs,
            equal_nan=True,
            msg=lambda text, number=number: f"result {number}: {text}",
            **tolerances,
        )


def agrees_with_float64(name, entry, sample, found):
    """The host's own float32 result may be the one that rounding has spoilt."""

    def recast(old, new):
        return lambda x: (
            x.detach().to(new).requires_grad_(x.requires_grad) if getattr(x, "dtype", None) == old else x
        )

    try:
        exact = outcome(name, entry, sample.transform(recast(torch.float32, torch.float64)), "cpu")
        compare(found, list(map(recast(torch.float64, torch.float32), exact)), shapes_only=False)
    except (AssertionError, RuntimeError):
        return False
    print(f"{name}: a sample agrees with the host's float64, and not with its float32")
    return True


def verdict(name, entry, *, most=None, compiled=False, verbose=False):
    """One of "passes", "has the right shapes", "refused", "wrong" and "not on the host", and the reason."""
    dtype = next((dtype for dtype in DTYPES if entry.supports_dtype(dtype, "cpu")), None)
    if dtype is None:
        return "not on the host", ""
    learns = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples, refusal = list(entry.sample_inputs("cpu", dtype, requires_grad=learns)), None
    for sample in samples[:: -(-len(samples) // most) if most and samples else 1]:
        try:
            expected = outcome(name, entry, sample, "cpu")
        except Exception:
            continue
        function = entry
        if compiled:
            torch.compiler.reset()
            function = torch.compile(entry.op, backend="anycl")
        steps = anycl.get_device().stats().host_steps
        try:
            found = outcome(name, function, sample, "anycl")
            assert anycl.get_device().stats().host_steps == steps, "it ran on the host"
        except Exception as error:
            details = f"\n{sample.summary()}\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}"
            refusal = refusal or f"{type(error).__name__}: {error}".split("\n")[0][:150] + details * verbose
            continue
        try:
            compare(found, expected, shapes_only=is_random(name, sample))
        except AssertionError as error:
            if agrees_with_float64(name, entry, sample, found):
                continue
            return "wrong", " ".join(str(error).split())[:300] + f"\n{sample.summary()}" * verbose
    if refusal:
        return "refused", refusal
    return "has the right shapes" if UNREPEATABLE.search(name) else "passes", ""


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="a pattern for the entries' names")
    parser.add_argument("--share", default="1/1", help="such as 2/3, for the second of three processes")
    parser.add_argument("--most", type=int, help="samples of each entry")
    parser.add_argument("--compiled", action="store_true", help="through torch.compile")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    part, parts = map(int, options.share.split("/"))
    chosen = [pair for pair in entries().items() if re.search(options.only, pair[0])][part - 1 :: parts]
    print(f"{anycl.get_device().name}; PyTorch {torch.__version__}")
    counts, faults = Counter(), []
    listed = (Path(__file__).parents[2] / "docs/pytorch.md").read_text().partition("## Operators")[2]
    with suppress(KeyboardInterrupt):
        for name, entry in chosen:
            kind, reason = verdict(
                name, entry, most=options.most, compiled=options.compiled, verbose=options.verbose
            )
            counts[kind] += 1
            if kind != "passes":
                print(f"{name}: {kind}. {reason}", flush=True)
            if kind == "wrong" or (kind == "refused" and f"`{name}`" not in listed):
                faults.append(name)
    share = counts["passes"] / counts.total()
    print(f"Ran {counts.total()} of {len(chosen)} entries: {dict(counts)}; {share:.1%} pass")
    sys.exit(f"Wrong, or refused and not listed: {', '.join(faults)}" if faults else 0)


if __name__ == "__main__":
    main()
