"""The Twiss tables of MAD-X and PTC. tfs-pandas reads them but checks nothing, so that is done here."""

import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steersman.beam.optics import Optics, Plane
from steersman.beam.user_files import lines_of
from steersman.errors import UsageError

FIELD = re.compile(r'"[^"]*"|\S+')
USED_HEADER = re.compile(r"@\s+(Q[12]|ALFA|ALPHA_C)\s+%l?[efd]", re.IGNORECASE)
KEYWORDS = {
    "monitors": {"x": ("MONITOR", "HMONITOR"), "y": ("MONITOR", "VMONITOR")},
    "correctors": {"x": ("KICKER", "HKICKER"), "y": ("KICKER", "VKICKER")},
}
# MAD-X's name and PTC's. An ordinary table may have PTC's too, filled with zeros.
BETA = {"x": ("BETX", "BETA11"), "y": ("BETY", "BETA22")}
PHASE = {"x": ("MUX", "MU1"), "y": ("MUY", "MU2")}
TUNE = {"x": "Q1", "y": "Q2"}
ROUNDING = 1e-4  # turns


def is_twiss(text: str) -> bool:
    return bool(re.search(r"^[ \t]*(@[ \t]+\S+|\$)[ \t]+%", text[:100_000], re.MULTILINE))


class Twiss(NamedTuple):
    path: Path
    table: Any  # a DataFrame whose index is the line in the file
    headers: dict[str, Any]

    def devices(self, kind: str, plane: Plane) -> dict[str, int]:
        """The line of each of the "monitors" or "correctors" that act in a plane, by name, in the beam's order."""
        keywords = KEYWORDS[kind][plane]
        names, places = self._column("NAME").astype(str), self._numbers("S")
        # PTC writes several rows for an element, of which the last is at its exit.
        sliced = BETA[plane][0] not in self.table
        goes_on = (names == names.shift(-1)) & (sliced | (places == places.shift(-1)))
        is_device = self._column("KEYWORD").astype(str).str.upper().isin(keywords) & ~goes_on
        if not is_device.any():
            raise UsageError(
                f"{self.path} has no {kind} in plane {plane}: no row's KEYWORD is {' or '.join(keywords)}. "
                "Choose the other plane, or write the table with these elements."
            )
        names = names[places[is_device].sort_values(kind="stable").index]
        counts, seen, devices = Counter(names), Counter[str](), {}
        for line, name in names.items():  # one name in several places is numbered, as MAD-X does
            seen[name] += 1
            devices[f"{name}:{seen[name]}" if counts[name] > 1 else name] = line
        return devices

    def optics(self, plane: Plane, lines: Sequence[int], momentum: Sequence[tuple[float, float]]) -> Optics:
        """At those `lines` of the file. `momentum` has pairs of S and the momentum there, or none."""
        beta, phase, places = self._numbers(*BETA[plane]), self._numbers(*PHASE[plane]), self._numbers("S")
        self._refuse(beta, beta <= 0, "but β must be positive")
        in_order = phase[places[lines].sort_values(kind="stable").index]
        self._refuse(in_order, in_order.diff() < -ROUNDING, "less than upstream, but the phase must grow along S")
        profile = np.array(momentum or [(0, 1)])
        momenta = np.interp(places[lines], profile[:, 0], profile[:, 1])
        return Optics(beta[lines].to_numpy(), phase[lines].to_numpy(), momenta)

    def tune(self, plane: Plane) -> float:
        name = TUNE[plane]
        tune = self.headers.get(name)
        if not isinstance(tune, float | int | np.number) or not np.isfinite(tune):
            raise UsageError(f"A ring needs its tune, but {self.path} has no number on a line '@ {name} %le'. Add it.")
        if abs(tune - np.rint(tune)) < ROUNDING:
            raise UsageError(
                f"The line '@ {name}' of {self.path} gives the tune {tune:g}, and at an integer tune a ring has no "
                "closed orbit. Mend the optics, or leave ring out if this is a line."
            )
        return float(tune)

    def doubt_kind(self, ring: bool) -> None:
        """Warns if the momentum compaction, which only a ring has, speaks against what the user says."""
        name = next((name for name in ("ALFA", "ALPHA_C") if name in self.headers), None)
        if name and (abs(self.headers[name]) not in (0, 1e6)) != ring:  # PTC writes −10⁶ for "not computed"
            found, taken, fix = (
                ("line", "ring", "Leave ring out") if ring else ("ring", "line", "Set ring=true, or --ring,")
            )
            warnings.warn(
                f"{self.path} looks like a {found} ({name} is {self.headers[name]:g}), but is read as a {taken}. "
                f"{fix} if that is wrong.",
                stacklevel=2,
            )

    def _column(self, *names: str) -> Any:
        for name in names:
            if name in self.table:
                return self.table[name]
        raise UsageError(
            f"{self.path} has no column {' or '.join(names)}. In MAD-X, write the table after "
            "select, flag=twiss, column=name,keyword,s,betx,bety,mux,muy;"
        )

    def _numbers(self, *names: str) -> Any:
        import pandas as pd

        numbers = pd.to_numeric(column := self._column(*names), errors="coerce").astype(float)
        self._refuse(column.fillna("NaN"), ~np.isfinite(numbers), "where a finite number belongs")
        return numbers

    def _refuse(self, column: Any, faulty: Any, reason: str) -> None:
        if faulty.any():
            line = faulty.idxmax()
            raise UsageError(
                f"{self._column('NAME')[line]} on line {line} of {self.path} has {column.name} = {column[line]}, "
                f"{reason}. Write the table again."
            )


