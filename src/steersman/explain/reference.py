"""The API reference, read from the public names, signatures and docstrings of the installed package.

An argument or a field is explained by the docstring that names it in backticks, or else by its `option`, by `SHARED`,
or by the comment at the end of the field's line.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import steersman
from steersman.explain.glossary import SHARED
from steersman.nodes import Node

MODULES = ("steersman", *sorted(f"steersman.{name}" for name in (*steersman.PUBLIC_MODULES, "replay.samplers")))


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple["Entry", ...] = ()
    options: tuple[tuple[str, str, str], ...] = ()  # name, default and meaning
    arguments: tuple[tuple[str, str], ...] = ()  # name and meaning, or "", of the others that `doc` does not name

    @property
    def title(self) -> str:
        """The name without its module, as in `Agent.learn`. A module keeps its whole name."""
        module = max((name for name in MODULES if f"{self.name}.".startswith(f"{name}.")), key=len, default="")
        return self.name.removeprefix(f"{module}.")


def read_reference() -> list[Entry]:
    modules = {name: importlib.import_module(name) for name in MODULES}
    public = {name: {each: getattr(module, each) for each in module.__all__} for name, module in modules.items()}
    listed = {thing for things in public.values() for thing in things.values()}
    members = {
        name: [read_entry(f"{name}.{each}", public[name][each], listed) for each in public[name]] for name in public
    }
    return [Entry(name, "", inspect.getdoc(module) or "", tuple(members[name])) for name, module in modules.items()]


def read_entry(name: str, thing: Any, listed: Collection[Any] = ()) -> Entry:
    """That of a function or a class. `listed` is all that the reference has."""
    if thing.__module__ == "steersman.agents":  # another agent with other defaults, which has no source of its own
        return Entry(name, f"class {thing.__name__}({thing.__base__.__name__})", thing.__doc__)
    # The source has the annotations as they were written, where the objects have long, expanded ones.
    source = textwrap.dedent(inspect.getsource(thing))
    node = ast.parse(source).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    doc, shared = ast.get_docstring(node) or "", _shared(thing)
    if isinstance(node, ast.FunctionDef):
        return Entry(name, _signature(node, source), doc, arguments=_meanings(_parameters(node), doc, shared))
    methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
    methods = [each for each in methods if f"{each.name}.setter" not in map(ast.unparse, each.decorator_list)]
    members = [
        Entry(
            f"{name}.{each.name}", _signature(each, source), text, arguments=_meanings(_parameters(each), text, shared)
        )
        for each in methods
        if (text := _method_doc(thing, each.name, listed)) is not None
    ]
    declared = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    options = {f.name: (f.name, repr(f.default), f.metadata["meaning"]) for f in declared if "meaning" in f.metadata}
    fields = {ast.unparse(child.target): child for child in node.body if isinstance(child, ast.AnnAssign)}
    fields = {own: field for own, field in fields.items() if own not in options and own[0] != "_"}
    lines = [f"class {node.name}({', '.join(map(ast.unparse, node.bases))})".removesuffix("()")]
    taken = vars(thing).get("arguments", "").split()  # Dopamine's agents name theirs, and share one constructor
    if taken:
        lines += textwrap.wrap(f"def __init__(self, {', '.join(taken)})", 96, subsequent_indent="    ")
    for constructor in (each for each in methods if each.name == "__init__"):
        lines += _signature(constructor, source).split("\n")
        taken += _parameters(constructor)
    lines += map(ast.unparse, fields.values())
    comments = {own: _comment(field, source) for own, field in fields.items()}
    arguments = _meanings([*taken, *fields], doc, comments | shared)
    return Entry(name, "\n    ".join(lines), doc, tuple(members), tuple(options.values()), arguments)


def _method_doc(kind: type, name: str, listed: Collection[Any]) -> str | None:
    """Its own docstring, or that of the method it overrides. None leaves the method out of the reference.

    Beside private ones, two kinds are left out unless they have a docstring, since no user calls them: the hooks of
    another library, and those steps of an algorithm or of its parts that no listed class describes.
    """
    if name.startswith("_"):
        return None
    owners = [base for base in kind.__mro__ if name in vars(base)]
    ours = [base for base in owners if base.__module__.split(".")[0] == kind.__module__.split(".")[0]]
    is_part = issubclass(kind, Node)
    for base in ours:
        if (doc := vars(base)[name].__doc__) and (base is kind or base in listed or not is_part):
            return inspect.cleandoc(doc)
    return None if is_part or ours != owners else ""


def _signature(node: ast.FunctionDef, source: str) -> str:
    first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    header = "\n".join(line[node.col_offset :] for line in source.split("\n")[first - 1 : node.body[0].lineno - 1])
    return re.sub(r"\s*#.*", "", header).rstrip(":\n")


def _parameters(node: ast.FunctionDef) -> list[str]:
    args = node.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [each.arg for each in every if each and each.arg not in ("self", "cls")]


def _comment(field: ast.AnnAssign, source: str) -> str:
    """What its line ends with, apart from remarks for linters."""
    remarks = source.split("\n")[(field.end_lineno or field.lineno) - 1].split("  # ")[1:]
    return next((remark for remark in remarks if not remark.startswith(("type:", "noqa"))), "")


def _shared(thing: Any) -> dict[str, str]:
    homes = [f"{each.__module__}." for each in getattr(thing, "__mro__", [thing])]
    meanings: dict[str, str] = {}
    for modules, words in SHARED.items():
        if any(home.startswith(f"steersman.{module}.") for home in homes for module in modules):
            meanings |= words
    return meanings


def _meanings(names: Iterable[str], doc: str, known: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    named = re.findall(r"`(\w+)(?:[(=][^`]*)?`", doc)  # alone, or as in `callback(agent)` and `normalize="batch"`
    return tuple((name, known.get(name, "")) for name in dict.fromkeys(names) if name not in named)
