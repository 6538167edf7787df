"""What a run's folder proves: where the knobs were left, and which shots show the beam before and there."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from steersman.machine.folder import INITIAL, SHOTS, SUMMARY, WRITES, Folder
from steersman.machine.logbook.logs import Shot, Shots, Write, read_writes
from steersman.machine.logbook.summary import read_start, read_summary

State = Literal["best", "kept", "initial", "unrestored", "untouched", "unfinished", "undone", "astray"]
MEASUREMENTS = 5  # of an objective, which is noisier than an orbit


class Look(NamedTuple):
    """The beam at one setting of the knobs."""

    shots: range  # their numbers, from the first to the last
    score: float  # the RMS offset, or the objective
    readings: np.ndarray


class Record:
    """Reads only the folder. It neither connects to the machine nor runs the user's code.

    Besides a summary's states, a run is `unfinished` if it has no summary, `undone` if a restore that no summary
    tells of has written all initial settings back, and `astray` if one after the run's end has not.
    """

    def __init__(self, folder: Folder) -> None:
        self.path, (self.description, self.initial) = folder.path, folder.read()
        self.began = read_start(self.path / INITIAL)
        knobs, monitors = self.description.knobs, self.description.readings
        # In this order, the shots of a run that goes on are no older than its writes.
        self.summary = summary = read_summary(self.path / SUMMARY, knobs.names)
        self.writes = read_writes(folder.logs(WRITES), knobs.names)
        self.shots = Shots(folder.logs(SHOTS), self.description)
        self.state, self.final = self._outcome()

        masked, distrusted = (self._named(self.shots.left_out[kind]) for kind in ("masked", "distrusted"))
        self.masked = summary.masked if summary else dict.fromkeys(masked, "it failed")
        self.distrusted = summary.distrusted if summary else distrusted
        self.counted = ~np.isin(monitors.names, [*self.masked, *self.distrusted])

        self.before = self._look(self.shots.first, self.initial)
        self.after = self._after()
        self.error: float | None = None  # of the objective's change: two standard errors
        if self.before and summary and summary.gain:
            self.before = self.before._replace(score=summary.gain.before)
            if self.after and self.after.shots != self.before.shots:
                self.after, self.error = self.after._replace(score=summary.gain.after), summary.gain.error
            elif self.after:
                self.after = self.before

    @property
    def ended(self) -> float:
        """The time of the summary, or else of the last entry in the logs."""
        if self.summary:
            return self.summary.time.timestamp()
        return max((entry.time for entry in (self.shots.latest, *self.writes[-1:]) if entry), default=self.began)

    @property
    def is_fault(self) -> bool:
        return bool(self.summary and self.summary.is_fault)

    @property
    def is_feedback(self) -> bool:
        return self.summary.feedback if self.summary else "hold" in self.shots.whys

    @property
    def at_limit(self) -> np.ndarray:
        """−1 for a knob that was left at its low limit, 1 at its high one, and else 0."""
        knobs = self.description.knobs
        return (self.final >= knobs.high - knobs.tolerance).astype(int) - (self.final <= knobs.low + knobs.tolerance)

    @property
    def last_seen(self) -> Look | None:
        """The last good shot of a run whose own settings may still stand, but have not been measured."""
        if self.after or self.state not in ("unfinished", "kept") or not self.shots.last:
            return None
        look = self._look([last := self.shots.last[-1]], last.settings)
        return None if self.before and last.number in self.before.shots else look

    def _outcome(self) -> tuple[State, np.ndarray]:
        """The last settings that were read from the machine, with whatever was written since."""
        if self.summary is None:
            seen, since = (shot.settings, shot.time) if (shot := self.shots.latest) else (self.initial, self.began)
            final = _written(seen, later := [write for write in self.writes if write.time >= since])
            is_back = later and later[-1].why == "restore" and self._same(final, self.initial)
            return "undone" if is_back else "unfinished", final
        confirmed = np.array([*self.summary.settings.values()])
        if later := [write for write in self.writes if write.time > self.ended]:
            return "undone" if self._same(final := _written(confirmed, later), self.initial) else "astray", final
        if self.summary.state == "kept":  # Ctrl-C may have come between a write and its read-back
            final = _written(confirmed, self.writes[-1:])
            return "kept", confirmed if self._same(final, confirmed) else final
        return self.summary.state, confirmed

    def _after(self) -> Look | None:
        """No shot follows a restore, and none that came before a fault says what the beam has been since."""
        if self.state not in ("best", "kept", "untouched", "unfinished") or self.is_fault or not self.shots.last:
            return None
        if self.state == "unfinished" and not self.shots.history["valid"].iloc[-1]:
            return None
        latest = list(self.shots.last)[::-1]
        if self.state == "best":  # its last write may return to settings that have just been measured
            latest = list(itertools.dropwhile(lambda shot: not self._same(shot.settings, self.final), latest))
        return self._look(latest, self.final)

    def _look(self, shots: Sequence[Shot], settings: np.ndarray) -> Look | None:
        """The median of the first of `shots`, as far as they were taken at `settings`."""
        description = self.description
        most = description.shots.average * (MEASUREMENTS if description.aim else 1)
        if not (there := list(itertools.takewhile(lambda shot: self._same(shot.settings, settings), shots[:most]))):
            return None
        numbers, readings = [shot.number for shot in there], np.median([shot.readings for shot in there], axis=0)
        scores = [shot.score for shot in there]
        score = float(np.median(scores)) if description.aim else description.objective(readings, self.counted).cost
        return Look(range(min(numbers), max(numbers) + 1), score, readings)

    def _same(self, one: np.ndarray, other: np.ndarray) -> bool:
        return bool(np.all(abs(one - other) <= self.description.knobs.tolerance))

    def _named(self, cell: str) -> list[str]:
        """The monitors in a log's list of them. Its spaces divide names, and may also stand within one."""
        listed = f""" {cell} {cell.removeprefix("'")} """
        return [name for name in self.description.readings.names if f" {name} " in listed]


def _written(settings: np.ndarray, writes: Sequence[Write]) -> np.ndarray:
    for write in writes:
        settings = np.where(np.isnan(write.settings), settings, write.settings)
    return settings
