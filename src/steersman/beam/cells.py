"""The cells of CSV text, and the numbers in them, as scripts and spreadsheets write them."""

import csv
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from steersman.errors import UsageError

NUMBER = re.compile(r"[-+−]?((\d+([.,]\d*)?|[.,]\d+)(e[-+−]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
GAPS = {"", "nan", "-nan", "na", "n/a", "#n/a"}
FAILED = re.compile(r"#[A-Z/0]+[!?]")  # a spreadsheet's formula, such as #DIV/0!
PLAIN = str.maketrans("−,", "-.")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        return max(at for at, cell in enumerate(self.cells, 1) if cell)

    @property
    def numeric(self) -> bool:
        return any(is_value(cell) or FAILED.fullmatch(cell) for cell in self.cells if cell)


def rows_of(path: Path, lines: Iterable[str], delimiter: str) -> list[Row]:
    """Those that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [Row(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise UsageError(f"Line {reader.line_num} of {path} is not valid CSV ({error}). Check its quotes.") from None


def is_value(cell: str) -> bool:
    """Whether it is a number or a gap, and so no word."""
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in GAPS


def to_number(cell: str) -> float:
    """With either decimal mark. NaN for a gap or a word."""
    return float(cell.translate(PLAIN)) if NUMBER.fullmatch(cell) else math.nan
