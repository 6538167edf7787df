"""A page in the terminal: two columns, or one above the other where it is narrow."""

from collections.abc import Iterator

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from steersman.explain import maths
from steersman.explain.course import Line, Page
from steersman.explain.markup import markdown, with_keyword
from steersman.explain.sheet import NOTE_TITLES, Row
from steersman.explain.source import Excerpt, indent_of

NARROW = 80  # fewer columns than this cannot hold both
NOTE_STYLES = {"departure": "yellow", "detail": "blue", "reading": "dim"}
SIGNS = {"added": Text("+", "green"), "removed": Text("−", "red"), "same": Text(" ")}
MARKDOWN, PYTHON = markdown(), Syntax("", "python", theme="ansi_dark")


def show(page: Page, console: Console, loop: str, changes: bool) -> None:
    """Prints the whole page with the code of one `loop`, or only its `changes` from its base."""
    console.print(Text.assemble((page.header["title"], "bold"), ": ", _prose(page.header["idea"])), end="\n\n")
    for paragraph in page.sheet.introduction.split("\n\n"):
        console.print(_prose(paragraph.strip()), end="\n\n")
    console.print(_prose(f"**Learns** {page.header['learns']}. **Choose it** {page.header['choose']}"))
    if page.variants:
        console.print(_prose(f"**Variants** {', '.join(f'`{name}`' for name in page.variants)}"))
    console.print(*map(Text, page.sheet.papers), sep="\n", end="\n\n")
    if page.base:
        console.print(Text(f"+ is new since {page.base.header['title']}{', and − is gone' * changes}.", "green"))
    table = Table(box=box.HORIZONTALS, show_header=False, show_lines=True, expand=True, pad_edge=False)
    table.border_style = "dim"
    for ratio in (1,) if console.width < NARROW else (2, 3):
        table.add_column(ratio=ratio)
    for line in page.lines():
        if line.change != ("same" if changes else "removed"):
            cells = _pseudocode(line), Group(*_code(page, line.row, loop) if line.number else ())
            table.add_row(*([Group(*cells)] if console.width < NARROW else cells))
    console.print(table)
    for symbol in page.symbols:
        console.print(_prose(f"**${symbol.tex}$**  {symbol.meaning} (`{'`, `'.join(symbol.names)}`)"))


def _prose(source: str) -> Text:
    text, bold = Text(), False
    for token in MARKDOWN.parseInline(source)[0].children or ():
        bold = token.nesting > 0 if token.tag == "strong" else bold
        content = maths.to_text(token.content) if token.type == "math_inline" else token.content
        style = "cyan" if token.type == "code_inline" else "bold" if bold else ""
        text.append(" " if token.type == "softbreak" else content, style)
    return text


def _hanging(*rows: tuple[Text, RenderableType]) -> Table:
    grid = Table.grid(padding=(0, 1, 0, 0))
    grid.add_column(no_wrap=True, justify="right")
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _pseudocode(line: Line) -> Table:
    row = line.row
    parts = [_prose(with_keyword(row.text))]
    if line.number:
        parts += [Text(f"Only with {row.condition}", "magenta")] if row.condition else []
        parts += [Text.assemble((f"{NOTE_TITLES[n.kind]}: ", NOTE_STYLES[n.kind]), _prose(n.text)) for n in row.notes]
    for note in parts[1:]:
        note.stylize("italic")
    margin = SIGNS[line.change] + Text(f"{line.number or '':>2}{' │' * row.depth}", "dim")
    return _hanging((margin, Group(*parts)))


def _code(page: Page, row: Row, loop: str) -> Iterator[RenderableType]:
    if row.no_code:
        yield _prose(f"No code: {row.no_code}")
    for excerpt in page.excerpts(row):
        if excerpt.loop in ("", loop):
            yield Text(f"{excerpt.function.file.name}  {excerpt.function.name}", "dim cyan", overflow="fold")
            margins = {number: f"{'⋮' * (number in excerpt.after_gaps)}{number}".rjust(4) for number in excerpt.shown}
            yield _hanging(*((Text(text, "dim"), _code_line(excerpt, number)) for number, text in margins.items()))


def _code_line(excerpt: Excerpt, number: int) -> Padding:
    source = excerpt.function.file.line(number)
    text = PYTHON.highlight(source.strip()) if number in excerpt.cited else Text(source.strip(), "dim")
    text.rstrip()
    text.no_wrap, text.overflow = False, "fold"
    return Padding.indent(text, max(0, indent_of(source) - excerpt.indent))
