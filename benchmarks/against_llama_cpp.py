"""GGUF files on the CPU against llama.cpp: tokens, perplexity, speed and peak memory.

python benchmarks/against_llama_cpp.py [--speed-only] [--enlarged] FILE.gguf ...

It needs llama-cpp-python, built for this processor. Both use every core. With --enlarged, a Llama file is
replaced by one of Llama 1B's shape that repeats its blocks.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import timing

import anycl.language
from anycl.language.sampling import Sampler

TEXT = (Path(__file__).parents[1] / "LICENSE").read_text()
ODD_TEXT = " Naïve café, 12345.678 km\t—\n\n  日本語 🦙!  It's   x=y+1;\r\n"
PROMPT, CONTEXT, TOKENS = 128, 128, 16
_PEAK = """
import sys, anycl.language
chat = anycl.language.load(sys.argv[1], device="cpu", context=1024)
"".join(chat.generate("Once upon a time " * 40, max_tokens=4))
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


def write_enlarged(source, path, width=2048, hidden=8192, layers=16):
    """Only the down matrices of a small model are deep enough for K-quants, so theirs are the blocks.

    As in Q4_K_M, the embeddings and some layers' values and down matrices may get more bits than the rest.
    """
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
    for name, field in reader.fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), field.types[0])
    sizes = {"block_count": layers, "context_length": 8192, "embedding_length": width}
    sizes |= {"feed_forward_length": hidden, "attention.head_count": 32, "attention.head_count_kv": 8}
    for name, size in sizes.items():
        writer.add_uint32(f"llama.{name}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    downs = [tensors[f"blk.{layer}.ffn_down.weight"] for layer in range(layers)]
    smallest, repeated = min(downs, key=lambda tensor: tensor.n_bytes), {}

    def add(name, outputs, depth, like=smallest):
        shape = gguf.quant_shape_to_byte_shape((outputs, depth), like.tensor_type)
        if shape not in repeated:
            repeated[shape] = np.resize(like.data.view(np.uint8), shape)
        writer.add_tensor(f"{name}.weight", repeated[shape], raw_dtype=like.tensor_type)

    add("token_embd", int(tensors["token_embd.weight"].shape[1]), width, downs[0])
    norms = [f"blk.{layer}.{part}" for layer in range(layers) for part in ("attn", "ffn")]
    for name in [*norms, "output"]:
        writer.add_tensor(f"{name}_norm.weight", np.full(width, 0.1, np.float32))
    for layer, down in enumerate(downs):
        counts = {"attn_q": width, "attn_k": width // 4, "attn_output": width}
        for name, outputs in (counts | {"ffn_gate": hidden, "ffn_up": hidden}).items():
            add(f"blk.{layer}.{name}", outputs, width)
        add(f"blk.{layer}.attn_v", width // 4, width, down)
        add(f"blk.{layer}.ffn_down", width, hidden, down)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def peer_of(path, **options):
    threads = dict.fromkeys(["n_threads", "n_threads_batch"], os.cpu_count())
    return llama_cpp.Llama(str(path), n_ctx=1024, flash_attn=True, verbose=False, **threads, **options)


def perplexity(logits, tokens):
    logits = logits[:-1].astype(np.float64) - logits[:-1].max(1, keepdims=True)
    return np.exp(np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]]))


def compare_results(path, chat):
    peer = peer_of(path, logits_all=True)
    tokens = chat._tokenizer.encode(TEXT + ODD_TEXT)
    if tokens != peer.tokenize((TEXT + ODD_TEXT).encode(), special=True):
        raise SystemExit("The text's tokens differ from llama.cpp's.")
    peer.eval(tokens[:512])
    ours, theirs = chat.logits(tokens[:512]), peer.scores[:512]
    agreeing = np.mean(ours.argmax(1) == theirs.argmax(1))
    ours, theirs = (perplexity(logits, tokens[:512]) for logits in (ours, theirs))
    print(f"  {len(tokens)} tokens of text are equal. The likeliest next one is the same at {agreeing:.1%}")
    print(f"  perplexity {ours:.3f} against {theirs:.3f}: {ours / theirs - 1:+.2%} (target: within 2%)")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    tokens = chat._prompt_tokens(messages)
    answer = list(chat._tokens_after(tokens, Sampler.of({}, 1), 48))
    peer.reset()
    peer.eval(tokens + answer)
    scores = peer.scores[len(tokens) - 1 :][: len(answer)]
    behind = scores.max(1) - scores[np.arange(len(answer)), answer]
    print(
        f"  {np.sum(behind == 0)} of our {len(answer)} greedy tokens are llama.cpp's choice too; "
        f"none is more than {behind.max():.2f} below its best logit"
    )


def compare_speed(path, chat):
    peer, tokens, greedy = peer_of(path), chat._tokenizer.encode(TEXT), Sampler.of({}, 1)

    def ours(kept, length, count):
        del chat._decoder.cached[kept:]
        list(chat._tokens_after(tokens[:length], greedy, count))

    def theirs(kept, length, count):
        peer.n_tokens, new = min(kept, peer.n_tokens), None
        for _ in range(count):
            peer.eval(new or tokens[peer.n_tokens : length])
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(peer.ctx, -1), (peer.n_vocab(),))
            new = [int(logits.argmax())]

    for name, work, count, target in [
        ("decoding", (CONTEXT - 1, CONTEXT, TOKENS), TOKENS, 0.8),
        ("prompt", (0, PROMPT, 1), PROMPT, 0.7),
    ]:
        runs = {
            run.__name__: (lambda run=run, work=work: run(*work), timing.nothing) for run in (ours, theirs)
        }
        seconds = timing.alternating(runs, rounds=3, seconds=0.3, pause=0.02)
        print(
            f"  {name}: {count / seconds['ours']:.1f} tokens/s against {count / seconds['theirs']:.1f}, "
            f"{seconds['theirs'] / seconds['ours']:.2f} (target: {target})"
        )


def compare(path, *, with_results):
    if (size := path.stat().st_size) >= 1e9:
        for caches in ("as found", "warm"):
            peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, path]))
            print(f"  peak memory, caches {caches}: {peak / size:.2f} of the file's {size / 1e9:.2f} GB")
    chat = anycl.language.load(path, device="cpu", context=1024)
    if with_results:
        compare_results(path, chat)
    compare_speed(path, chat)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--speed-only", action="store_true")
    parser.add_argument("--enlarged", action="store_true")
    options = parser.parse_args()
    for path in options.files:
        print(path.name)
        with tempfile.TemporaryDirectory() as folder:
            taken = write_enlarged(path, Path(folder, path.name)) if options.enlarged else path
            compare(taken, with_results=not (options.speed_only or options.enlarged))


if __name__ == "__main__":
    main()
