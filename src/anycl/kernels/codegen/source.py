"""Turns a kernel's parts into text that can share a program with any other kernel."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import blake2b
from pathlib import Path
from string import Template

from anycl.kernels.codegen.c_types import vector_of
from anycl.runtime import KernelSource

_TYPES = r"(u?(?:char|short|int|long)|float|double)(2|4|8|16)?"
_OWN_NAME = re.compile(r"^(?:INLINE|APART) [\w *]+?(\w+)\(|^\} (\w+);", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
_BODY = "KERNEL(PARAMETERS) {"
_CPU_ENTRY = re.compile(r"^kernel __attribute__.*?^}$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Signature:
    """Each parameter's type and name. The numbers arrive as the members of one struct."""

    buffers: tuple[tuple[str, str], ...]
    numbers: tuple[tuple[str, str], ...]
    spare_bytes: int  # after the numbers, up to the struct's alignment
    group_size: int
    has_rounds: bool
    lanes: int = 0  # that it requires of its sub-groups, if any

    def header(self, *more: tuple[str, str]) -> str:
        parameters = [*self.buffers, *[(f"const {kind}", name) for kind, name in self.numbers], *more]
        parameters += [("const int", "this_round")] * self.has_rounds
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
        last = ", const int this_round" * self.has_rounds
        lanes = f", intel_reqd_sub_group_size({self.lanes})" * bool(self.lanes)
        return (
            f"kernel __attribute__((reqd_work_group_size({self.group_size}, 1, 1){lanes}))\n"
            f"void {function}({buffers}const Numbers all_numbers{last}) {{  //START"
        ) + "".join(f"\n    const {kind} {name} = all_numbers.{name};" for kind, name in self.numbers)


@dataclass(frozen=True)
class Body:
    """A kernel's definitions, functions and templates, which may become a kernel or a link of a chain."""

    signature: Signature
    text: str


@lru_cache(maxsize=1024)
def interned(body: Body) -> Body:
    """The first of all equal bodies, so that a plan does not keep a copy of the text for each layer."""
    return body


@cache
def template(name: str) -> str:
    return (Path(__file__).parents[1] / f"{name}.cl").read_text(encoding="utf-8")


@cache
def _library(file: str = "functions") -> dict[str, Template]:
    paragraphs = template(f"codegen/{file}").split("\n\n")[1:]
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


def _add_library_functions(text: str, uses_work_groups: bool, found: dict[str, str]) -> None:
    for name, element, lanes in _library_call().findall(text):
        full_name, width = f"{name}_{element}{lanes}", int(lanes or 1)
        if full_name not in found and not re.search(rf"INLINE \w+ {full_name}\(", text):
            types = {word.upper(): vector_of(word, width) for word in ("int", "uint", "ushort")}
            flags = {"IS_DOUBLE": int(element == "double"), "USES_WORK_GROUPS": int(uses_work_groups)}
            flags["IS_FLOAT"] = int(element == "float")
            values = (
                types | flags | {"NAME": name, "T": element + lanes, "E": element, "W": width, "N": lanes}
            )
            values["EACH_LANE"] = " ".join(f"LANE(s{lane:x}, {lane})" for lane in range(width))
            body = _library()[name].substitute(values)
            if (
                element == "float"
                and not uses_work_groups
                and (faster := _library("cpu_functions").get(name))
            ):
                body = f"#if HAS_FP64\n{faster.substitute(values)}\n#else\n{body}\n#endif"
            _add_library_functions(body, uses_work_groups, found)
            found[full_name] = f"#ifndef HAS_{full_name}\n#define HAS_{full_name}\n{body}\n#endif\n"


def _library_for(text: str, uses_work_groups: bool) -> str:
    library: dict[str, str] = {}
    _add_library_functions(text, uses_work_groups, library)
    return "".join(library.values())


def named(family: str, *parts: object) -> str:
    return f"{family}_{blake2b(repr(parts).encode(), digest_size=8).hexdigest()}"


def _confined(name: str, text: str) -> str:
    """Put `name` before the text's own functions and types, and end its macros with it."""
    own_names = dict.fromkeys(function or struct for function, struct in _OWN_NAME.findall(text))
    text = "".join(f"#define {own} {name}_{own}\n" for own in own_names) + text
    return text + "\n" + "".join(f"#undef {macro}\n" for macro in dict.fromkeys(_MACRO.findall(text)))


@lru_cache(maxsize=1024)
def assemble(
    family: str, body: Body, uses_work_groups: bool, standalone: bool, resident: int
) -> KernelSource:
    """A kernel that is named after a digest of its text."""
    signature = body.signature
    text = signature.header() + body.text
    library = _library_for(text, uses_work_groups)
    name = named(family, library, text, resident)
    if uses_work_groups:
        text = text.replace(_BODY, signature.opening(name))
    else:
        # PoCL compiles three copies of a kernel's own code, but only one of a function that it calls.
        start = f"static __attribute__((noinline)) void {name}_body(const INDEX this_group, PARAMETERS) {{"
        call = f"{name}_body(GROUP_INDEX, ARGUMENTS);"
        text = f"{text.replace(_BODY, start)}\n{signature.opening(name)}\n    {call}\n}}"
    standalone &= uses_work_groups  # a CPU's compiler takes as long to start a program as to compile a kernel
    return KernelSource(
        name, library + _confined(name, text), signature.group_size, standalone, resident=resident
    )


def body_of(source: KernelSource) -> str:
    """A CPU kernel's text without the kernel itself, which only calls the function `name`_body."""
    return _CPU_ENTRY.sub("", source.text)


@lru_cache(maxsize=256)
def link_source(body: Body, uses_work_groups: bool) -> tuple[str, str]:
    """The name and text of a function that does one group's work, in the local memory that it is given.

    The constant `name`_chunks says how much of that it needs.
    """
    header = body.signature.header(
        ("const int", "this_group"), ("local uint4 *const", "pool"), ("const bool", "is_early")
    )
    text = f"#define IS_LINK\n{header}{body.text}"
    library = _library_for(text, uses_work_groups)
    name = named("link", library, text)
    start = f"static inline __attribute__((always_inline)) void {name}(PARAMETERS) {{"
    text = text.replace(_BODY, f"{start}\n#ifndef HAS_PREPARATION\n    if (is_early) return;\n#endif")
    text = _confined(name, f"{text}\nenum {{ {name}_chunks = LOCAL_CHUNKS }};")
    return (
        name,
        f"{library}#ifndef HAS_{name}\n#define HAS_{name}\n{text}#endif\n",
    )  # bundles may share a program
