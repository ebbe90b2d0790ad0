"""Decoding speed of Llama's shapes with random weights, as a share of what the device's memory allows.

python benchmarks/language.py [--device DEVICE] [--transformers] [--profile] [1B-float16 8B-4bit ...]

The limit is the time to read the weights and the cache once, at the speed of a copy.
"""

import argparse
import collections
import itertools
import time
from functools import partial

import gguf
import numpy as np
import timing

import anycl
import anycl.array as xp
from anycl.execution.cache import running_with
from anycl.execution.model_files import Files
from anycl.language.architecture import architecture_of
from anycl.language.chat import Chat
from anycl.language.checkpoint import Checkpoint, Tensor
from anycl.language.sampling import Sampler

_LLAMA = {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
_LLAMA |= {"max_position_embeddings": 131072, "rope_theta": 5e5}
SHAPES = {
    "1B": _LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "8B": _LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
SHAPES["1B"]["tie_word_embeddings"] = True
CONTEXTS, PROMPT, TOKENS = (128, 4096), 512, 32
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.9}


def random_tensors(config, block_format):
    """They are all views of one stretch of noise, each from another start. A device holds each apart."""
    width, hidden, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    noise = np.random.default_rng(0).standard_normal((1021, 1024), np.float32) * width**-0.5
    kind = gguf.GGMLQuantizationType[block_format or "F16"]
    noise = gguf.quantize(noise, kind)
    noise, starts = np.resize(noise, (words * width // 1024 + 1021, noise.shape[1])), itertools.count()

    def matrix(outputs, depth):
        return Tensor(
            (outputs, depth),
            noise[next(starts) :][: outputs * depth // 1024].reshape(outputs, -1),
            block_format,
        )

    gains = Tensor((width,), np.ones(width, np.float32))
    tensors = {"token_embd": matrix(words, width), "output_norm": gains}
    if not config.get("tie_word_embeddings"):
        tensors["output"] = matrix(words, width)
    shapes = {"attn_q": (width, width), "attn_k": (width // 4, width), "attn_v": (width // 4, width)}
    shapes |= {"attn_output": (width, width), "ffn_down": (width, hidden)}
    shapes |= dict.fromkeys(["ffn_gate", "ffn_up"], (hidden, width))
    for layer in range(config["num_hidden_layers"]):
        tensors |= {f"blk.{layer}.{name}": matrix(*shape) for name, shape in shapes.items()}
        tensors |= {f"blk.{layer}.{name}_norm": gains for name in ("attn", "ffn")}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def copy_speed(device):
    block, copy = xp.asarray(np.ones(2**28, np.float32), device=device), anycl.jit(lambda x: x + 1)
    return 2 * 2**30 / timing.alternating({"copy": (lambda: copy(block), device.synchronize)})["copy"]


def print_profile(run):
    totals = collections.defaultdict(list)

    def runner(plan, inputs):
        results, seconds = plan.profile(inputs)
        for step, taken in zip(plan.report().steps, seconds, strict=True):
            totals[f"{step.name} {step.description}"].append(taken)
        return results

    for _ in range(2):
        totals.clear()
        with running_with(runner):
            run()
    for name, times in totals.items():
        print(f"    {1e6 * sum(times):8.0f} us = {len(times):3} x {1e6 * np.mean(times):7.1f}  {name[:110]}")


def transformers_contenders(config, prompt):
    import torch
    import transformers

    with torch.device("cuda"):
        sizes = {name: value for name, value in config.items() if name != "model_type"}
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.LlamaConfig(**sizes), dtype=torch.float16
        )
        tokens = torch.tensor([prompt])
    run = torch.inference_mode()(lambda: model(tokens, logits_to_keep=1).logits.argmax().item())
    return {"transformers": (run, timing.nothing)}


class Case:
    def __init__(self, name, device, longest):
        shape, form = name.split("-")
        self.name, self.config, started = name, (config := SHAPES[shape]), time.perf_counter()
        tensors, files = random_tensors(config, {"float16": None, "4bit": "Q4_0"}[form]), Files()
        files.stamps.append(None)  # no file stands for these weights
        checkpoint = Checkpoint(architecture_of(config, len(tensors)), tensors, files, None, {})
        self._chat = chat = Chat(name, checkpoint, [device], longest + TOKENS, None)
        looked_up = 0 if config.get("tie_word_embeddings") else tensors["token_embd.weight"].data.nbytes
        self._weights = sum(tensor.data.nbytes for tensor in tensors.values()) - looked_up
        self.tokens = np.random.default_rng(0).integers(0, config["vocab_size"], longest).tolist()
        # A token's logits come from the kernels for one row, and a prompt's from the tiles.
        one_by_one = np.asarray(chat._decoder.logits_after(self.tokens[:64]))[0]
        error = timing.require_close(name, one_by_one, chat.logits(self.tokens[:64])[-1], 0.03)
        print(f"{name}: ready in {time.perf_counter() - started:.0f} s; the two paths differ by {error:.0e}")

    def bytes_read(self, context):
        return self._weights + self.config["num_hidden_layers"] * self.config["hidden_size"] * context

    def answer(self, context, count, **sampling):
        sampler = Sampler.of(sampling, self.config["vocab_size"])
        return list(self._chat._tokens_after(self.tokens[:context], sampler, count))

    def prompt(self):
        self._chat._decoder.cached.clear()
        self.answer(PROMPT, 1)


def measure(names, device, bandwidth, options):
    """The cases take turns, since the host bounds a small model and its speed drifts."""
    cases = [Case(name, device, max(PROMPT, *options.contexts)) for name in names]
    for context in options.contexts:
        contenders = {
            f"{case.name} {way}": (partial(case.answer, context, TOKENS, **sampling), timing.nothing)
            for case in cases
            for way, sampling in (("greedy", {}), ("sampled", SAMPLING))
        }
        seconds = timing.alternating(contenders, rounds=5)
        for case in cases:
            before = device.stats().launches
            case.answer(context, TOKENS)
            launches = (device.stats().launches - before) // TOKENS
            greedy, sampled = (TOKENS / seconds[f"{case.name} {way}"] for way in ("greedy", "sampled"))
            share = greedy * case.bytes_read(context) / bandwidth
            print(
                f"{case.name} at {context:4}: {greedy:6.1f} tokens/s, {share:.2f} of the limit, "
                f"{launches} launches; {sampled:.1f} with top-k and top-p"
            )
            if options.profile:
                print_profile(partial(case.answer, context, 1))
    contenders = {case.name: (case.prompt, timing.nothing) for case in cases}
    if options.transformers:
        contenders |= transformers_contenders(cases[0].config, cases[0].tokens[:PROMPT])
    for name, taken in timing.alternating(contenders, rounds=3).items():
        print(f"{name}, a prompt of {PROMPT}: {PROMPT / taken:,.0f} tokens/s")
    for case in cases if options.profile else ():
        print_profile(case.prompt)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["1B-float16", "1B-4bit", "8B-float16", "8B-4bit"])
    parser.add_argument("--device")
    parser.add_argument("--contexts", type=int, nargs="+", default=CONTEXTS)
    parser.add_argument("--transformers", action="store_true", help="time its prompts too, on CUDA")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    device = anycl.get_device(options.device)
    bandwidth = copy_speed(device)
    print(f"{device.name}: a copy moves {bandwidth / 1e9:,.0f} GB/s")
    for _, names in itertools.groupby(options.cases, lambda name: name.split("-")[0]):
        measure(list(names), device, bandwidth, options)


if __name__ == "__main__":
    main()
