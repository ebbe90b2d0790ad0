"""Describes the public interface: the names of docs/api.md with their signatures, and the commands' flags.

`interface.json` is the release's description. To pin a new release, list its names here, and run
`python -m tests.released.interface` with that release installed.
"""

import enum
import inspect
import json
import pkgutil
from pathlib import Path

import typer.main

import anycl.cli

PINNED = Path(__file__).with_name("interface.json")

# Everything in these modules' `__all__` is public.
MODULES = ["anycl", "anycl.array", "anycl.array.linalg", "anycl.blas", "anycl.sheet", "anycl.onnxruntime"]
MEMBERS = {
    "anycl.array.random": "default_rng",
    "anycl.array.random:Generator": "random uniform standard_normal normal integers permutation",
    "anycl.onnx_backend": "prepare run_model run_node is_compatible supports_device",
    "anycl:Device": "synchronize stats",
    "anycl:Model": "run run_on_device explain map",
    "anycl.sheet:Workbook": "recalculate",
    "anycl.sheet:Results": "explain __getitem__ __iter__ __len__",
    "anycl.array:Array": """T mT device dtype ndim shape size to_device __abs__ __add__ __and__
        __array_namespace__ __bool__ __complex__ __dlpack__ __dlpack_device__ __eq__ __float__ __floordiv__
        __ge__ __getitem__ __gt__ __index__ __int__ __invert__ __le__ __lshift__ __lt__ __matmul__ __mod__
        __mul__ __ne__ __neg__ __or__ __pos__ __pow__ __rshift__ __setitem__ __sub__ __truediv__ __xor__""",
}
_BINARY_OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"
MEMBERS["anycl.array:Array"] += "".join(f" __r{name}__ __i{name}__" for name in _BINARY_OPERATORS.split())
# Users get instances of the other classes from functions, so those constructors are not public.
CONSTRUCTED = {"CellError", "InferenceSession", "SessionOptions", "RunOptions"}


def find(name):
    """The object for "module:attribute.attribute"."""
    return pkgutil.resolve_name(name)


def public_names():
    for module in MODULES:
        for name in find(module).__all__:
            yield f"{module}:{name}"
            if module == "anycl.onnxruntime" and inspect.isclass(owner := find(f"{module}:{name}")):
                members = owner.__members__ if issubclass(owner, enum.Enum) else vars(owner)
                yield from (f"{module}:{name}.{member}" for member in members if member[0] != "_")
    for owner, members in MEMBERS.items():
        yield from (f"{owner}{'.' if ':' in owner else ':'}{member}" for member in members.split())


def _default(value):
    """Plain defaults are pinned by value. Of others, such as sentinels, only that there is one."""
    plain = value is None or isinstance(value, bool | int | float | str | tuple)
    return repr(value) if plain else "..."


def parameters_of(name):
    """Rows of a name, a kind and any default; or None for what users do not call."""
    value = find(name)
    if not callable(value) or (inspect.isclass(value) and value.__name__ not in CONSTRUCTED):
        return None
    parameters = list(inspect.signature(value).parameters.values())
    rows = [
        [each.name, each.kind.name.lower(), *([] if each.default is each.empty else [_default(each.default)])]
        for each in parameters
    ]
    if "." in name.partition(":")[2] and rows and rows[0][0] in ("self", "x"):
        rows = rows[1:]
    if name.endswith("__") and not name.endswith(("__dlpack__", "__array_namespace__")):
        rows = [[row[0], "positional_only", *row[2:]] for row in rows]  # Python passes operands by position
    return rows


def flags_of(command):
    """For each flag, and each argument by its place: what it takes, and its default."""
    group = typer.main.get_command(anycl.cli._application(command))
    flags, place = {}, 0
    for parameter in (group.commands[command] if command else group).params:
        names = parameter.opts
        if parameter.param_type_name == "argument":
            names, place = [f"argument {place}"], place + 1
        default = parameter.default.value if isinstance(parameter.default, enum.Enum) else parameter.default
        for name in names:
            flags[name] = {
                "takes_value": not getattr(parameter, "is_flag", False),
                "repeats": bool(parameter.multiple or parameter.nargs == -1),
                "required": parameter.required,
                "default": default,
            }
    return flags


def _lines(mapping):
    return ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())


if __name__ == "__main__":
    names = {name: parameters_of(name) for name in sorted(set(public_names()))}
    flags = {
        f"{command}:{flag}": description
        for command in ("", *anycl.cli.COMMANDS)
        for flag, description in flags_of(command).items()
    }
    text = f'{{"names": {{\n{_lines(names)}\n}}, "flags": {{\n{_lines(flags)}\n}}}}\n'
    PINNED.write_text(text, encoding="utf-8")
