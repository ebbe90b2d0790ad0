"""Decoding speed of Llama's shapes with random weights, as a share of what the device's memory allows.

python benchmarks/language.py [--device DEVICE] [--transformers] [--profile] [1B-float16 8B-4bit ...]

The limit is the time to read the weights and the cache once, at the speed of a copy.
"""

import argparse
import collections
import itertools
import time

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


def measure(case, device, bandwidth, options):
    shape, form = case.split("-")
    config, started = SHAPES[shape], time.perf_counter()
    tensors, files = random_tensors(config, {"float16": None, "4bit": "Q4_0"}[form]), Files()
    files.stamps.append(None)  # no file stands for these weights
    checkpoint = Checkpoint(architecture_of(config, len(tensors)), tensors, files, None, {})
    chat = Chat(case, checkpoint, [device], max(PROMPT, *options.contexts) + TOKENS, None)
    looked_up = 0 if config.get("tie_word_embeddings") else tensors["token_embd.weight"].data.nbytes
    weights = sum(tensor.data.nbytes for tensor in tensors.values()) - looked_up
    tokens = (
        np.random.default_rng(0).integers(0, config["vocab_size"], max(PROMPT, *options.contexts)).tolist()
    )

    def answer(context, count, **sampling):
        return list(chat._tokens_after(tokens[:context], Sampler.of(sampling, config["vocab_size"]), count))

    def prompt():
        chat._decoder.cached.clear()
        answer(PROMPT, 1)

    # A token's logits come from the kernels for one row, and a prompt's from the tiles.
    one_by_one = np.asarray(chat._decoder.logits_after(tokens[:64]))[0]
    error = timing.require_close(case, one_by_one, chat.logits(tokens[:64])[-1], 0.03)
    print(f"{case}: ready in {time.perf_counter() - started:.0f} s; the two paths differ by {error:.0e}")
    for context in options.contexts:
        answer(context, 2)
        before = device.stats().launches
        answer(context, TOKENS)
        launches = (device.stats().launches - before) // TOKENS
        contenders = {
            "greedy": (lambda context=context: answer(context, TOKENS), timing.nothing),
            "sampled": (lambda context=context: answer(context, TOKENS, **SAMPLING), timing.nothing),
        }
        speeds = {name: TOKENS / taken for name, taken in timing.alternating(contenders, rounds=3).items()}
        limit = bandwidth / (weights + config["num_hidden_layers"] * config["hidden_size"] * context)
        greedy, sampled = speeds.values()
        print(
            f"{case} at {context:4}: {greedy:6.1f} tokens/s, {greedy / limit:.2f} of the limit, "
            f"{launches} launches; {sampled:.1f} with top-k and top-p"
        )
        if options.profile:
            print_profile(lambda context=context: answer(context, 1))
    contenders = {"anycl": (prompt, timing.nothing)}
    if options.transformers and form == "float16":
        contenders |= transformers_contenders(config, tokens[:PROMPT])
    for name, seconds in timing.alternating(contenders, rounds=3).items():
        print(f"{case}, a prompt of {PROMPT} on {name}: {PROMPT / seconds:,.0f} tokens/s")
    if options.profile:
        print_profile(prompt)
    print(f"{case}: {device.stats().bytes_in_use / 1e9:.2f} GB in use for {weights / 1e9:.2f} GB read")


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
    for case in options.cases:
        measure(case, device, bandwidth, options)


if __name__ == "__main__":
    main()
