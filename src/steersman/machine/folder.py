"""What a run keeps on disk."""

import csv
import datetime
import io
import json
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from steersman.beam.formats.tables import Table, format_table
from steersman.errors import UsageError
from steersman.files import LOCK, lock_folder, write_text
from steersman.machine.description import Description, Feedback, Readings
from steersman.machine.machine_file import read_description
from steersman.options import Real, checked

FORMAT = 1
MACHINE, INITIAL, SHOTS, WRITES, SUMMARY = "machine.toml", "initial.json", "shots.csv", "writes.csv", "summary.json"
ORBIT, MATRIX = "orbit.csv", "response.csv"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


class Folder:
    """Under `feedback`, its logs roll over."""

    def __init__(self, path: Path | str, feedback: Feedback | None = None) -> None:
        self.path, self._feedback = Path(path).resolve(), feedback

    def check_new(self) -> None:
        try:
            used = self.path.exists() and any(entry.name != LOCK for entry in self.path.iterdir())
        except OSError as error:
            raise UsageError(f"Cannot use {self.path}: {error.strerror}. Choose another folder.") from None
        if used:
            raise UsageError(f"{self.path} is not empty. Each run needs a new folder for its initial settings.")

    def begin(self, description: Description, initial: np.ndarray) -> None:
        with lock_folder(self.path, "Another run is starting"):
            self.check_new()
            write_text(self.path / MACHINE, tomli_w.dumps(description.contents))
            settings = {"unit": description.knobs.unit, "settings": description.knobs.by_name(initial)}
            self._write_json(INITIAL, {"machine_file": str(description.path), **settings})

    def masked(self) -> list[str]:
        """The monitors that the run has masked. One that was cut off has no summary to tell them."""
        try:
            return list(json.loads((self.path / SUMMARY).read_bytes())["masked"])
        except (OSError, ValueError, KeyError, TypeError):
            return []

    def read(self) -> tuple[Description, np.ndarray]:
        """The machine as it was described when the run began, and its settings then."""
        if not (path := self.path / INITIAL).is_file():
            raise UsageError(f"{self.path} has no {INITIAL}. Give the --out folder of a run that wrote to a machine.")
        description = read_description(self.path / MACHINE)
        try:
            record = json.loads(path.read_bytes())
            if record["format"] != FORMAT:
                raise ValueError(f"it has format {record['format']}, and this version reads {FORMAT}")
            settings = np.array([checked(name, record["settings"][name], Real) for name in description.knobs.names])
            if not (inside := description.knobs.inside(settings)).all():
                raise ValueError(f"{description.knobs.listed(~inside)} would be outside the limits")
            return description._replace(path=Path(record["machine_file"])), settings
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise UsageError(f"Cannot restore from {path} ({type(error).__name__}: {error}).") from None

    def append(self, name: str, row: Mapping[str, Any]) -> None:
        """Adds a row to a CSV file in one write, so that a kill leaves no half of one."""
        path = self.path / name
        if self._feedback and path.is_file() and path.stat().st_size >= 1e6 * self._feedback.log_size:
            self._roll_over(path, self._feedback.logs_kept)
        with path.open("ab", buffering=0) as file:
            size, text = file.tell(), io.StringIO()
            cells = ["" if isinstance(cell, float) and math.isnan(cell) else cell for cell in row.values()]
            csv.writer(text, lineterminator="\n").writerows([cells] if size else [list(row), cells])
            if file.write(data := text.getvalue().encode()) < len(data):
                file.truncate(size)
                raise OSError(f"There is no room for {path}.")

    def logs(self, name: str) -> list[Path]:
        """The files of the log `name`, the oldest first."""
        return [*self._full(path := self.path / name), *([path] if path.exists() else [])]

    def _full(self, log: Path) -> list[Path]:
        return sorted(self.path.glob(f"{log.stem}-{'[0-9]' * 6}.csv"))

    def _roll_over(self, log: Path, kept: int) -> None:
        """The first file stays, since it shows how the run began."""
        full = self._full(log)
        full.append(log.rename(log.with_stem(f"{log.stem}-{int(full[-1].stem[-6:]) + 1 if full else 1:06}")))
        for old in full[1:-kept]:
            old.unlink()

    def note_write(self, description: Description, why: str, values: Mapping[str, float]) -> None:
        knobs = zip(description.knobs.names, description.knobs.channels, strict=True)
        cells = {f"set:{name}": values.get(channel, math.nan) for name, channel in knobs}
        self.append(WRITES, {"time": now(), "why": why, **cells})

    def write_orbit(self, monitors: Readings, orbit: np.ndarray) -> None:
        """In a form that serves as another run's reference."""
        table = Table(orbit[:, None], monitors.names, (f"orbit ({monitors.unit})",), "monitor")
        write_text(self.path / ORBIT, format_table(table))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self._write_json(SUMMARY, summary)

    def _write_json(self, name: str, record: Mapping[str, Any]) -> None:
        write_text(self.path / name, json.dumps({"format": FORMAT, "time": now(), **record}, indent=2) + "\n")


def restore_command(folder: Path) -> str:
    return f"steersman restore {shlex.quote(str(folder))}"
