"""The API reference, read from the public names, signatures and docstrings of the installed package."""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from typing import Any, NamedTuple

import steersman

MODULES = ("steersman", *sorted(f"steersman.{name}" for name in (*steersman.PUBLIC_MODULES, "replay.samplers")))


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple["Entry", ...] = ()
    options: tuple[tuple[str, str, str], ...] = ()  # name, default and meaning


def read_reference() -> list[Entry]:
    return [_module(importlib.import_module(name)) for name in MODULES]


def _module(module: Any) -> Entry:
    members = (_entry(f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    return Entry(module.__name__, "", inspect.getdoc(module) or "", tuple(members))


def _entry(name: str, thing: Any) -> Entry:
    if thing.__module__ == "steersman.agents":  # another agent with other defaults, which has no source of its own
        return Entry(name, f"class {thing.__name__}({thing.__base__.__name__})", thing.__doc__)
    # The source has the annotations as they were written, where the objects have long, expanded ones.
    source = textwrap.dedent(inspect.getsource(thing))
    node = ast.parse(source).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    if isinstance(node, ast.FunctionDef):
        return _function(name, node, source)
    methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
    methods = [each for each in methods if f"{each.name}.setter" not in map(ast.unparse, each.decorator_list)]
    public = [_function(f"{name}.{each.name}", each, source) for each in methods if not each.name.startswith("_")]
    declared = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    options = {f.name: (f.name, repr(f.default), f.metadata["meaning"]) for f in declared if "meaning" in f.metadata}
    lines = [f"class {node.name}({', '.join(map(ast.unparse, node.bases))})".removesuffix("()")]
    constructors = [_function(name, each, source) for each in methods if each.name == "__init__"]
    lines += [line for each in constructors for line in each.signature.split("\n")]
    fields = [child for child in node.body if isinstance(child, ast.AnnAssign)]
    lines += [
        ast.unparse(field) for field in fields if (own := ast.unparse(field.target)) not in options and own[0] != "_"
    ]
    return Entry(name, "\n    ".join(lines), ast.get_docstring(node) or "", tuple(public), tuple(options.values()))


def _function(name: str, node: ast.FunctionDef, source: str) -> Entry:
    first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    header = "\n".join(line[node.col_offset :] for line in source.split("\n")[first - 1 : node.body[0].lineno - 1])
    return Entry(name, re.sub(r"\s*#.*", "", header).rstrip(":\n"), ast.get_docstring(node) or "")
