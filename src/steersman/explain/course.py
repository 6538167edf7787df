"""Joins the `.alg` files and the tags of a package into pages, and refuses any link between them that is broken."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from steersman.errors import UsageError, unknown
from steersman.explain import maths
from steersman.explain.sheet import Name, Place, Row, Sheet, Symbol, read_sheet
from steersman.explain.source import Excerpt, SourceFile, Statement, excerpts, find_tags

PACKAGE = Path(__file__).parents[1]
SHARED = "shared"  # the sheet that is no page, but holds the parts and symbols that pages share
REQUIRED = ("title", "chapter", "order", "learns", "idea", "choose")
INHERITED = ("chapter", "learns")


class Line(NamedTuple):
    """A row as it is shown. One that a variant has `removed` has no number."""

    row: Row
    number: int | None
    change: str  # "added", "removed" or "same"


@dataclasses.dataclass(frozen=True)
class Page:
    name: str
    sheet: Sheet
    header: dict[str, str]
    rows: list[Row]
    symbols: list[Symbol]
    base: "Page | None"  # what a variant is compared with
    tags: Mapping[str, list[Statement]]
    variants: dict[str, str] = dataclasses.field(default_factory=dict)  # the title of each page that descends from it

    @property
    def agent(self) -> str:
        """The agent that runs this page's code."""
        return self.header.get("agent", self.name)

    @property
    def curve(self) -> str | None:
        return None if (name := self.header.get("curve", self.agent)) == "none" else name

    def statements(self, row: Row) -> list[Statement]:
        return [statement for tag in row.tags for statement in self.tags[tag]]

    def excerpts(self, row: Row) -> list[Excerpt]:
        return excerpts(self.statements(row))

    def lines(self) -> Iterator[Line]:
        """The rows in order, with those of the base that they replace. Only new words make a row a change."""
        old = self.base.rows if self.base else self.rows
        known = {row.text: row.name for row in old}  # a variant may run the same step by code of its own
        before, after = ([known.get(row.text, row.name) for row in rows] for rows in (old, self.rows))
        for verb, start, stop, first, last in difflib.SequenceMatcher(None, before, after).get_opcodes():
            if verb != "equal":
                yield from (Line(row, None, "removed") for row in old[start:stop])
            for index, row in enumerate(self.rows[first:last]):
                namesake = old[start + index] if verb == "equal" else None
                if namesake and namesake.text != row.text:
                    yield Line(namesake, None, "removed")
                yield Line(row, first + index + 1, "same" if namesake and namesake.text == row.text else "added")


def load_course(root: Path = PACKAGE) -> dict[str, Page]:
    """Every page under `root`, in the order of the course."""
    tags, sheets = find_tags(root), {path.stem: read_sheet(path) for path in sorted(root.rglob("*.alg"))}
    shared = sheets.pop(SHARED)
    pages: dict[str, Page] = {}
    for name in sorted(sheets, key=lambda name: _order(sheets[name])):
        pages[name] = _page(name, sheets[name], shared, pages, tags)
        for ancestor in _ancestors(pages[name], pages):
            ancestor.variants[name] = pages[name].header["title"]
    _check_scopes([shared, *sheets.values()], root)
    cited = {tag for page in pages.values() for row in page.rows for tag in row.tags}
    for tag, statements in tags.items():
        if tag not in cited:
            raise statements[0].place.error(f"No page cites the tag {tag}. Cite it in an .alg file, or delete it.")
    return pages


def name_pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Finds any of these names in code, a long one before a short one, but not as an attribute, unless of `self`."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?:(?<![\w.])|(?<=\bself\.))({choices})\b")


def _ancestors(page: Page, pages: dict[str, Page]) -> Iterator[Page]:
    for key in ("parent", "against"):
        if key in page.header:
            yield (ancestor := pages[page.header[key]])
            yield from _ancestors(ancestor, pages)


def _check_scopes(sheets: list[Sheet], root: Path) -> None:
    paths = list(root.rglob("*.py"))
    modules = [path.stem for path in paths]

    @functools.cache
    def scopes_in(module: str) -> list[str]:
        files = [SourceFile(path, root) for path in paths if path.stem == module]
        return sorted({each for file in files for scopes in file.scopes.values() for each in scopes})

    for symbol in (symbol for sheet in sheets for symbol in sheet.symbols):
        for scope in sorted({scope for name in symbol.scoped for scope in name.scopes} - {"*"}):
            module, _, function = scope.partition(".")
            if scope not in (known := scopes_in(module) if function else modules):
                raise symbol.place.error(unknown("scope", scope, known))


def _order(sheet: Sheet) -> int:
    if not sheet.header.get("order", "").isdecimal():
        raise Place(sheet.path, 1).error("The header needs `order: N`, a whole number: the page's place in the course.")
    return int(sheet.header["order"])


