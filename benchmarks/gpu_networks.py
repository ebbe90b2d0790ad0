"""Networks on an NVIDIA GPU, against PyTorch under a CUDA graph.

python benchmarks/gpu_networks.py [--models NAMES] [--precisions native,float16] [--batches 1,32]
                                  [--compile] [--profile] [--export-only]

A name is bert, any of torchvision's classifiers, or a two-layer lstm or gru, as in lstm-512x100 for a hidden
size of 512 and 100 steps. densenet121:8 gives one model a batch of its own. `recurrent` and `untuned` stand
for several.

The networks have random weights, so nothing is downloaded. Both sides start and end with data on the device.
"""

import argparse
import copy
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from models import CACHE, inputs_for
from timing import alternating, geometric_mean, nothing, require_close

import anycl
import anycl.array as xp

NAMES = ("resnet50", "bert")
GROUPS = {
    "recurrent": (
        "lstm-128x200:1,lstm-256x200:16,lstm-512x100:1,lstm-512x100:32,lstm-1024x50:64,gru-512x100:32"
    ),
    "untuned": "densenet121:8,mobilenet_v3_large:8,efficientnet_b0:8,convnext_tiny:8,swin_t:8,vit_b_16:8",
}
TOKENS = 128


def recurrent_sizes(name: str) -> tuple[int, ...] | None:
    """The hidden size and the number of steps, if the network is recurrent."""
    kind, _, sizes = name.partition("-")
    return tuple(map(int, (sizes or "512x100").split("x"))) if kind in ("lstm", "gru") else None


def example(name: str, batch: int, tokens: int = TOKENS) -> dict[str, np.ndarray]:
    if sizes := recurrent_sizes(name):
        return {"x": np.random.default_rng(0).standard_normal((batch, sizes[1], sizes[0]), np.float32)}
    return inputs_for(name if name == "bert" else "resnet50", batch, tokens)


def network(name: str):
    import torch

    torch.manual_seed(0)
    if sizes := recurrent_sizes(name):

        class Recurrent(torch.nn.Module):
            def __init__(self):
                super().__init__()
                kind = torch.nn.LSTM if name.startswith("lstm") else torch.nn.GRU
                self.inner = kind(sizes[0], sizes[0], num_layers=2, batch_first=True)

            def forward(self, x):
                return self.inner(x)[0]

        module = Recurrent()
    elif name != "bert":
        import torchvision

        module = torchvision.models.get_model(name)
    else:
        import transformers

        class Bert(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

            def forward(self, ids, mask):
                return self.inner(ids, mask).last_hidden_state

        module = Bert()
    # An exporter merges equal tensors, as fresh biases and normalisation layers are.
    for key, value in module.state_dict().items():
        if value.ndim == 1 and value.is_floating_point():
            value += 0.05 * (torch.rand_like(value) if "var" in key else torch.randn_like(value))
        elif value.is_floating_point() and value.abs().max() < 1e-5:  # which would hide all that feeds it
            value += 0.05 * torch.randn_like(value)
    return module.eval()


def path_of(name: str, batch: int) -> Path:
    """The two networks of NAMES are exported once for all sizes, and the others for each batch."""
    return CACHE / (f"{name}-random.onnx" if name in NAMES else f"{name}-random-{batch}.onnx")


def exported(name: str, batch: int = 2) -> Path:
    path = path_of(name, batch)
    if not path.exists():
        import torch

        CACHE.mkdir(parents=True, exist_ok=True)
        inputs = example(name, 2 if name in NAMES else batch, 16)
        # The older exporter keeps a recurrent layer whole in all versions of PyTorch.
        options = {"input_names": list(inputs), "verbose": False, "dynamo": not recurrent_sizes(name)}
        if name in NAMES:
            tokens = {1: torch.export.Dim("tokens", max=512)} if name == "bert" else {}
            options["dynamic_shapes"] = [{0: torch.export.Dim("batch")} | tokens] * len(inputs)
        examples, draft = tuple(map(torch.from_numpy, inputs.values())), path.with_suffix(".draft")
        torch.onnx.export(network(name), examples, draft, external_data=False, **options)
        draft.replace(path)
    return path


def exported_together(cases: list[tuple[str, int]]) -> dict[tuple[str, int], Path]:
    """Each export takes one core for many seconds."""
    paths = {case: path_of(*case) for case in cases}
    if missing := {path: case for case, path in paths.items() if not path.exists()}.values():
        workers = min(len(missing), os.cpu_count() or 1)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(exported, *zip(*missing, strict=True)))
    return paths


def check_against_onnxruntime(name: str, model, path: Path, batch: int) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for sizes in ((1, 128), (3, 37), (8, 64)) if name in NAMES else [(batch, TOKENS)]:
        inputs = example(name, *sizes)
        (found,), (expected,) = model.run(inputs).values(), session.run(None, inputs)
        error = require_close(f"{name} at batch {sizes[0]}", found, expected, 1e-4)
        print(f"{name} {next(iter(inputs.values())).shape}: {error:.1e} of the peak from ONNX Runtime")
    assert model.device.stats().host_steps == 0


