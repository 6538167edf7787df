"""The README, docs/**/*.md, changelog and CONTRIBUTING.md of a checkout as pages, with the files that they link to."""

import html
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup
from mdit_py_plugins.anchors import anchors_plugin
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from steersman.errors import UsageError
from steersman.explain.sheet import Place

PROSE = 70  # letters in a cell, beyond which a table is text rather than figures
LONG = 400  # words in a chapter, beyond which it takes more than a screen


class Term(NamedTuple):
    """A table's row that begins with nothing but names in code, and so defines them."""

    anchor: str
    names: list[str]
    meaning: str


class Section(NamedTuple):
    level: int
    anchor: str
    title: str
    text: list[str]
    terms: list[Term]


class Chapter(NamedTuple):
    address: str
    title: str
    html: Markup
    sections: list[Section]

    @property
    def contents(self) -> list[Section]:
        """The sections to list at the top: none if the chapter is short."""
        listed = [section for section in self.sections if section.level in (2, 3)]
        return listed if len(listed) > 2 and len(self.html.striptags().split()) > LONG else []


def coloured(code: str, language: str, *_: str) -> str:
    """HTML, but not as `Markup`, which would escape the tags that the Markdown renderer adds around it."""
    try:
        return highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    except ClassNotFound:
        return html.escape(code)


def manual_markdown() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False, "highlight": coloured}).enable("table")


def read_manual(root: Path, names: Mapping[str, str] | None = None) -> tuple[list[Chapter], dict[str, bytes]]:
    """The chapters, and the other files that they need, by their address in the site.

    A code span that is one of `names`, or a call of one, links to the address given there.
    """
    root = root.resolve()
    addresses = _addresses(root)
    parser, chapters, files = manual_markdown().use(anchors_plugin, max_level=4), [], {}

    def relinked(link: str, place: Place) -> str:
        parts = urlsplit(link)
        if parts.scheme or parts.netloc or not parts.path:
            return link
        target = (place.path.parent / unquote(parts.path)).resolve()
        if not target.is_file() or not target.is_relative_to(root):
            raise place.error(f"The link {link} leads to no file of the checkout. Mend it.")
        address = addresses.get(target, f"files/{target.relative_to(root).as_posix()}")
        if target not in addresses:
            files[address] = target.read_bytes()
        return parts._replace(path=quote(address)).geturl()

    for path, address in addresses.items():
        tokens = parser.parse(path.read_text("utf-8"))
        for block in tokens:
            for token in block.children or ():
                for key in token.attrs.keys() & {"href", "src"}:
                    token.attrs[key] = relinked(str(token.attrs[key]), Place(path, (block.map or [0])[0] + 1))
        title = _plain(tokens[1]) if tokens and tokens[0].tag == "h1" else path.stem
        sections = _sections(tokens, title)
        _mark_tables(tokens)
        _add_links(tokens, names or {})
        chapters.append(Chapter(address, title, Markup(parser.renderer.render(tokens, parser.options, {})), sections))
    return chapters, files


def _plain(inline: Token) -> str:
    return "".join(" " if token.type.endswith("break") else token.content for token in inline.children or ())


def _inside(tokens: Sequence[Token], start: int) -> list[Token]:
    """The tokens between the one that opens at `start` and its close."""
    return list(itertools.takewhile(lambda token: token.level > tokens[start].level, tokens[start + 1 :]))


