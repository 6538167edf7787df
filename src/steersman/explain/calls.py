"""Finds the functions of this package that an excerpt calls, so that a reader can open them in place."""

import ast
import dataclasses
import functools
import importlib
import inspect
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple, Self, cast

from steersman.explain.course import PACKAGE
from steersman.explain.source import Excerpt, Function, SourceFile

DISTRIBUTIONS = "steersman.networks.distributions"
POLICIES = ("pi", "policy")  # what has such a name and no type is a distribution, whose kind depends on the task


class Callee(NamedTuple):
    function: Function
    candidate_for: str  # the method's name, if the call may run another class's

    @property
    def excerpt(self) -> Excerpt:
        return Excerpt(self.function, frozenset(self.function.lines))


@dataclasses.dataclass(frozen=True)
class Some:
    """An object of which only the class is known."""

    kind: type


def called(excerpt: Excerpt, algorithm: Any) -> list[Callee]:
    """Names are looked up on the agent's own `algorithm`, so `self.returns.cost` is C51's on the page of C51."""
    resolver, callees = _Resolver(excerpt.function, algorithm), []
    for call in ast.walk(excerpt.function.node):
        if isinstance(call, ast.Call) and call.lineno in excerpt.cited:
            # A function handed on, as to `jax.vmap`, is called too. An object that could be called need not be.
            handed = [thing for node in call.args[:1] for thing in resolver.resolve(node) if inspect.isroutine(thing)]
            targets = [(call.func, resolver.resolve(call.func)), *((node, handed) for node in call.args[:1])]
            for node, things in targets:
                found = dict.fromkeys(map(_function, things))
                method = ast.unparse(node).rpartition(".")[2] if len(found) > 1 else ""
                callees += [Callee(function, method) for function in found if function]
    return list(dict.fromkeys(callees))


class _Resolver:
    """Lists what an expression in one function may be, from annotations. The list is empty where they do not say."""

    def __init__(self, function: Function, algorithm: Any) -> None:
        self.module = f"steersman.{function.file.name.removesuffix('.py').replace('/', '.')}"
        self.globals, self.bindings = vars(importlib.import_module(self.module)), _bindings(function.node)
        self.owner: Any = self.globals.get(function.name.partition(".")[0])
        self.parts = list(_parts(algorithm))
        instances = [part for part in self.parts if self.owner in type(part).__mro__]
        self.self = instances[0] if instances else Some(cast(type, self.owner))

    def resolve(self, node: ast.expr | None, pending: tuple[str, ...] = ()) -> list[Any]:
        match node:
            case ast.Name("self"):
                return [self.self]
            case ast.Name(name) if name not in self.bindings:
                return [self.globals[name]] if name in self.globals else []
            case ast.Name(name) if name not in pending:
                found = _all([self._bound(each, (*pending, name)) for each in self.bindings[name]])
                return found or self._policies(name) or self._namesake(name)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                order = _kind(self.self).__mro__
                return [vars(kind)[name] for kind in order[order.index(self.owner) + 1 :] if name in vars(kind)][:1]
            case ast.Attribute(value, name):
                return [found for thing in self.resolve(value, pending) for found in _attribute(thing, name)]
            case ast.Call(ast.Attribute(value, "replace" | "_replace")):
                return self.resolve(value, pending)
            case ast.Call(ast.Attribute(value, name) as method):
                owners = self.resolve(value, pending)
                found = _all([_result(each, owners) for each in self.resolve(method, pending)])
                return found or self._policies(name)
            case ast.Call(function):
                return _all([_result(each, []) for each in self.resolve(function, pending)])
            case ast.IfExp(_, either, other):
                return _all([self.resolve(either, pending), self.resolve(other, pending)])
        return []

    def _bound(self, binding: ast.expr | str | None, pending: tuple[str, ...]) -> list[Any]:
        return _instances(binding, self.module) if isinstance(binding, str) else self.resolve(binding, pending)

    def _namesake(self, name: str) -> list[Any]:
        """By this package's habit, a local `ring` that has lost its type in a tuple is a Ring."""
        return _instances(name.capitalize(), self.module)

    def _policies(self, name: str) -> list[Any]:
        """The distributions that this agent's modules import."""
        if name not in POLICIES:
            return []
        modules = dict.fromkeys(kind.__module__ for part in self.parts for kind in reversed(type(part).__mro__))
        kinds = [each for module in modules for each in vars(sys.modules[module]).values() if inspect.isclass(each)]
        return [Some(kind) for kind in dict.fromkeys(kinds) if kind.__module__ == DISTRIBUTIONS]


