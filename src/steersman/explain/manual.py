"""The README, CONTRIBUTING.md and docs/**/*.md of a checkout as pages, with the files that they link to."""

import html
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.anchors import anchors_plugin
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from steersman.errors import UsageError
from steersman.explain.sheet import Place


class Chapter(NamedTuple):
    address: str
    title: str
    html: Markup


def coloured(code: str, language: str, *_: str) -> str:
    """HTML, but not as `Markup`, which would escape the tags that the Markdown renderer adds around it."""
    try:
        return highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    except ClassNotFound:
        return html.escape(code)


def manual_markdown() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False, "highlight": coloured}).enable("table")


def read_manual(root: Path) -> tuple[list[Chapter], dict[str, bytes]]:
    """The chapters, and the other files that they need, by their address in the site."""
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
        title = tokens[1].content if tokens and tokens[0].tag == "h1" else path.stem
        chapters.append(Chapter(address, title, Markup(parser.renderer.render(tokens, parser.options, {}))))
    return chapters, files


def _addresses(root: Path) -> dict[Path, str]:
    """In the order of the README's last link to each, which is that of its table of pages. The unlinked come last."""
    if not (readme := root / "README.md").is_file():
        raise UsageError(f"{root} has no README.md. Give --manual the root of a checkout, or leave it out.")
    text, pages = readme.read_text("utf-8"), [*sorted(root.glob("docs/**/*.md")), *root.glob("CONTRIBUTING.md")]
    places = {page: text.rfind(f"]({page.relative_to(root).as_posix()})") for page in pages}
    pages.sort(key=lambda page: (places[page] < 0, places[page]))
    return {readme: "manual.html"} | {page: f"manual-{_name(page.relative_to(root))}.html" for page in pages}


def _name(page: Path) -> str:
    return "-".join((*page.parts[1:-1], page.stem)).lower()
