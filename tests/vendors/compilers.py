"""The GPU vendors' compilers, which need no GPU: installing them, and reading what they make of a kernel."""

import dataclasses
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import platformdirs

FOLDER = Path(platformdirs.user_cache_dir("anycl-vendors", appauthor=False))
_CONDA_PACKAGES = {
    "amd": ["clang=19", "rocm-device-libs=6.4.3"],
    "nvidia": ["cuda-nvdisasm=13", *["cuda-nvcc-tools=13"] * (shutil.which("ptxas") is None)],
}
# These are unpacked and not installed, so that no driver is registered.
_DEBIAN_PACKAGES = {
    "intel": [
        *("intel-opencl-icd", "libigc1", "libigdfcl1", "libigdgmm12"),
        *("libopencl-clang14", "libllvmspirvlib14", "libclang-cpp14", "libllvm14"),
    ],
    "libclc": ["libclc-15"],
}
# NVIDIA's OpenCL front end exists only inside its driver, so clang and libclc write the PTX for ptxas.
_NEEDS = {"amd": ["amd"], "intel": ["intel"], "nvidia": ["amd", "nvidia", "libclc"]}
_CLANG = [FOLDER / "amd/bin/clang", "-x", "cl", "-cl-std=CL1.2", "-O3", "-w", "-S", "-Dasm=__asm__"]
_MISSING_FROM_LIBCLC = """
__attribute__((overloadable, always_inline)) size_t get_global_offset(uint axis) {
    uint offset;
    __asm__("mov.u32 %0, %%envreg0;" : "=r"(offset));
    return offset;
}
"""
_MULTIPLY_ADD = re.compile(
    r"v_(dual_|pk_)?(fma|mad|mac|dot2|wmma|mfma)\w*_b?f(16|32|64)|mad:[hd]?f|dpas|[FDHI]G?[FM]MA"
    r"|v_(dot4|wmma_i32|mfma_i32)|dp4a|IDP"
)


class CompilerError(Exception):
    """A compiler cannot be installed, or it rejected a kernel."""


@dataclasses.dataclass(frozen=True)
class Compiled:
    """What a kernel's machine code uses."""

    registers: int  # of 32 bits, for each work-item
    scratch: int  # bytes of memory that stand in for registers
    local_memory: int
    lanes: int
    waves: float  # that a SIMD holds at once
    instructions: dict[str, int]  # how often each occurs
    main_loop: dict[str, int]  # the same, in the loop with the most multiply-adds

    @property
    def multiply_add_share(self):
        return _multiply_adds(self.main_loop) / max(1, sum(self.main_loop.values()))


def _multiply_adds(counts):
    return sum(count for name, count in counts.items() if _MULTIPLY_ADD.match(name))


