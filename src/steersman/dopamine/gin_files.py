"""Reading gin files, with gin-config's parser, into statements that remember where they stand."""

import dataclasses
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from steersman.errors import UsageError, import_extra
from steersman.files import read_text

SHIPPED = Path(__file__).with_name("configs")


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name`, or `@name()` if it is `called`."""

    name: str
    called: bool = False

    def __repr__(self) -> str:
        return f"@{self.name}{'()' * self.called}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`"""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class Binding(NamedTuple):
    """`selector.parameter = value`. Without a `parameter`, it defines a macro."""

    selector: str  # with its scope
    parameter: str
    value: Any
    place: str

    @property
    def key(self) -> str:
        return f"{self.selector}.{self.parameter}".rstrip(".")


class Import(NamedTuple):
    module: str
    place: str


class _Delegate:
    configurable_reference, macro = Reference, Macro


def find_file(path: Path) -> Path:
    """A bare name that the current folder lacks is one of the files that we ship."""
    if path.exists() or len(path.parts) > 1:
        return path
    if not (SHIPPED / path).is_file():
        ours = ", ".join(sorted(found.name for found in SHIPPED.glob("*.gin")))
        raise UsageError(f"Cannot read {path}: it is not in the current folder. Give its path, or one of: {ours}.")
    return SHIPPED / path


def read_file(path: Path, within: tuple[Path, ...] = ()) -> Iterator[Binding | Import]:
    """`within` holds the files that include this one."""
    return _statements(read_text(path), f"{path}:", (*within, path.resolve()))


def read_binding(text: str) -> Iterator[Binding | Import]:
    lines = text.strip().splitlines()
    return _statements(text, "the bindings, line " if len(lines) > 1 else f"the binding {text.strip()!r}", ())


def _statements(text: str, origin: str, within: tuple[Path, ...]) -> Iterator[Binding | Import]:
    def place(line: int) -> str:
        return f"{origin}{line}" if origin.endswith((":", " ")) else origin

    gin = import_extra("gin.config_parser", "dopamine")
    parser, statements = None, []
    try:
        parser = gin.ConfigParser(text, _Delegate())
        # Not by iteration, which would take a file that ends in mid-statement for a whole one.
        while statement := parser.parse_statement():
            statements.append(statement)
    except SyntaxError as error:
        raise _unreadable(place(error.lineno or 1), error.msg) from None
    except (tokenize.TokenError, StopIteration, TypeError, ValueError, RecursionError):
        line = parser.current_token.start[0] if parser else 1
        raise _unreadable(place(line), "a bracket or a quote is left open, or is out of place") from None
    for statement in statements:
        where = place(statement.location.line_num)
        if isinstance(statement, gin.BindingStatement):
            selector = f"{statement.scope}/{statement.selector}".lstrip("/")
            yield Binding(selector, statement.arg_name, statement.value, where)
        elif isinstance(statement, gin.ImportStatement):
            yield Import(statement.module, where)
        elif isinstance(statement, gin.IncludeStatement):
            yield from read_file(_included(statement.filename, where, within), within)


def _included(name: str, place: str, within: tuple[Path, ...]) -> Path:
    """As gin does, from the current folder; failing that, from the folders around the file that asks, or ours."""
    candidates = [folder / name for folder in (Path(), *(within[-1].parents if within else ()), SHIPPED)]
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise UsageError(f"{place}: There is no {name} to include, in the current folder or around this file.")
    if path.resolve() in within:
        raise UsageError(f"{place}: {name} would include itself. Take this line out.")
    return path


def _unreadable(place: str, reason: str) -> UsageError:
    if "Failed to parse token" in reason:
        reason = "the value is no number, list or reference. Text needs quotes that the shell leaves in: \"X.y='Pong'\""
    return UsageError(f"{place}: This is not gin's syntax: {reason.rstrip('.')}.")
