"""Builds kernels, and finds them again in memory or on disk.

On disk a program's binary is one entry, and each of its kernels has a small entry that names it. A kernel
is therefore found whatever it was first built with.
"""

import json
import logging
import math
import platform
import re
import threading
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

from anycl.errors import DeviceError
from anycl.runtime import disk_cache
from anycl.runtime.capabilities import Capabilities, local_memory_overcount
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.opencl import Kernel, build_program, cl, create_program
from anycl.runtime.prelude import BUILD_OPTIONS, prelude
from anycl.runtime.progress import Stage
from anycl.runtime.source import (
    BuildError,
    KernelDescription,
    KernelLimitError,
    KernelSource,
    Parameter,
)

_log = logging.getLogger(__name__)
_LATE = "//LATE "  # starts an instruction that the driver's own target rejects
# Such a kernel is assembled twice. Ending it at its start the first time leaves almost nothing to assemble.
_START, _EARLY_END = "//START", "exit; //EARLY"
_DIRECTIVE = re.compile(rb"//HEAD ([^\n]*\n)")  # belongs before the body of the program's one kernel
_NVIDIA_REGISTERS = 65536
_BUILD_THREADS = 6
_MOST_KERNELS = 24  # in a program, as PoCL copies the whole of it for each one


def compile_program(context: Any, device: Any, text: str, options: str = BUILD_OPTIONS) -> Any:
    program = create_program(context, device, text)
    try:
        return build_program(program, device, options)
    except cl.Error as error:
        log = str(program.get_build_info(device, cl.program_build_info.LOG)).strip()
        name = device.get_info(cl.device_info.NAME).strip()
        raise BuildError(f"{name} cannot build a kernel: {log or error}", log) from None


def _binary(program: Any, device: Any) -> bytes:
    index = program.get_info(cl.program_info.DEVICES).index(device)
    return bytes(program.get_info(cl.program_info.BINARIES)[index])


def _compile_for_hopper(context: Any, device: Any, source: str, options: str) -> Any:
    """NVIDIA's driver builds for sm_90, which lacks wgmma, but it loads PTX text that names sm_90a."""
    program = compile_program(
        context, device, source.replace(_START, f'asm volatile("{_EARLY_END}");'), options
    )
    text = _binary(program, device)
    for old, new in ((_LATE, ""), (_EARLY_END, ""), (".target sm_90", ".target sm_90a")):
        text = text.replace(old.encode(), new.encode())
    directives = b"".join(dict.fromkeys(_DIRECTIVE.findall(text)))
    text = re.sub(rb"\.reqntid[^\n]*\n", lambda size: size[0] + directives, text)
    return build_program(create_program(context, device, text), device, options)


def _parameters(program: Any, function: str) -> list[Parameter]:
    """Drivers know these only for a program that was built from source."""
    functions = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
    if function not in functions:
        defined = ", ".join(filter(None, functions)) or "none"
        raise BuildError(f"The source has no kernel named {function!r}. Its kernels: {defined}")
    kernel, spaces = Kernel(program, function), cl.kernel_arg_address_qualifier
    space_names = {spaces.GLOBAL: "global", spaces.CONSTANT: "constant", spaces.LOCAL: "local"}
    parameters = []
    for index in range(kernel.num_args):
        name, type_name, address, qualifiers = (
            kernel.argument_info(index, query)
            for query in ("NAME", "TYPE_NAME", "ADDRESS_QUALIFIER", "TYPE_QUALIFIER")
        )
        space = space_names.get(address, "private")
        read_only = space != "global" or bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
        parameters.append(Parameter(name, type_name.strip("* "), space, read_only))
    return parameters