@functools.cache
def _bindings(definition: ast.FunctionDef) -> dict[str, list[ast.expr | str | None]]:
    """Each local's first value, which fixes its type, and the annotation of any parameter of that name."""
    values: dict[ast.expr, ast.expr | str] = {}
    places: list[tuple[int, int, str, ast.AST]] = []
    for node in ast.walk(definition):  # a statement comes before its targets
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(elements)) if len(targets) == len(elements):
                values.update(zip(targets, elements, strict=True))
            case ast.Assign([target], value) | ast.NamedExpr(target, value):
                values[target] = value
            case ast.AnnAssign(target, annotation):
                values[target] = ast.unparse(annotation)
            case ast.arg(name) | ast.Name(name, ast.Store()) | ast.FunctionDef(name) if node is not definition:
                places.append((node.lineno, node.col_offset, name, node))
    bindings: dict[str, list[ast.expr | str | None]] = {}
    for *_, name, node in sorted(places, key=lambda place: place[:2]):
        if isinstance(node, ast.arg):
            bindings.setdefault(name, []).append(ast.unparse(node.annotation) if node.annotation else None)
        else:
            bindings.setdefault(name, [values.get(node) if isinstance(node, ast.Name) else None])
    return bindings


def _all(alternatives: list[list[Any]]) -> list[Any]:
    """If one alternative is unknown, so is the whole."""
    return [thing for things in alternatives for thing in things] if all(alternatives) else []


def _kind(thing: Any) -> type:
    return thing.kind if isinstance(thing, Some) else type(thing)


def _attribute(thing: Any, name: str) -> list[Any]:
    if isinstance(thing, Some):
        for kind in thing.kind.__mro__:
            if name in (fields := inspect.get_annotations(kind)):
                return _instances(fields[name], kind.__module__)
    found = inspect.getattr_static(thing.kind if isinstance(thing, Some) else thing, name, None)
    if isinstance(found, property | functools.cached_property):
        return _result(found.fget if isinstance(found, property) else found.func, [thing])
    return [] if found is None else [getattr(found, "__func__", found)]


def _result(function: Any, owners: list[Any]) -> list[Any]:
    """What calling `function` returns. It may be a method of the `owners`."""
    if inspect.isclass(function):
        return [Some(function)]
    if not inspect.isfunction(function):
        return []
    if (hint := function.__annotations__.get("return")) is Self:
        return [Some(owner) if inspect.isclass(owner) else owner for owner in owners]
    return _instances(hint, function.__module__)


def _instances(hint: Any, module: str) -> list[Any]:
    """The objects that an annotation allows. A base class or a protocol says nothing: another's method may run."""
    if isinstance(hint, typing.ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        names = [name.strip(" '") for name in hint.split("|")]
        kinds = [vars(sys.modules[module]).get(name) for name in names if name != "None"]
    else:
        kinds = [kind for kind in hint.__args__ if kind is not type(None)] if isinstance(hint, UnionType) else [hint]
    ours = [kind for kind in kinds if inspect.isclass(kind) and kind.__module__.startswith("steersman.")]
    is_open = any(type.__subclasses__(kind) or typing.Protocol in kind.__bases__ for kind in ours)
    return [Some(kind) for kind in ours] if ours == kinds and not is_open else []


def _parts(whole: Any) -> Iterator[Any]:
    yield whole
    for field in dataclasses.fields(whole):
        if dataclasses.is_dataclass(part := getattr(whole, field.name)):
            yield from _parts(part)


def _function(found: Any) -> Function | None:
    if inspect.isclass(found):  # making a network stands for running its body, but making a value runs nothing
        found = None if issubclass(found, tuple) else vars(found).get("__call__")
    elif not inspect.isroutine(inspect.unwrap(found)):
        found = inspect.getattr_static(_kind(found), "__call__", None)
    code = getattr(inspect.unwrap(found), "__code__", None)
    if code is None or not (path := Path(code.co_filename)).is_relative_to(PACKAGE):
        return None
    functions = (function for function in _file(path).functions if function.lines.stop > code.co_firstlineno)
    return next((function for function in functions if function.node.name == code.co_name), None)


@functools.cache
def _file(path: Path) -> SourceFile:
    return SourceFile(path, PACKAGE)