def _run(*command, folder=None, **environment):
    run = subprocess.run(
        list(map(str, command)), cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    if run.returncode:
        raise CompilerError(f"{Path(command[0]).name} failed: {(run.stdout + run.stderr)[-2000:]}")
    return run.stdout + run.stderr


def _require(program, purpose):
    if shutil.which(program) is None:
        raise CompilerError(f"{program} is not on the PATH. It is needed to {purpose}.")


def install(vendor):
    """Put a vendor's compiler under FOLDER, unless it is there."""
    for name in _NEEDS[vendor]:
        prefix = FOLDER / name
        if (prefix / ".installed").exists():
            continue
        print(f"Installing the {name} tools in {prefix}", flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        if name in _CONDA_PACKAGES:
            _require("micromamba", "install clang and NVIDIA's tools from conda-forge")
            channel = "--override-channels", "--channel", "conda-forge"
            _run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *_CONDA_PACKAGES[name])
        else:
            _require("apt-get", "download Intel's compiler and libclc, which are Debian 12's packages")
            with tempfile.TemporaryDirectory() as downloads:
                # The system's own lists of packages may be stale or missing, and only root can update them.
                Path(downloads, "partial").mkdir()
                apt = "apt-get", f"-oDir::State::Lists={downloads}", f"-oDir::Cache={downloads}"
                _run(*apt, "update")
                _run(*apt, "download", *_DEBIAN_PACKAGES[name], folder=downloads)
                for package in Path(downloads).glob("*.deb"):
                    _run("dpkg-deb", "--extract", package, prefix)
        (prefix / ".installed").touch()


def _number(pattern, text):
    return sum(map(int, re.findall(pattern, text)))


def _count(listing, instruction, label):
    """The instructions of a whole listing, and of its main loop. The patterns each capture a name."""
    names, labels, loops = [], {}, []
    for line in listing.splitlines():
        if found := re.match(rf"({label}):", line):
            labels[found[1]] = len(names)
        elif found := re.match(instruction, line):
            # RDNA issues two operations as one instruction.
            names += [found[1], *re.findall(r":: (v_dual\w+)", line)]
            loops += [names[labels[to] :] for to in re.findall(label, line) if to in labels]
    # A loop holds all the multiply-adds of those inside it, so the shortest of equals is the inner one.
    main = max(map(Counter, loops), key=lambda loop: (_multiply_adds(loop), -loop.total()), default={})
    return dict(Counter(names)), dict(main)


def _for_amd(chip, folder, resident):
    libraries = f"--rocm-device-lib-path={FOLDER / 'amd/lib/amdgcn/bitcode'}"
    _run(*_CLANG, "-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}", libraries, "kernel.cl", folder=folder)
    listing = (folder / "kernel.s").read_text()
    return Compiled(
        _number(r"\.vgpr_count: +(\d+)", listing),
        _number(r"\.private_segment_fixed_size: +(\d+)", listing),
        _number(r"\.group_segment_fixed_size: +(\d+)", listing),
        _number(r"\.wavefront_size: +(\d+)", listing),
        _number(r"; Occupancy: (\d+)", listing),
        *_count(listing, r"\t([a-z]+_\w+)", r"\.LBB\w+"),
    )


def _for_intel(chip, folder, resident):
    root = FOLDER / "intel/usr"
    _run(
        *(root / "bin/ocloc", "compile", "-file", "kernel.cl", "-device", chip, "--format", "zebin"),
        *("-options", "-cl-std=CL1.2 -w", "-output", "kernel", "-output_no_suffix"),
        folder=folder,
        LD_LIBRARY_PATH=str(root / "lib/x86_64-linux-gnu"),
        IGC_ShaderDumpEnable="1",  # the only way to a listing, as this version's disassembler does not load
        IGC_DumpToCustomDir=str(folder / "dump"),
    )
    binary = (folder / "kernel").read_bytes()
    facts = binary.decode("latin-1")
    lanes = _number(r"simd_size: +(\d+)", facts)
    # The compiler makes several attempts. The one that it kept is the one whose code is in the binary.
    kept = next(path for path in (folder / "dump").glob("*simd*.dat") if path.read_bytes() in binary)
    listing = kept.with_suffix(".asm").read_text()
    (folder / "kernel.s").write_text(listing)
    listing = re.sub(r"\bmad( .*?)(:\w+)", r"mad\2\1", listing)  # so that its name has its type
    file_size, register_bytes = _number(r"grf_count: +(\d+)", facts), 64 if chip == "pvc" else 32
    return Compiled(
        file_size * register_bytes // (4 * lanes),
        _number(r"usage: +\w+\n +size: +(\d+)", facts),
        _number(r"slm_size: +(\d+)", facts),
        lanes,
        (7 if chip in ("skl", "tgllp") else 8) * 128 // file_size,
        *_count(listing, r"(?:\([^)]*\))? +([a-z][\w:]+)", r"\b_\w+_\d+\b|\bBB_\w+|\bL\d+\b"),
    )


def _for_nvidia(chip, folder, resident):
    source = (folder / "kernel.cl").read_text()
    (folder / "kernel.cl").write_text(_MISSING_FROM_LIBCLC + source)
    libclc = FOLDER / "libclc/usr/lib/clc/nvptx64--nvidiacl.bc"
    linking = "-Xclang", "-mlink-builtin-bitcode", "-Xclang", libclc
    _run(*_CLANG, "-target", "nvptx64-nvidia-nvcl", "-march=sm_75", *linking, "kernel.cl", folder=folder)
    # The runtime makes the same edits. See runtime/programs.py.
    ptx = (folder / "kernel.s").read_text().replace("//LATE ", "")
    ptx = re.sub(r"\.version .*\n\.target \w+", f".version 8.7\n.target {chip}", ptx)
    group_size = _number(r"reqd_work_group_size\((\d+)", source)
    directives = "".join(dict.fromkeys(re.findall(r"//HEAD ([^\n]*\n)", ptx)))
    ptx = re.sub(r"(\.entry [^)]*\)\n)", rf"\1.reqntid {group_size}, 1, 1\n{directives}", ptx)
    (folder / "kernel.ptx").write_text(ptx)
    tools = FOLDER / "nvidia/bin"
    most_registers = min(255, 65536 // (max(resident, 1) * group_size) // 8 * 8)
    options = ["-v", "-arch", chip, *[f"-maxrregcount={most_registers}"] * bool(resident)]
    log = _run(shutil.which("ptxas") or tools / "ptxas", *options, "kernel.ptx", "-o", "cubin", folder=folder)
    listing = _run(tools / "nvdisasm", "--print-code", "cubin", folder=folder)
    (folder / "kernel.s").write_text(listing)
    registers, local_memory = _number(r"Used (\d+) registers", log), _number(r"(\d+) bytes smem", log)
    warps, shared_kib = {"sm_75": (32, 64), "sm_90a": (64, 228)}.get(chip, (48, 100))
    each = -(-group_size // 32)
    groups = min(
        warps // each, 2048 // (-(-registers // 8) * 8 * each), shared_kib * 1024 // (local_memory + 1)
    )
    return Compiled(
        registers,
        _number(r"(\d+) bytes stack frame", log),
        local_memory,
        32,
        groups * each / 4,
        *_count(listing, r"\s+/\*\w+\*/\s+(?:@\S+ )?([A-Z]\w+)", r"\.L_x_\d+"),
    )


def vendor_of(chip):
    return "amd" if chip.startswith("gfx") else "nvidia" if chip.startswith("sm_") else "intel"


def compile_kernel(text, chip, resident=0, keep=None):
    """Compile a program of one kernel. Its source and its listing are left in the folder `keep`."""
    key = hashlib.sha256(repr((text, chip, resident, Path(__file__).read_text())).encode()).hexdigest()
    cached = FOLDER / "results" / f"{key}.json"
    if cached.exists() and keep is None:
        return Compiled(**json.loads(cached.read_text()))
    compiler = {"amd": _for_amd, "intel": _for_intel, "nvidia": _for_nvidia}[vendor_of(chip)]
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as name:
        folder = Path(name)
        (folder / "kernel.cl").write_text(text)
        compiled = compiler(chip, folder, resident)
        if keep is not None:
            shutil.copytree(folder, keep, ignore=shutil.ignore_patterns("dump"), dirs_exist_ok=True)
        (folder / "result").write_text(json.dumps(dataclasses.asdict(compiled)))
        (folder / "result").replace(cached)
    return compiled
