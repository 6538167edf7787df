"""One file of a run's logs, as the run wrote it or as a spreadsheet saved it again."""

import csv
import datetime
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from steersman.beam.formats.cells import GAPS, Row, check_marks, is_comment, to_number
from steersman.errors import UsageError
from steersman.files import read_text

HEADER = re.compile(r'(^|[,;\t])[\s"]*set\s*:', re.IGNORECASE)
FLAGS = {"0": False, "1": True, "false": False, "true": True}
T = TypeVar("T")


class Sheet:
    """A row may have thousands of cells, so it is split only as far as the `columns`, until the rest is asked for."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path, lines = path, read_text(path).split("\n")
        if (top := next((at for at, line in enumerate(lines) if HEADER.search(line)), None)) is None:
            raise UsageError(
                f"{path} has no header with columns such as set:KNOB. Put back the file that the run wrote."
            )
        self._delimiter = max(",;\t", key=lines[top].count)
        self._header = [_plain(name) for name in self._split(top + 1, lines[top].removeprefix("# "))]
        self._places = {name: place for place, name in enumerate(self._header)}
        places = [self._place(name) for name in columns]
        self._rows, cells, pick = list[tuple[int, str]](), [], operator.itemgetter(*places)
        for line, text, row in self._records(lines, top + 1, max(places) + 1):
            self._rows.append((line, text))
            cells.append(pick(row))
        self._columns = {name: [row[at].strip() for row in cells] for at, name in enumerate(columns)}

    def __len__(self) -> int:
        return len(self._rows)

    def words(self, column: str) -> list[str]:
        return self._columns[column]

    def numbers(self, column: str) -> np.ndarray:
        return self._numbers([(line, cell) for (line, _), cell in zip(self._rows, self.words(column), strict=True)])

    def counts(self, column: str) -> np.ndarray:
        return np.fromiter(self._parsed(column, _whole, "a whole number"), int)

    def flags(self, column: str) -> np.ndarray:
        return np.fromiter(self._parsed(column, _flag, "0 or 1"), bool)

    def times(self, column: str) -> np.ndarray:
        """In seconds since 1970."""
        wanted = "a time with its zone, such as 2026-01-31T14:05:09.250+00:00,"
        return np.fromiter(self._parsed(column, _seconds, wanted), float)

    def across(self, row: int, kind: str, names: Sequence[str]) -> np.ndarray:
        """One row's numbers under `kind:NAME`, with NaN for a gap."""
        cells = self._split(*self._rows[row])
        return self._numbers([(self._rows[row][0], cells[self._place(f"{kind}:{name}")].strip()) for name in names])

    def remark(self, row: int, column: str) -> str:
        """Under a column that older runs lack."""
        return self._split(*self._rows[row])[self._place(column)].strip() if column in self._places else ""

    def _records(self, lines: Sequence[str], top: int, needed: int) -> Iterator[tuple[int, str, list[str]]]:
        delimiter, width, numbered = self._delimiter, len(self._header), enumerate(lines[top:], top + 1)
        time, count = self._place("time"), len(lines)
        for line, text in numbered:
            if '"' in text:
                while text.count('"') % 2 and (more := next(numbered, None)):  # a message of several lines
                    text += f"\n{more[1]}"
                found = len(cells := self._split(line, text))
            else:
                cells, found = text.split(delimiter, max(needed, time + 1)), text.count(delimiter) + 1
            if found == width and cells[time].lstrip()[:1].isdigit():
                yield line, text, cells
            elif line == count and found < width:  # a run is just writing it, or was when the power failed
                return
            elif Row(line, [cell.strip() for cell in self._split(line, text)]).numeric and not is_comment(text):
                fault = "no time" if found == width else f"{found} cells, but the header has {width}"
                raise UsageError(f"Line {line} of {self._path} has {fault}. Mend it, or delete it.")

    def _split(self, line: int, text: str) -> list[str]:
        try:
            return next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise UsageError(f"Line {line} of {self._path} is not valid CSV ({error}). Check its quotes.") from None

    def _place(self, column: str) -> int:
        if column not in self._places:
            raise UsageError(f"{self._path} has no column {column}. Put back the file that the run wrote.")
        return self._places[column]

    def _numbers(self, cells: Sequence[tuple[int, str]]) -> np.ndarray:
        values = np.array([to_number(cell) for _, cell in cells])
        for line, cell in itertools.compress(cells, ~np.isfinite(values)):
            if cell.lower() not in GAPS:
                raise UsageError(f"Line {line} of {self._path} has {cell[:40]!r} where a number belongs. Mend it.")
        check_marks(self._path, cells, self._delimiter)
        return values

    def _parsed(self, column: str, parse: Callable[[str], T], wanted: str) -> Iterator[T]:
        for (line, _), cell in zip(self._rows, self.words(column), strict=True):
            try:
                yield parse(cell)
            except (KeyError, ValueError):
                raise UsageError(
                    f"Line {line} of {self._path} has {cell[:40]!r} under {column}, where {wanted} belongs. "
                    "Put back the file that the run wrote, or have the spreadsheet keep that column as text."
                ) from None


def _plain(name: str) -> str:
    kind, colon, device = name.partition(":")
    return kind.strip().lower() + colon + device.strip()


def _whole(cell: str) -> int:
    return int(cell if cell.isdigit() else re.sub(r"[.,]0{1,2}$", "", cell))


def _flag(cell: str) -> bool:
    return FLAGS[cell] if cell in FLAGS else FLAGS[re.sub(r"[.,]0+$", "", cell.lower())]


def _seconds(cell: str) -> float:
    if (time := datetime.datetime.fromisoformat(cell)).tzinfo is None:
        raise ValueError
    return time.timestamp()
