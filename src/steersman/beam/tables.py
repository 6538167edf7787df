"""Tables of numbers as scripts and spreadsheets save them. What could be read in two ways is refused."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from steersman.beam.cells import Row, is_value, rows_of, to_number
from steersman.beam.user_files import MOST_DEVICES, check_count, lines_of, read_text
from steersman.errors import UsageError

THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
HALVES = re.compile(r"[-+−]?\d+,\d+(e[-+−]?\d+)?", re.IGNORECASE)  # of one number, or two whole ones
QUOTED = re.compile(r'"[^"]*"')
CORNER = re.compile(r"(monitors?|bpms?|correctors?|names?|index)\s*($|[(\[/\\])", re.IGNORECASE)
MONITOR = re.compile(r"monitors?\s*($|[(\[])", re.IGNORECASE)
ACTIVE = ("=", "+", "-", "@", "#", "'")  # what a spreadsheet, or this reader, would not take as the start of a name


class Table(NamedTuple):
    """A gap is NaN. `rows` and `columns` are their names, or empty. `corner` is the cell above the rows' names."""

    values: np.ndarray
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    corner: str = ""


def read_table(path: Path, labelled: bool) -> Table:
    return parse_table(path, read_text(path), labelled)


def parse_table(path: Path, text: str, labelled: bool | None = None) -> Table:
    """`labelled` says whether the first of several columns holds names, if the caller knows."""
    rows, delimiter = _rows(path, text)
    if delimiter == "," and labelled is not False:
        _refuse_halves(path, rows)
    header, body, width = _split(path, rows)
    for row in body:
        if row.width > width or (len(row.cells) < width and row.numeric):
            count = max(row.width, min(len(row.cells), width))
            raise UsageError(
                f"Line {row.line} of {path} has {count} cells, but the table has {width} columns. Mend it."
            )
    body = [Row(line, (cells + [""] * width)[:width]) for line, cells in body]
    names = header.cells[: header.width] if header else []
    if len(names) == width - 1 and names:  # as R writes them, with no corner
        names = ["", *names]
    if labelled is None:
        labelled = _is_labelled(path, names, body)
    first = int(labelled and width > 1)
    values = _numbers(path, body, first, delimiter)
    down = _names(path, [(row.line, row.cells[0]) for row in body]) if first else ()
    across = _names(path, [(header.line, name) for name in names[first:]]) if header else ()
    return Table(values, down, across, names[0] if names and first else "")


def format_table(table: Table) -> str:
    """CSV that reads back exactly, and in which a spreadsheet takes no name for a formula."""

    def inert(name: str) -> str:
        return f"'{name}" if name.startswith(ACTIVE) else name

    text = io.StringIO()
    body = ([inert(name), *values] for name, values in zip(table.rows, table.values.tolist(), strict=True))
    confusing = re.search(r"[;\t]", "".join(table.rows + table.columns))  # as other delimiters
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if confusing else csv.QUOTE_MINIMAL)
    writer.writerows([[table.corner, *map(inert, table.columns)], *body])
    return text.getvalue()


def _rows(path: Path, text: str) -> tuple[list[Row], str]:
    """Those that are not empty or comments, without the columns that are empty throughout, and the delimiter."""
    lines = ["" if line.startswith(("# ", "sep=")) else line for line in lines_of(text)]
    if len(filled := list(filter(re.compile(r"\w").search, lines))) > MOST_DEVICES + 100:  # with room for titles
        check_count(path, len(filled), "rows")
    sample = [QUOTED.sub("0", line) for line in filled if re.search(r"\d", line)]
    delimiter = _delimiter(sample)
    if (widest := max((line.count(delimiter) for line in sample), default=0)) > 50 * MOST_DEVICES:
        check_count(path, widest + 1, "columns")
    rows = rows_of(path, map(str.strip, lines) if delimiter == " " else lines, delimiter)
    used = {at for row in rows if sum(map(bool, row.cells)) > 1 or row.numeric for at, c in enumerate(row.cells) if c}
    kept = (Row(line, [cell for at, cell in enumerate(cells) if at in used]) for line, cells in rows)
    return [row for row in kept if any(row.cells)], delimiter


def _delimiter(lines: Sequence[str]) -> str:
    """The mark in half of the lines or, since titles may outnumber the rows, in those with half of the digits."""
    for weights in [1] * len(lines), [sum(map(line.count, "0123456789")) for line in lines]:
        for mark in "\t;,":
            if 2 * sum(weight for weight, line in zip(weights, lines, strict=True) if mark in line) >= sum(weights):
                return mark
    return " "


