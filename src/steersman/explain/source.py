"""Finds the tagged statements of Python files, and cuts the excerpts that stand beside the pseudocode."""

import ast
import functools
import io
import itertools
import re
import tokenize
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from steersman.explain.sheet import Place

TAG = re.compile(r"\s*# alg: ([\w-]+)")
LOOPS = {"play": "host", "run": "host", "compiled_loop": "compiled"}  # modules that one loop alone runs
MOST_CONTEXT = 2  # a longer stretch of untagged lines waits until the reader opens the whole function


class Function(NamedTuple):
    file: "SourceFile"
    name: str  # with its class
    node: ast.FunctionDef

    @property
    def lines(self) -> range:
        return _lines(self.node)


class Statement(NamedTuple):
    tag: str
    function: Function
    lines: range  # of an `if` or a `for`, the header alone
    place: Place


class Excerpt(NamedTuple):
    """A function, of which the `cited` lines stand out and the `context` is dimmed."""

    function: Function
    cited: frozenset[int]
    context: frozenset[int] = frozenset()

    @property
    def loop(self) -> str:
        return LOOPS.get(self.function.file.path.stem, "")

    @property
    def shown(self) -> list[int]:
        return sorted(self.cited | self.context)

    @property
    def after_gaps(self) -> list[int]:
        """The lines shown that follow code which is not."""
        lines = self.function.file.lines
        return [number for before, number in itertools.pairwise(self.shown) if any(lines[before : number - 1])]

    @property
    def indent(self) -> int:
        """The indentation that all the lines shown share."""
        return min(indent_of(text) for number in self.shown if (text := self.function.file.line(number)))


class SourceFile:
    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.name = path, path.relative_to(root).as_posix()
        text = path.read_text("utf-8")
        self.lines = text.split("\n")  # as shown: without their tags
        self.functions = list(self._functions(ast.parse(text)))
        self.statements: list[Statement] = []
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT and (found := TAG.search(token.string)):
                number, column = token.start
                self.lines[number - 1] = (self.line(number)[:column] + TAG.sub("", token.string)).rstrip()
                self.statements.append(self._statement(f"{path.stem}.{found[1]}", Place(path, number)))

    def line(self, number: int) -> str:
        return self.lines[number - 1]

    @functools.cached_property
    def scopes(self) -> dict[int, frozenset[str]]:
        """Those that cover each line of a function: all code, the module, and each function around the line."""
        module, scopes = self.path.stem, dict[int, frozenset[str]]()
        for node in (node for function in self.functions for node in ast.walk(function.node)):
            if isinstance(node, ast.FunctionDef):
                around = scopes.get(node.lineno, frozenset({"*", module}))
                scopes |= dict.fromkeys(_lines(node), around | {f"{module}.{node.name}"})
        return scopes

    def _functions(self, parent: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[Function]:
        for node in parent.body:
            if isinstance(node, ast.FunctionDef):
                yield Function(self, prefix + node.name, node)
            elif isinstance(node, ast.ClassDef):
                yield from self._functions(node, f"{node.name}.")

    def _statement(self, tag: str, place: Place) -> Statement:
        for function in self.functions:
            for node in ast.walk(function.node) if place.line in function.lines else ():
                if isinstance(node, ast.stmt) and place.line in _own_lines(node):
                    return Statement(tag, function, _own_lines(node), place)
        raise place.error(f"The tag {tag} marks nothing. Put it at the end of a statement in a function.")


def indent_of(text: str) -> int:
    return len(text) - len(text.lstrip())


def find_tags(root: Path) -> dict[str, list[Statement]]:
    tags: dict[str, list[Statement]] = {}
    for path in sorted(root.rglob("*.py")):
        for statement in SourceFile(path, root).statements if TAG.search(path.read_text("utf-8")) else ():
            tags.setdefault(statement.tag, []).append(statement)
    return tags


def excerpts(statements: Iterable[Statement]) -> list[Excerpt]:
    """One for each function that the `statements` lie in."""
    found: dict[Function, Excerpt] = {}
    for statement in statements:
        function, cited, context = found.get(statement.function, Excerpt(statement.function, frozenset()))
        found[function] = Excerpt(function, cited.union(statement.lines), context.union(_context(statement)))
    return list(found.values())


@functools.cache
def _context(statement: Statement) -> list[int]:
    """The headers of the blocks around a statement, and the few untagged lines before it or that end its function."""
    (file, _, function), first, last = statement.function, statement.lines[0], statement.lines[-1]
    start = function.body[0].lineno if ast.get_docstring(function) is None else _lines(function.body[0]).stop
    tagged = [number for other in file.statements if other.function.node is function for number in other.lines]
    stretches = [range(max([start, *(number + 1 for number in tagged if number < first)]), first)]
    if last == max(tagged):
        stretches.append(range(last + 1, _lines(function).stop))
    filled = [[number for number in stretch if file.line(number)] for stretch in stretches]
    while filled[0] and indent_of(file.line(filled[0][0])) > indent_of(file.line(first)):
        del filled[0][0]  # the end of an earlier block, which would seem to lead here
    lines = [number for stretch in filled if len(stretch) <= MOST_CONTEXT for number in stretch]
    for node in ast.walk(function):
        if isinstance(node, ast.stmt) and node is not function and first in _lines(node):
            lines += _own_lines(node)
            if isinstance(node, ast.If) and node.orelse and first >= node.orelse[0].lineno:
                lines += range(_lines(node.body[-1]).stop, node.orelse[0].lineno)
    return lines


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _own_lines(node: ast.stmt) -> range:
    body = getattr(node, "body", None)
    return range(node.lineno, body[0].lineno) if body else _lines(node)
