"""Reads one `.alg` file: a header, an introduction and rows of pseudocode. docs/pages.md describes the format."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

from steersman.errors import UsageError, unknown

KEYS = (
    "title",
    "chapter",
    "order",
    "parent",
    "against",
    "agent",
    "options",
    "curve",
    "learns",
    "idea",
    "choose",
    "paper",
    "symbol",
)
NOTES = {"!": "departure", "+": "detail", "*": "reading"}
NOTE_TITLES = {"departure": "Unlike the paper", "detail": "Not in the paper", "reading": "Note"}
VERBS = ("part", "replace", "after", "before")


class Place(NamedTuple):
    path: Path
    line: int

    def error(self, message: object) -> UsageError:
        return UsageError(f"{self.path}:{self.line}: {message}")


class Note(NamedTuple):
    kind: str
    text: str
    place: Place


class Name(NamedTuple):
    """What the code calls a symbol, within `scopes`: each a `module`, a `module.function`, or `*` for all code."""

    text: str
    scopes: tuple[str, ...]


class Symbol(NamedTuple):
    tex: str
    scoped: tuple[Name, ...]
    meaning: str
    place: Place

    @property
    def names(self) -> list[str]:
        """Those to show: `batch.obs` goes without saying beside `obs`."""
        texts = dict.fromkeys(name.text for name in self.scoped)
        return [text for text in texts if not any(text.endswith(f".{other}") for other in texts)]


@dataclasses.dataclass(frozen=True)
class Row:
    """A line of pseudocode."""

    text: str
    tags: tuple[str, ...] = ()
    depth: int = 0
    place: Place = dataclasses.field(kw_only=True)
    no_code: str = ""  # the reason why it cites nothing
    condition: str = ""  # option=value, without which its code does not run
    notes: tuple[Note, ...] = ()
    include: bool = False  # whether it stands for the shared part that `text` names

    @property
    def name(self) -> str:
        """Its permalink, and how a variant refers to it."""
        return self.tags[0] if self.tags else "-".join(re.findall(r"[a-z]+", self.text.lower())[:5])


class Block(NamedTuple):
    """Rows, and what to do with them: nothing special, or one of the `VERBS`."""

    verb: str
    target: str
    rows: list[Row]
    place: Place


class Sheet(NamedTuple):
    path: Path
    header: dict[str, str]
    places: dict[str, Place]
    papers: list[str]
    symbols: list[Symbol]
    introduction: str
    blocks: list[Block]


def read_sheet(path: Path) -> Sheet:
    sections: list[list[tuple[Place, str]]] = [[]]
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if line.rstrip() == "---":
            sections.append([])
        else:
            sections[-1].append((Place(path, number), line.rstrip()))
    if len(sections) != 3:
        raise Place(path, 1).error("A page is a header, an introduction and rows. Part them with two lines of ---.")
    head, introduction, body = sections
    sheet = Sheet(path, {}, {}, [], [], "\n".join(line for _, line in introduction), _blocks(path, body))
    sheet.places["introduction"] = Place(path, len(head) + 2)
    for place, line in head:
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "symbol":
            sheet.symbols.append(_symbol(place, value))
        elif key == "paper":
            sheet.papers.append(value)
        elif key in KEYS:
            sheet.header[key], sheet.places[key] = value, place
        elif line:
            raise place.error(unknown("key", key, KEYS))
    return sheet


def _symbol(place: Place, text: str) -> Symbol:
    group = r"([\w. ]+?) in ([\w.* ]+)"
    if not (found := re.fullmatch(rf"(?P<tex>.+?) = (?P<names>{group}(, {group})*) \| (?P<meaning>.+)", text)):
        raise place.error(r"Write a symbol as `symbol: \gamma = NAMES in MODULES | what it means`.")
    groups = re.findall(group, found["names"])
    scoped = tuple(Name(name, tuple(scopes.split())) for names, scopes in groups for name in names.split())
    return Symbol(found["tex"], scoped, found["meaning"], place)


def _blocks(path: Path, lines: list[tuple[Place, str]]) -> list[Block]:
    blocks = [Block("", "", [], Place(path, 1))]
    for place, line in lines:
        mark, _, rest = line.strip().partition(" ")
        rows, indent = blocks[-1].rows, len(line) - len(line.lstrip())
        if mark in (*NOTES, "?"):
            if not rows:
                raise place.error("A note or a condition belongs to a row. Move it under one.")
            notes = rows[-1].notes if mark == "?" else (*rows[-1].notes, Note(NOTES[mark], rest, place))
            rows[-1] = dataclasses.replace(rows[-1], notes=notes, condition=rest if mark == "?" else rows[-1].condition)
        elif indent % 2:
            raise place.error("Indent rows by two spaces a level.")
        elif mark == ">":
            verb, _, target = rest.partition(" ")
            if verb == "include":
                rows.append(Row(target, depth=indent // 2, place=place, include=True))
            elif verb in VERBS:
                blocks.append(Block(verb, target, [], place))
            else:
                raise place.error(unknown("directive", verb, ("include", *VERBS)))
        elif line:
            rows.append(_row(place, line.strip(), indent // 2))
    return blocks


def _row(place: Place, line: str, depth: int) -> Row:
    text, _, cited = (part.strip() for part in line.partition(" @ "))
    if cited in ("", "none", "none:"):
        raise place.error("This line of pseudocode has no code. End it with `@ module.tag`, or `@ none: the reason`.")
    if cited.startswith("none:"):
        return Row(text, depth=depth, place=place, no_code=cited.removeprefix("none:").strip())
    return Row(text, tuple(cited.split()), depth, place=place)