def _split(path: Path, rows: list[Row]) -> tuple[Row | None, list[Row], int]:
    """The header if there is one, the rows below it and their width. Titles are left out."""
    widths = Counter(row.width for row in rows if row.numeric)
    if not widths:
        raise UsageError(f"{path} holds no table of numbers. Give a MAD-X Twiss table, a CSV or a .npy file.")
    width = max(widths, key=lambda each: (widths[each] * each, each))  # that of the most cells
    check_count(path, width - 1, "columns")
    start = next(at for at, row in enumerate(rows) if row.numeric and row.width == width)
    # Rows that end in gaps are no narrower for that.
    room = len(rows[start].cells)
    for at in reversed(range(start + 1)):
        row = rows[at]
        if at == start:  # a header whose names are numbers
            counts = row.cells[0] == "" and all(map(str.isdigit, row.cells[1:width]))
            is_header = width > 1 and (counts or MONITOR.match(row.cells[0]))
        else:
            is_header = not row.numeric and max(width - 1, min(width, 2)) <= row.width <= room
        if is_header and rows[at + 1 :]:
            if at:
                _refuse_second_header(path, rows[at - 1], row)
            return row, rows[at + 1 :], max(width, row.width)
    start = next(at for at, row in enumerate(rows) if row.numeric)
    if start and (above := rows[start - 1]).width > 1:
        raise UsageError(
            f"Line {above.line} of {path} has {above.width} cells, but the rows below have {width}. If it is a title, "
            "delete it. If it names the columns, mend it, and see that commas do not also serve as decimal marks."
        )
    _refuse_numbering(path, f"Line {rows[start].line}", rows[start].cells[-(width - 1) :], rows[start + 1 :])
    return None, rows[start:], width


def _refuse_halves(path: Path, rows: Sequence[Row]) -> None:
    """A single column has no semicolons to give its decimal commas away, unless a header names two columns."""
    pairs = [row for row in rows if row.width > 1]
    if pairs and all(HALVES.fullmatch(",".join(row.cells)) for row in pairs):
        raise UsageError(
            f"Line {pairs[0].line} of {path} has {','.join(pairs[0].cells)}, which may be two numbers or one with a "
            "decimal comma. For one column, use decimal points. For two, name them in a first line."
        )


def _refuse_second_header(path: Path, above: Row, row: Row) -> None:
    """A faulty first row has only words too, and would turn the true header into a title."""
    alike = above.line == row.line - 1 and above.width == row.width > 1 and not above.numeric
    if alike and not CORNER.match(row.cells[0]):
        raise UsageError(
            f"Lines {above.line} and {row.line} of {path} could both be the header. Delete the one that is a title or "
            "holds units, or write plain numbers in the second."
        )


def _is_labelled(path: Path, names: Sequence[str], body: Sequence[Row]) -> bool:
    firsts = [row.cells[0] for row in body]
    words = sum(not is_value(cell) for cell in firsts)
    if 2 * words > len(firsts) or (names and CORNER.match(names[0])):
        return True
    if names and not names[0]:
        if all(map(str.isdigit, firsts)):
            return True
        raise UsageError(
            f"The first column of {path} holds numbers, and the line above them has no name for it. If that line is a "
            "title, delete it. Else name the column: 'monitor' if its numbers are names."
        )
    _refuse_numbering(path, "The first column", firsts, body)
    return False


def _refuse_numbering(path: Path, place: str, cells: Sequence[str], others: Sequence[Row]) -> None:
    whole = len(cells) > 1 and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
    # Not all rows: a monitor that is dead, or upstream of every corrector, has no decimals.
    if whole and 2 * sum(bool(re.search(r"\d[.,]\d", " ".join(row.cells))) for row in others) > len(others):
        raise UsageError(
            f"{place} of {path} holds whole numbers ({', '.join(cells[:3])}), which may be names or values. For names, "
            "begin the table with a header whose first cell is 'monitor'. For values, write one with a decimal mark."
        )


def _numbers(path: Path, body: Sequence[Row], first: int, delimiter: str) -> np.ndarray:
    marked: dict[str, list[tuple[int, str]]] = {".": [], ",": []}
    for line, cells in body:
        for place, cell in enumerate(cells[first:], first + 1):
            if not is_value(cell):
                raise UsageError(
                    f"Line {line} of {path} has {cell[:40]!r} in column {place}, where a number belongs. "
                    "Write plain numbers, without units or separators of thousands."
                )
            if (mark := "." if "." in cell else "," if "," in cell else None) is not None:
                marked[mark].append((line, cell))
    if all(marked.values()):
        (line, rare), (_, usual) = (each[0] for each in sorted(marked.values(), key=len))
        raise UsageError(f"Line {line} of {path} has {rare}, but others are like {usual}. Use one decimal mark.")
    foreign = marked["." if delimiter == ";" else ","]
    if foreign and all(THOUSANDS.fullmatch(cell) for _, cell in foreign):
        raise UsageError(
            f"Line {foreign[0][0]} of {path} has {foreign[0][1]}, whose mark may be decimal or may separate thousands. "
            "Save the table with commas between the cells, decimal points and no separators of thousands."
        )
    return np.array([[to_number(cell) for cell in row.cells[first:]] for row in body])


def _names(path: Path, cells: Iterable[tuple[int, str]]) -> tuple[str, ...]:
    lines: dict[str, int] = {}
    for line, cell in cells:
        name = cell[1:] if cell.startswith("'") and cell[1:].startswith(ACTIVE) else cell
        if not name:
            raise UsageError(f"Line {line} of {path} lacks a name. Give each row and column one, or none of them.")
        if name in lines:
            raise UsageError(f"Line {line} of {path} repeats the name {name}. Give each row and column its own.")
        lines[name] = line
    return tuple(lines)