def _sections(tokens: Sequence[Token], title: str) -> list[Section]:
    """The text under each heading. Gives an id to each row that defines a name."""
    sections, anchors, read = [Section(1, "", title, [], [])], set(), 0
    for at, token in enumerate(tokens):
        section = sections[-1]
        if token.type == "heading_open" and "id" in token.attrs:
            read = at + 2
            if at or token.tag != "h1":
                sections.append(Section(int(token.tag[1]), str(token.attrs["id"]), _plain(tokens[at + 1]), [], []))
        elif token.type == "tr_open" and tokens[at + 1].tag == "td" and (names := _defined(tokens[at + 2])):
            anchor = "row." + re.sub(r"\W+", "-", names[0], flags=re.ASCII).strip("-")  # no heading's id has a dot
            while anchor in anchors:
                anchor += "_"
            anchors.add(anchor)
            token.attrs["id"], row = anchor, _inside(tokens, at)
            meaning = " · ".join(filter(None, map(_plain, row[2:])))
            section.terms.append(Term(anchor, names, meaning))
            read = at + len(row)
        elif at >= read and token.content:
            section.text.append(_plain(token) or token.content)
    return sections


def _defined(cell: Token) -> list[str]:
    spans = cell.children or []
    others = "".join(span.content for span in spans if span.type != "code_inline")
    return [] if others.strip("*, ") else [span.content for span in spans if span.type == "code_inline"]


def _mark_tables(tokens: Sequence[Token]) -> None:
    """Marks the rows that head a group, and the tables of prose, whose rows a phone stacks."""
    for at, table in enumerate(tokens):
        if table.type != "table_open":
            continue
        (_, head), *rows = _rows(_inside(tokens, at))
        if any(len(_plain(text)) > PROSE for _, cells in rows for _, text in cells):
            table.attrs["class"] = "stacked"
        for row, cells in rows:
            if re.fullmatch(r"\*\*[^*]+\*\*", cells[0][1].content) and not any(text.content for _, text in cells[1:]):
                row.attrs["class"] = "group"
            elif table.attrs and len(head) > 2:
                for (cell, _), (_, title) in zip(cells[1:], head[1:], strict=True):
                    cell.attrs["data-title"] = _plain(title)


def _rows(table: Sequence[Token]) -> Iterator[tuple[Token, list[tuple[Token, Token]]]]:
    """Each row's opening, with the opening and the text of each of its cells."""
    for at, token in enumerate(table):
        if token.type == "tr_open":
            row = _inside(table, at)
            yield token, list(zip(row[::3], row[1::3], strict=True))


def _add_links(tokens: Sequence[Token], names: Mapping[str, str]) -> None:
    """Links each heading to itself, and each known name to its page."""
    for before, block in itertools.pairwise(tokens):
        if block.children and "id" in before.attrs and before.tag != "h1":
            attributes = {"class": "anchor", "href": f"#{before.attrs['id']}", "aria-label": "Link to this section"}
            block.children += _link(attributes)
        elif block.children and before.type != "heading_open":
            spans, block.children, depth = block.children, [], 0
            for span in spans:
                depth += span.nesting * (span.tag == "a")
                address = span.type == "code_inline" and not depth and names.get(re.sub(r"\(.*\)$", "", span.content))
                block.children += _link({"href": address}, span) if address else [span]


def _link(attributes: Mapping[str, str], *content: Token) -> list[Token]:
    return [Token("link_open", "a", 1, attrs={**attributes}), *content, Token("link_close", "a", -1)]


def _addresses(root: Path) -> dict[Path, str]:
    """In the order of the README's last link to each, which is that of its table of pages. The unlinked come last."""
    if not (readme := root / "README.md").is_file():
        raise UsageError(f"{root} has no README.md. Give --manual the root of a checkout, or leave it out.")
    text = readme.read_text("utf-8")
    pages = [*sorted(root.glob("docs/**/*.md")), *root.glob("CHANGELOG.md"), *root.glob("CONTRIBUTING.md")]
    places = {page: text.rfind(f"]({page.relative_to(root).as_posix()})") for page in pages}
    pages.sort(key=lambda page: (places[page] < 0, places[page]))
    return {readme: "manual.html"} | {page: f"manual-{_name(page.relative_to(root))}.html" for page in pages}


def _name(page: Path) -> str:
    return "-".join((*page.parts[1:-1], page.stem)).lower()
