"""The time from starting `anycl chat` to the first text of its answer, with warm caches.

python benchmarks/first_token.py [MODEL] [OPTIONS OF anycl chat]
"""

import compileall
import subprocess
import sys
from importlib.util import find_spec

import timing

SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def main():
    arguments = sys.argv[1:] or [SMOLLM2]
    command = [sys.executable, "-m", "anycl", "chat", *arguments, "What is the capital of France?"]
    compileall.compile_dir(find_spec("anycl").submodule_search_locations[0], quiet=2)  # as pip does
    subprocess.run([*command, "--max-tokens", "16"], check=True)

    def start():
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            if not process.stdout.read(1):
                raise SystemExit("There was no answer.")
            process.kill()

    seconds = timing.alternating({"anycl": (start, timing.nothing)}, rounds=3, seconds=0)["anycl"]
    print(f"The first token comes after {seconds:.2f} s (target for SmolLM2: 2 s)")


if __name__ == "__main__":
    main()