def parse_twiss(path: Path, text: str) -> Twiss:
    import tfs

    lines = {number: line.strip() for number, line in enumerate(lines_of(text), 1)}
    rows = {number: line for number, line in lines.items() if line and line[0] not in "@*$#"}
    marked = {mark: {number: line for number, line in lines.items() if line.startswith(mark)} for mark in "@*$"}
    for mark, holds in ("*", "the columns' names"), ("$", "the columns' types"):
        if len(marked[mark]) != 1:
            raise UsageError(f"{path} needs one line that begins with {mark} and holds {holds}. Write it again.")
    (names,) = (line[1:].upper().split() for line in marked["*"].values())
    if not rows:
        raise UsageError(f"{path} has no rows. Write the table again, after a twiss command that succeeded.")
    width = len(names)
    for number, line in {**{number: line[1:] for number, line in marked["$"].items()}, **rows}.items():
        if line.count('"') % 2:
            raise UsageError(f"Line {number} of {path} has a quote that is not closed. Write the table again.")
        if len(fields := FIELD.findall(line)) != width:
            raise UsageError(
                f"Line {number} of {path}, which begins {line[:24].strip()}, has {len(fields)} fields for {width} "
                "columns, so its values are shifted or cut off. Write the table again."
            )
    head = {number: line for number, line in marked["@"].items() if USED_HEADER.match(line)}
    for number, line in head.items():
        try:
            float(USED_HEADER.sub("", line))
        except ValueError:
            raise UsageError(f"Line {number} of {path} needs a number after {line.split()[1]}. Mend it.") from None
    # All columns are read as text, so that a faulty number is found later, with its line.
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "twiss.tfs")
        columns = [" ".join(["*", *names]), "$" + " %s" * width]
        plain.write_text("\n".join([*head.values(), *columns, *rows.values()]), "utf-8")
        try:
            table = tfs.read(plain)
        except (ValueError, tfs.errors.TfsFormatError) as error:
            raise UsageError(f"{path} is not a valid Twiss table: {error}. Write it again.") from None
    table.index = list(rows)
    return Twiss(path, table, {name.upper(): value for name, value in table.headers.items()})
