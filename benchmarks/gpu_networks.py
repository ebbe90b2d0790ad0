"""ResNet-50 and BERT-base on an NVIDIA GPU, against PyTorch under a CUDA graph.

python benchmarks/gpu_networks.py [--precisions native,float16] [--batches 1,32] [--compile] [--profile]

The networks have random weights, so nothing is downloaded. Both sides start and end with data on the device.
"""

import argparse
import copy
from collections import defaultdict
from pathlib import Path

import numpy as np
from models import CACHE, inputs_for
from timing import alternating, geometric_mean, nothing, require_close

import anycl
import anycl.array as xp

NAMES = ("resnet50", "bert")
TOKENS = 128


def network(name: str):
    import torch

    torch.manual_seed(0)
    if name == "resnet50":
        import torchvision

        module = torchvision.models.resnet50()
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
    return module.eval()


def exported(name: str, module=None) -> Path:
    path = CACHE / f"{name}-random.onnx"
    if not path.exists():
        import torch

        CACHE.mkdir(parents=True, exist_ok=True)
        inputs = inputs_for(name, 2, 16)
        axes = {0: torch.export.Dim("batch")} | (
            {1: torch.export.Dim("tokens", max=512)} if name == "bert" else {}
        )
        examples, draft = tuple(map(torch.from_numpy, inputs.values())), path.with_suffix(".draft")
        options = {"input_names": list(inputs), "dynamic_shapes": [axes] * len(inputs), "verbose": False}
        torch.onnx.export(module or network(name), examples, draft, external_data=False, **options)
        draft.replace(path)
    return path


def check_against_onnxruntime(name: str, model, path: Path) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for batch, length in ((1, 128), (3, 37), (8, 64)):
        inputs = inputs_for(name, batch, length)
        (found,), (expected,) = model.run(inputs).values(), session.run(None, inputs)
        error = require_close(f"{name} at batch {batch}", found, expected, 1e-4)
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
    inputs, half = inputs_for(name, batch, TOKENS), model is not exact
    arrays = {key: xp.asarray(value, device=model.device) for key, value in inputs.items()}
    (found,), (expected,) = model.run(inputs).values(), exact.run(inputs).values()
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= 1e-2:
        raise SystemExit(f"{name} in float16 is {error:.1e} from float32")
    contenders = {"ours": (lambda: model.run_on_device(arrays), model.device.synchronize)}
    contenders["numpy"] = (lambda: model.run(inputs), nothing)
    layouts = (False, True) if name == "resnet50" else (False,)
    for channels_last in layouts:
        contenders[f"torch {channels_last}"], result = graphed(module, inputs, half, channels_last)
        require_close(f"PyTorch's {name}", result, expected, 5e-2 if half else 1e-4)
    if options.compile and half:
        contenders["compiled"] = graphed(module, inputs, half, layouts[-1], compiled=True)[0]
    times = {who: seconds * 1e3 for who, seconds in alternating(contenders, rounds=5, seconds=0.06).items()}
    peer = min(times[f"torch {channels_last}"] for channels_last in layouts)
    print(
        f"{name:9} {batch:5} {'float16' if half else 'float32':8} {times['ours']:7.2f} {peer:8.2f} "
        f"{peer / times['ours']:6.2f} {times['numpy']:9.2f} {times.get('compiled', np.nan):9.2f} "
        f"{error:9.1e}",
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
    options, ratios = parser.parse_args(), []
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(
        f"Device: {anycl.get_device().name}. PyTorch {torch.__version__} on {torch.cuda.get_device_name()}."
    )
    for name in options.models.split(","):
        module = network(name)
        path = exported(name, module)
        exact = anycl.load(path)
        check_against_onnxruntime(name, exact, path)
        print("model     batch type     ours ms  PyTorch  ratio  NumPy ms  compiled  from fp32")
        for precision in options.precisions.split(","):
            model = exact if precision == "native" else anycl.load(path, precision=precision)
            ratios += [
                compare(name, module, model, exact, int(size), options) for size in options.batches.split(",")
            ]
    print(f"Speed ratios: geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
