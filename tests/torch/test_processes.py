"""What needs processes of its own: imports, and DistributedDataParallel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

import anycl.torch  # noqa: F401

STEPS, PROCESSES = 3, 2


def test_importing_anycl_leaves_torch_alone_and_other_releases_are_refused():
    program = """
import sys, types, anycl, anycl.array, anycl.model, anycl.nn
assert "torch" not in sys.modules
sys.modules["torch"] = types.SimpleNamespace(__version__="2.9.1+cpu")
import anycl.torch
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "anycl works with PyTorch 2.11 to 2.13, and this is 2.9.1+cpu" in errors


def test_the_readmes_example(tmp_path):
    text = (Path(__file__).parents[2] / "README.md").read_text()
    (example,) = [code for code in re.findall(r"```python\n(.*?)```", text, re.S) if "anycl.torch" in code]
    done = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 0.1


def trained(device, rank=None):
    """All but the first process start from other weights, which DistributedDataParallel must replace."""
    torch.manual_seed(rank or 0)
    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).to(device)
    forward = module if rank is None else nn.parallel.DistributedDataParallel(module)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    for batch in torch.randn(STEPS, PROCESSES, 5, 4, generator=torch.Generator().manual_seed(7)).to(device):
        optimizer.zero_grad()
        forward(batch if rank is None else batch[rank]).square().mean().backward()
        optimizer.step()
    return module.cpu().state_dict()


def test_two_processes_end_as_one_does_on_the_joined_batches(tmp_path):
    workers = [
        subprocess.Popen([sys.executable, __file__, str(rank), str(tmp_path)], env=os.environ | LOOPBACK)
        for rank in range(PROCESSES)
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0] * PROCESSES
    finally:
        for worker in workers:
            worker.kill()
    for rank in range(PROCESSES):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), trained("cpu"))


LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}

if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=PROCESSES, rank=rank)
    torch.save(trained("anycl", rank), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
