"""What a report needs of a run's shots and writes. The logs may hold days of them, and lack some files."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from steersman.machine.description import Description
from steersman.machine.logbook.sheet import Sheet

HISTORY = {"shot": int, "time": float, "score": float, "valid": bool, "broken": bool}
LAST_MEASUREMENTS, LAST_WRITES = 8, 64


class Shot(NamedTuple):
    number: int
    time: float
    score: float  # the RMS offset, or the objective
    settings: np.ndarray
    readings: np.ndarray  # of the monitors, or of an objective's bounds


class Write(NamedTuple):
    time: float
    why: str
    settings: np.ndarray  # NaN for a knob that it left alone


class Shots:
    """A few numbers of every shot, and all of those at the two ends."""

    def __init__(self, paths: Sequence[Path], description: Description) -> None:
        aim, kept = description.aim, LAST_MEASUREMENTS * description.shots.average
        self._knobs, self._score = description.knobs.names, "objective" if aim else "rms"
        self._channels = [bound.channel for bound in aim.bounds] if aim else description.readings.names
        self.first, self.last = list[Shot](), collections.deque[Shot](maxlen=kept)  # of those with a score
        self.latest: Shot | None = None  # be it valid or not
        self.whys, self.problems = set[str](), collections.Counter[str]()
        self.left_out = {"masked": "", "distrusted": ""}  # the latest shot's lists of monitors
        columns = ["shot", "time", "why", "valid", "problem", self._score, *["broken"] * bool(aim)]
        parts = [self._read(Sheet(path, columns), kept) for path in paths]
        self.history = pd.concat(parts or [pd.DataFrame(columns=[*HISTORY])], ignore_index=True).astype(HISTORY)

    def _read(self, sheet: Sheet, kept: int) -> pd.DataFrame:
        numbers, rows = np.unique(sheet.counts("shot"), return_index=True)  # a spreadsheet may have sorted them anew
        times, valid, scores = sheet.times("time"), sheet.flags("valid"), sheet.numbers(self._score)
        broken = np.array([*map(bool, sheet.words("broken"))], bool) if self._score == "objective" else valid & False

        def whole(place: int) -> Shot:
            row = rows[place]
            cells = sheet.across(row, "set", self._knobs), sheet.across(row, "reading", self._channels)
            return Shot(int(numbers[place]), times[row], scores[row], *cells)

        scored = np.flatnonzero((valid & ~np.isnan(scores))[rows])
        self.first += map(whole, scored[: kept - len(self.first)])
        self.last += map(whole, scored[-kept:])
        if len(rows):
            self.latest = whole(-1)
            self.left_out = {kind: sheet.remark(rows[-1], kind) for kind in self.left_out}
        self.whys.update(sheet.words("why"))
        self.problems.update(" ".join(sheet.words("problem")[row].split()) for row in rows[~valid[rows]])
        others = (column[rows] for column in (times, scores, valid, broken))
        return pd.DataFrame(dict(zip(HISTORY, (numbers, *others), strict=True)))


def read_writes(paths: Sequence[Path], knobs: Sequence[str]) -> list[Write]:
    """Those that may tell where the knobs are: the last few, all of a restore, and all that were made by hand."""
    writes = list[Write]()
    for path in paths:
        sheet = Sheet(path, ["time", "why"])
        times, whys = sheet.times("time"), sheet.words("why")
        for place, row in enumerate(np.argsort(times, kind="stable").tolist()):
            if (why := whys[row].lower()) in ("restore", "hand") or place >= len(sheet) - LAST_WRITES:
                writes.append(Write(times[row], why, sheet.across(row, "set", knobs)))
    return writes
