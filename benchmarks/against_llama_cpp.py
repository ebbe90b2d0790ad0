"""GGUF files on the CPU against llama.cpp: tokens, perplexity, speed and peak memory.

python benchmarks/against_llama_cpp.py [--speed-only] FILE.gguf ...

It needs llama-cpp-python, built for this processor. Both use every core.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import llama_cpp
import numpy as np
import timing

import anycl.language
from anycl.language.sampling import Sampler

TEXT = (Path(__file__).parents[1] / "LICENSE").read_text()
ODD_TEXT = " Naïve café, 12345.678 km\t—\n\n  日本語 🦙!  It's   x=y+1;\r\n"
PROMPT, CONTEXT, TOKENS = 256, 128, 16
_PEAK = """
import resource, sys, anycl.language
chat = anycl.language.load(sys.argv[1], device="cpu", context=1024)
"".join(chat.generate("Once upon a time " * 40, max_tokens=4))
print(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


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
    answer = peer.create_chat_completion(messages, temperature=0, max_tokens=32)["choices"][0]["message"]
    found = "".join(chat.generate(messages, temperature=0, max_tokens=32))
    print(f"  greedy answer {found!r}: {'equal' if found == answer['content'] else answer['content']}")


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--speed-only", action="store_true", help="as for a model with random weights")
    options = parser.parse_args()
    for path in options.files:
        print(path.name)
        if (size := path.stat().st_size) >= 1e9:  # first, since a child's peak starts at its parent's
            peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, path]))
            print(f"  peak memory {peak / 1e9:.2f} GB, {peak / size:.2f} of the file (target: 1.4)")
        chat = anycl.language.load(path, device="cpu", context=1024)
        if not options.speed_only:
            compare_results(path, chat)
        compare_speed(path, chat)


if __name__ == "__main__":
    main()
