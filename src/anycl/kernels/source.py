"""Turns a kernel's parts into text that can share a program with any other kernel."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import blake2b
from importlib import resources
from string import Template

from anycl.kernels.c_types import vector_of
from anycl.runtime import KernelSource

_TYPES = r"(u?(?:char|short|int|long)|float|double)(2|4|8|16)?"
_OWN_NAME = re.compile(r"^INLINE [\w *]+?(\w+)\(|^\} (\w+);", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
_BODY = "KERNEL(PARAMETERS) {"


@dataclass(frozen=True)
class Signature:
    """Each parameter's type and name. The numbers arrive as the members of one struct."""

    buffers: tuple[tuple[str, str], ...]
    numbers: tuple[tuple[str, str], ...]
    spare_bytes: int  # after the numbers, up to the struct's alignment
    group_size: int

    def header(self) -> str:
        parameters = [*self.buffers, *[(f"const {kind}", name) for kind, name in self.numbers]]
        declared = ", \\\n    ".join(f"{kind} {name}" for kind, name in parameters)
        members = "".join(f"    {kind} {name};\n" for kind, name in self.numbers)
        # Drivers disagree on whether a struct's size includes its padding, so it has none.
        members += "".join(f"    char spare{number};\n" for number in range(self.spare_bytes))
        return (
            f"#define PARAMETERS {declared}\n#define ARGUMENTS {', '.join(name for _, name in parameters)}\n"
            f"typedef struct {{\n{members}}} Numbers;\n"
        )

    def opening(self, function: str) -> str:
        """The start of the kernel's own function, which gives each number its name."""
        buffers = "".join(f"{kind} {name}, " for kind, name in self.buffers)
        return (
            f"kernel __attribute__((reqd_work_group_size({self.group_size}, 1, 1)))\n"
            f"void {function}({buffers}const Numbers all_numbers) {{"
        ) + "".join(f"\n    const {kind} {name} = all_numbers.{name};" for kind, name in self.numbers)


@cache
def template(name: str) -> str:
    return resources.files("anycl.kernels").joinpath(f"{name}.cl").read_text(encoding="utf-8")


@cache
def _library(file: str = "functions") -> dict[str, Template]:
    paragraphs = template(file).split("\n\n")[1:]
    library: dict[str, Template] = {}
    for paragraph in paragraphs:
        heading = paragraph.splitlines()[0]
        names = heading.partition("//")[2].split() or re.findall(r"(\w+)_\$T\(", heading)
        library |= dict.fromkeys(names, Template(paragraph))
    return library


@cache
def _library_call() -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(_library())})_{_TYPES}\b")


def calls_library(form: str) -> bool:
    """Whether a scalar function's C form names a function of functions.cl."""
    return any(name in _library() for name in re.findall(r"(\w+)_\{T\}", form))


def _add_library_functions(text: str, cooperative: bool, found: dict[str, str]) -> None:
    for name, element, lanes in _library_call().findall(text):
        full_name, width = f"{name}_{element}{lanes}", int(lanes or 1)
        if full_name not in found and not re.search(rf"INLINE \w+ {full_name}\(", text):
            types = {word.upper(): vector_of(word, width) for word in ("int", "uint", "ushort")}
            flags = {"IS_DOUBLE": int(element == "double"), "COOPERATIVE": int(cooperative)}
            values = (
                types | flags | {"NAME": name, "T": element + lanes, "E": element, "W": width, "N": lanes}
            )
            body = _library()[name].substitute(values)
            if element == "float" and not cooperative and (faster := _library("cpu_functions").get(name)):
                body = f"#if HAS_FP64\n{faster.substitute(values)}\n#else\n{body}\n#endif"
            _add_library_functions(body, cooperative, found)
            found[full_name] = f"#ifndef HAS_{full_name}\n#define HAS_{full_name}\n{body}\n#endif\n"


@lru_cache(maxsize=1024)
def assemble(
    family: str, signature: Signature, text: str, cooperative: bool, standalone: bool, resident: int
) -> KernelSource:
    """Name the kernel, and its own functions and types, after a digest of `text`, and confine its macros."""
    library: dict[str, str] = {}
    text = signature.header() + text
    _add_library_functions(text, cooperative, library)
    shared = "".join(library.values())
    name = f"{family}_{blake2b(repr((shared, text, resident)).encode(), digest_size=8).hexdigest()}"
    own_names = dict.fromkeys(function or struct for function, struct in _OWN_NAME.findall(text))
    if cooperative:
        text = text.replace(_BODY, signature.opening(name))
    else:
        # PoCL compiles three copies of a kernel's own code, but only one of a function that it calls.
        body = f"static __attribute__((noinline)) void {name}_body(const INDEX this_group, PARAMETERS) {{"
        call = f"{name}_body(GROUP_INDEX, ARGUMENTS);"
        text = f"{text.replace(_BODY, body)}\n{signature.opening(name)}\n    {call}\n}}"
    text = "".join(f"#define {own} {name}_{own}\n" for own in own_names) + text
    ending = "".join(f"#undef {macro}\n" for macro in dict.fromkeys(_MACRO.findall(text)))
    standalone &= cooperative  # a CPU's compiler takes as long to start a program as to compile a kernel
    return KernelSource(
        name, f"{shared}{text}\n{ending}", signature.group_size, standalone, resident=resident
    )