class Programs:
    """The kernels of one context under one prelude."""

    def __init__(self, context: Any, device: Any, facts: DeviceFacts, capabilities: Capabilities) -> None:
        self.builds = 0
        self._context = context
        self._device = device
        self._facts = facts
        self._capabilities = capabilities
        self._prelude = prelude(capabilities)
        # A stale binary may load and then misbehave, so everything that could change it is in the key.
        self._toolchain = (
            (facts.identity, facts.simd),
            (platform.system(), platform.machine(), platform.mac_ver()[0]),
            self._prelude,
        )
        self._kernels: dict[str, tuple[Any, KernelDescription]] = {}  # with its program
        self._loaded: dict[str, Any] = {}
        self._lock = threading.RLock()

    def build(self, sources: Iterable[KernelSource]) -> None:
        sources = list(sources)
        with self._lock:
            unseen = {source.name: source for source in sources if source.name not in self._kernels}
            missing = [source for source in unseen.values() if not self._load(source)]
            small = [source for source in missing if not source.standalone]
            batches = [[source] for source in missing if source.standalone]
            batches += [small[first : first + _MOST_KERNELS] for first in range(0, len(small), _MOST_KERNELS)]
            if missing:
                self._compile_all(batches, len(missing))
        for source in sources:
            self._check_limits(source)

    def kernel(self, source: KernelSource) -> Any:
        """A new kernel object."""
        self.build([source])
        return Kernel(self._kernels[source.name][0], source.user_function or source.name)

    def describe(self, source: KernelSource) -> KernelDescription:
        self.build([source])
        return self._kernels[source.name][1]

    def _options(self, source: KernelSource) -> str:
        options = [BUILD_OPTIONS]
        if source.user_function:
            options.append("-cl-kernel-arg-info")
        if source.resident and self._facts.driver == "nvidia":
            registers = min(255, _NVIDIA_REGISTERS // (source.resident * source.group_size) // 8 * 8)
            options.append(f"-cl-nv-maxrregcount={registers}")
        if self._facts.driver == "oclgrind":
            options.append("-cl-opt-disable")  # it reads an optimised vector of booleans as 255s
            options.append("-Drestrict=")  # it lacks the intrinsic that inlining such a parameter leaves
        return " ".join(options)

    def _entry(self, source: KernelSource) -> str:
        return disk_cache.entry_name(
            "kernel", self._toolchain, self._options(source), source.name, source.user_function, source.text
        )

    def _load(self, source: KernelSource) -> bool:
        reference = disk_cache.read(self._entry(source))
        if reference is None:
            return False
        entry, parameters = json.loads(reference)
        try:
            if entry not in self._loaded:
                binary = disk_cache.read(entry)
                if binary is None:
                    return False
                program = create_program(self._context, self._device, binary)
                self._loaded[entry] = build_program(program, self._device, self._options(source))
            self._register(self._loaded[entry], source, [Parameter(*fields) for fields in parameters])
        except cl.Error as error:
            _log.info("The driver rejected the cached binary of %s: %s", source.name, error)
            return False
        return True

    def _compile_all(self, batches: list[list[KernelSource]], total: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        # Only NVIDIA's compiler is known both to gain from threads and to bear them.
        threads = min(len(batches), _BUILD_THREADS) if self._facts.driver == "nvidia" else 1
        pool = ThreadPoolExecutor(threads)
        try:
            with Stage("building kernels", total) as stage:
                built = (pool.map if threads > 1 else map)(self._compile, batches)
                for batch, _ in zip(batches, built, strict=True):
                    self.builds += len(batch)
                    stage.advance(len(batch))
        finally:
            pool.shutdown(cancel_futures=True)

    def _compile(self, batch: list[KernelSource]) -> None:
        text = self._prelude + "".join(f'#line 1 "{source.name}"\n{source.text}\n' for source in batch)
        _log.debug("Building %s", ", ".join(source.name for source in batch))
        try:
            options = self._options(batch[0])
            if self._capabilities.inline_ptx and not batch[0].user_function and _LATE in text:
                program = _compile_for_hopper(self._context, self._device, text, options)
            else:
                program = compile_program(self._context, self._device, text, options)
            for source in batch:
                parameters = _parameters(program, source.user_function) if source.user_function else []
                self._register(program, source, parameters)
        except cl.Error as error:
            raise DeviceError(f"{self._facts.name} cannot build {batch[0].name}: {error}") from error
        self._store(program, text, batch)

    def _store(self, program: Any, text: str, batch: list[KernelSource]) -> None:
        try:
            binary = _binary(program, self._device)
        except cl.Error as error:
            _log.info("The driver gave no binary to cache: %s", error)
            return
        entry = disk_cache.entry_name("program", self._toolchain, self._options(batch[0]), text)
        if binary and disk_cache.write(entry, binary):
            for source in batch:
                parameters = [astuple(parameter) for parameter in self._kernels[source.name][1].parameters]
                disk_cache.write(self._entry(source), json.dumps([entry, parameters]).encode())

    def _created(self, program: Any, source: KernelSource) -> Any:
        try:
            return Kernel(program, source.user_function or source.name)
        except cl.Error as error:
            if error.code != cl.status_code.INVALID_KERNEL:
                raise
            # Apple's driver finishes compiling only now, and so refuses a kernel that is too large.
            message = f"{self._facts.name} built the kernel {source.name}, but refuses it: {error}"
            raise KernelLimitError(message, source, max(1, source.group_size // 2)) from error

    def _register(self, program: Any, source: KernelSource, parameters: list[Parameter]) -> None:
        kernel = self._created(program, source)
        group_limit = kernel.group_info(self._device, "WORK_GROUP_SIZE")[0]
        local_memory = kernel.group_info(self._device, "LOCAL_MEM_SIZE")[0]
        required_group = kernel.group_info(self._device, "COMPILE_WORK_GROUP_SIZE")
        if self._facts.driver == "nvidia":
            # It may answer 256 for any kernel, yet fits a kernel to the group that it requires.
            group_limit = max(group_limit, math.prod(required_group))
        description = KernelDescription(
            min(group_limit, self._capabilities.max_group_size),
            local_memory // local_memory_overcount(self._facts),
            required_group,
            tuple(parameters),
        )
        self._kernels[source.name] = program, description

    def _check_limits(self, source: KernelSource) -> None:
        built = self._kernels[source.name][1]
        if source.group_size > built.group_limit:
            raise KernelLimitError(
                f"{self._facts.name} runs the kernel {source.name} in groups of at most {built.group_limit} "
                f"work-items, not {source.group_size}",
                source,
                built.group_limit,
            )
        # NVIDIA's driver counts bytes of its own, allows more than it reports, and refuses the rest cleanly.
        if built.local_memory > self._capabilities.local_memory and not self._capabilities.inline_ptx:
            raise KernelLimitError(
                f"The kernel {source.name} needs {built.local_memory:,} bytes of local memory, and "
                f"{self._facts.name} has {self._capabilities.local_memory:,}",
                source,
                max(1, source.group_size // 2),
            )