def _page(name: str, sheet: Sheet, shared: Sheet, earlier: dict[str, Page], tags: dict[str, list[Statement]]) -> Page:
    for key in ("parent", "against"):
        if key in sheet.header and sheet.header[key] not in earlier:
            raise sheet.places[key].error(unknown("earlier page", sheet.header[key], earlier))
    parent = earlier.get(sheet.header.get("parent", ""))
    header = {key: parent.header[key] for key in INHERITED if parent} | sheet.header
    if lacking := [key for key in REQUIRED if key not in header]:
        raise Place(sheet.path, 1).error(f"The header lacks {', '.join(lacking)}. Add `{lacking[0]}: ...`.")
    rows = _rows(sheet, parent.rows if parent else [], {block.target: block.rows for block in shared.blocks[1:]})
    _check_rows(rows, tags)
    _formulas(sheet.introduction, sheet.places["introduction"])
    inherited = [*shared.symbols, *(parent.symbols if parent else [])]
    symbols = _symbols(sheet.symbols, inherited, rows, tags)
    return Page(name, sheet, header, rows, symbols, earlier.get(header.get("against", ""), parent), tags)


def _rows(sheet: Sheet, inherited: list[Row], parts: dict[str, list[Row]]) -> list[Row]:
    rows = list(inherited)
    for verb, target, new, place in sheet.blocks:
        names = [row.name for row in rows]
        if not verb:
            rows += _expanded(new, 0, parts)
        elif verb == "part":
            raise place.error(f"Only {SHARED}.alg may define a part. Move it there.")
        elif target not in names:
            raise place.error(unknown("row", target, names))
        else:
            at = names.index(target)
            rows[at + (verb == "after") : at + (verb != "before")] = _expanded(new, rows[at].depth, parts)
    return rows


def _expanded(rows: list[Row], depth: int, parts: dict[str, list[Row]]) -> Iterator[Row]:
    for row in rows:
        if not row.include:
            yield dataclasses.replace(row, depth=depth + row.depth)
        elif row.text not in parts:
            raise row.place.error(unknown("part", row.text, parts))
        else:
            *first, last = _expanded(parts[row.text], depth + row.depth, parts)
            yield from (*first, dataclasses.replace(last, notes=last.notes + row.notes))


def _check_rows(rows: list[Row], tags: dict[str, list[Statement]]) -> None:
    for index, row in enumerate(rows):
        for tag in row.tags:
            if tag not in tags:
                raise row.place.error(unknown("tag", tag, tags))
        if any(row.name == other.name for other in rows[:index]):
            raise row.place.error(f"Two rows are named {row.name}, after their first tag. Cite another tag first.")
        for note in row.notes:
            _formulas(note.text, note.place)


def _symbols(
    own: list[Symbol], inherited: list[Symbol], rows: list[Row], tags: dict[str, list[Statement]]
) -> list[Symbol]:
    """A page's `own` symbols must be in both columns. The `inherited` ones are kept if they are."""
    formulas = [tex for row in rows for tex in _formulas(row.text, row.place)]
    shown = excerpts(statement for row in rows for tag in row.tags for statement in tags[tag])
    lines = [(excerpt.function.file, number) for excerpt in shown for number in excerpt.shown]
    code = [(file.scopes[number], file.line(number)) for file, number in lines]

    def is_shown(name: Name) -> bool:
        pattern = name_pattern([name.text])
        return any(pattern.search(text) for scopes, text in code if not scopes.isdisjoint(name.scopes))

    symbols, redefined = [], {symbol.tex for symbol in own}
    for symbol in (*{each.tex: each for each in inherited if each.tex not in redefined}.values(), *own):
        _formulas(f"${symbol.tex}$ {symbol.meaning}", symbol.place)
        written = any(maths.contains(tex, symbol.tex) for tex in formulas)
        scoped = tuple(filter(is_shown, symbol.scoped))
        if symbol in own and (not written or len(maths.parse(symbol.tex)) != 1):
            raise symbol.place.error(f"No row has {symbol.tex} as one symbol. Write it as the rows do, or delete it.")
        if symbol in own and (absent := [name for name in symbol.scoped if name not in scoped]):
            raise symbol.place.error(
                f"Unknown symbol: `{absent[0].text}` is not in the code that this page shows of "
                f"{' or '.join(absent[0].scopes)}. Use a name there."
            )
        if written and scoped:
            symbols.append(symbol._replace(scoped=scoped))
    return symbols


def _formulas(text: str, place: Place) -> list[str]:
    """The formulas in `text`, which starts at `place`, if they can all be typeset."""
    found = list(re.finditer(r"\$([^$]+)\$", text))
    for formula in found:
        try:
            maths.parse(formula[1])
        except UsageError as error:
            raise place._replace(line=place.line + text.count("\n", 0, formula.start())).error(error) from None
    return [formula[1] for formula in found]