def graphed(module, inputs: dict[str, np.ndarray], half: bool, channels_last: bool, compiled: bool = False):
    """A contender that replays the module's CUDA graph, and its result."""
    import torch

    layout = torch.channels_last if channels_last else torch.contiguous_format
    module = copy.deepcopy(module).to("cuda", torch.float16 if half else torch.float32, memory_format=layout)
    tensors = [torch.from_numpy(value).cuda() for value in inputs.values()]
    if tensors[0].is_floating_point():
        tensors = [tensors[0].to(torch.float16 if half else torch.float32, memory_format=layout)]
    run = torch.compile(module, dynamic=False, options={"freezing": True}) if compiled else module
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            run(*tensors)
        with torch.cuda.graph(graph):
            result = run(*tensors)
    graph.replay()
    return (lambda alive=(run, tensors): graph.replay(), torch.cuda.synchronize), result.float().cpu().numpy()


def print_profile(model, inputs) -> None:
    steps = defaultdict(list)
    for runs in zip(*[model._profile(inputs) for _ in range(3)], strict=True):
        steps[f"{runs[0][0].name} {runs[0][0].description}"].append(min(seconds for _, seconds in runs))
    for step, seconds in sorted(steps.items(), key=lambda item: -sum(item[1])):
        print(f"    {len(seconds):3} x {np.mean(seconds) * 1e6:7.1f} us  {step}")
    print(f"    {sum(map(len, steps.values()))} launches, {sum(map(sum, steps.values())) * 1e3:.3f} ms")


def compare(name: str, module, model, exact, batch: int, options) -> float:
    inputs, half = example(name, batch), model is not exact
    arrays = {key: xp.asarray(value, device=model.device) for key, value in inputs.items()}
    (found,), (expected,) = model.run(inputs).values(), exact.run(inputs).values()
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= 1e-2:
        raise SystemExit(f"{name} in float16 is {error:.1e} from float32")
    before = model.device.stats().launches
    model.run_on_device(arrays)
    launches = model.device.stats().launches - before
    contenders = {"ours": (lambda: model.run_on_device(arrays), model.device.synchronize)}
    contenders["numpy"] = (lambda: model.run(inputs), nothing)
    layouts = (False, True) if "pixel_values" in inputs else (False,)
    for channels_last in layouts:
        contenders[f"torch {channels_last}"], result = graphed(module, inputs, half, channels_last)
        require_close(f"PyTorch's {name}", result, expected, 5e-2 if half else 1e-4)
    if options.compile and half:
        contenders["compiled"] = graphed(module, inputs, half, layouts[-1], compiled=True)[0]
    times = {who: seconds * 1e3 for who, seconds in alternating(contenders, rounds=5, seconds=0.06).items()}
    peer = min(times[f"torch {channels_last}"] for channels_last in layouts)
    print(
        f"{name:18} {batch:5} {'float16' if half else 'float32':8} {times['ours']:7.2f} {peer:8.2f} "
        f"{peer / times['ours']:6.2f} {times['numpy']:9.2f} {times.get('compiled', np.nan):9.2f} "
        f"{error:9.1e} {launches:9}",
        flush=True,
    )
    if options.profile:
        print_profile(model, inputs)
    return peer / times["ours"]


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(NAMES))
    parser.add_argument("--precisions", default="native,float16")
    parser.add_argument("--batches", default="1,32")
    parser.add_argument("--compile", action="store_true", help="time torch.compile in float16 too")
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    parser.add_argument("--export-only", action="store_true", help="fill the cache, which needs no GPU")
    options, ratios, cases = parser.parse_args(), [], []
    for word in ",".join(GROUPS.get(word, word) for word in options.models.split(",")).split(","):
        name, _, batch = word.partition(":")
        cases += [(name, int(size)) for size in (batch or options.batches).split(",")]
    paths = exported_together(cases)
    if options.export_only:
        return
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(
        f"Device: {anycl.get_device().name}. PyTorch {torch.__version__} on {torch.cuda.get_device_name()}."
    )
    for path in dict.fromkeys(paths.values()):
        names, batches = zip(*[case for case in cases if paths[case] == path], strict=True)
        module, exact = network(names[0]), anycl.load(path)
        check_against_onnxruntime(names[0], exact, path, batches[0])
        print(f"{'model':18} batch type     ours ms  PyTorch  ratio  NumPy ms  compiled from fp32  launches")
        for precision in options.precisions.split(","):
            model = exact if precision == "native" else anycl.load(path, precision=precision)
            ratios += [compare(names[0], module, model, exact, batch, options) for batch in batches]
    print(f"Speed ratios: geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
