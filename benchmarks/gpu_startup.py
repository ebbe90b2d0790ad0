"""A new process's first result, with every cache empty, the driver's too, for gpu_networks.py's networks.

python benchmarks/gpu_startup.py [--precisions native,float16]
"""

import argparse
import compileall
import tempfile
from pathlib import Path

from gpu_networks import exported
from startup import run
from timing import require_close

import anycl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--precisions", default="native,float16")
    options = parser.parse_args()
    compileall.compile_dir(Path(anycl.__file__).parent, quiet=1)  # as pip leaves it
    model = options.model, exported(options.model)
    for precision in options.precisions.split(","):
        with tempfile.TemporaryDirectory() as folder:
            peer = run("onnxruntime", *model, Path(folder))
            cold, warm = (run("anycl", *model, Path(folder), precision=precision) for _ in range(2))
        require_close("anycl", cold.result, peer.result, 1e-4 if precision == "native" else 1e-2)
        print(
            f"{options.model} in {precision} on {cold.device}: cold {cold.seconds:.2f} s, "
            f"warm {warm.seconds:.2f} s; {peer.device} on the CPU {peer.seconds:.2f} s"
        )


if __name__ == "__main__":
    main()
