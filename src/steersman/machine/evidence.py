"""What a run has seen of the beam, and how old that is."""

import collections
import dataclasses
import functools
import itertools

import numpy as np

from steersman.machine.description import Description
from steersman.machine.forecast import Change, Forecast
from steersman.machine.objective import Score
from steersman.machine.roster import Roster

KEPT = 64  # measurements that forecasts rest on
RECENT = 10  # measurements after which one says little about now, since machines drift
SLIGHT = 0.1  # the share of a cost within which a difference may be put down to noise
LUCK = 1 / 3  # the most of a cost that a noisy or drifting machine is thought to take off by chance
SURE = 3.0  # standard deviations


@dataclasses.dataclass(eq=False)
class Measurement:
    """However old it is, it is judged by the monitors that count now, so any two can be compared."""

    number: int
    settings: np.ndarray
    raw: np.ndarray
    losses: np.ndarray
    evidence: "Evidence"
    _judged: tuple[np.ndarray, Score] | None = None

    @property
    def readings(self) -> np.ndarray:
        """With each masked monitor at its reference."""
        return self.evidence.shown(self.raw)

    @property
    def score(self) -> Score:
        counted = self.evidence.roster.counted
        if self._judged is None or self._judged[0] is not counted:
            self._judged = counted, self.evidence.objective(self.raw)
        return self._judged[1]

    @property
    def cost(self) -> float:
        return self.score.cost


class Evidence:
    def __init__(self, description: Description, roster: Roster) -> None:
        self._knobs, self._monitors = description.knobs, description.readings
        self._objective, self.roster = description.objective, roster
        self.measurements = collections.deque[Measurement](maxlen=KEPT)
        self._candidates: list[Measurement] = []  # for the settings to end at
        self.jumped = np.zeros(len(self._monitors.names), bool)  # the readings that fell to nothing, against a forecast

    @property
    def now(self) -> Measurement:
        return self.measurements[-1]

    def objective(self, readings: np.ndarray) -> Score:
        return self._objective(readings, self.roster.counted)

    def shown(self, readings: np.ndarray) -> np.ndarray:
        return np.where(self.roster.masked, self._monitors.reference, readings)

    def mask(self, dead: np.ndarray, reason: str) -> None:
        self.roster.mask(dead, reason)
        self._changed()

    def next(self, settings: np.ndarray, readings: np.ndarray, losses: np.ndarray) -> Measurement:
        number = self.now.number + 1 if self.measurements else 0
        return Measurement(number, settings, readings, losses, self)

    def add(self, new: Measurement) -> None:
        if self.measurements and (change := self.change(new.settings - self.now.settings)):
            miss = abs(new.readings - self.now.readings - change.mean)
            offsets, goal = abs(new.readings - self._monitors.reference), self._monitors.goal
            fell = (miss > 2 * SURE * change.spread + goal) & (offsets < np.maximum(goal / 2, miss / 10))
            self.jumped = fell | (self.jumped & (abs(new.readings - self.now.readings) < goal))
        self._candidates = [*itertools.chain(*self._rivals(new)), new]
        if not self.measurements:
            self.first = new
        self.measurements.append(new)
        self._changed()

    def forget(self, kept: int) -> None:
        """Drops all but the latest measurements, once the machine has turned out to be another."""
        while len(self.measurements) > kept:
            self.measurements.popleft()
        self._candidates = [each for each in self._candidates if each.number >= self.measurements[0].number]
        self._changed()

    def dismiss(self, refuted: Measurement) -> None:
        self._candidates = [each for each in self._candidates if each is not refuted]

    def recall(self, dismissed: Measurement) -> None:
        self._candidates = sorted([*self._candidates, dismissed], key=lambda each: each.number)

    def is_old(self, measurement: Measurement) -> bool:
        return self.now.number - measurement.number > RECENT

    def hopes(self, new: Measurement) -> list[Measurement]:
        """The best recent measurement if it beats the `new` one, and then the best old one if it beats both."""
        old, recent = self._rivals(new)
        way = [new]
        for hope in (*sorted(recent, key=_cost)[:1], *old):
            if hope.cost < way[-1].cost - self.slack(way[-1].cost):
                way.append(hope)
        return way[1:]

    def slack(self, cost: float, most: float = LUCK) -> float:
        """The gain that is not worth a move, up to a share `most` of the cost."""
        if cost < self._monitors.goal:
            return most * cost
        if self.forecast is None or len(self.measurements) < RECENT:  # too few to tell the noise
            return 0.0
        return min(2 * self.forecast.noise * float(self._monitors.abort.mean()), most * cost)

    @property
    def jitter(self) -> float:
        """A bound on the noise of a reading: the changes between measurements hold it, whatever else they hold."""
        changes = np.diff([each.readings for each in self.measurements], axis=0)
        return float(np.quantile(np.sqrt(np.mean(changes**2, axis=1) / 2), 0.25)) if len(changes) else 0.0

    @property
    def blur(self) -> float:
        """How far noise may move a cost."""
        return SURE * self.jitter / float(np.sqrt(len(self._monitors.names)))

    @functools.cached_property
    def moves(self) -> np.ndarray:
        """Between the measurements, in steps."""
        return np.diff([each.settings for each in self.measurements], axis=0) / self._knobs.step

    @functools.cached_property
    def forecast(self) -> Forecast | None:
        if len(self.measurements) < 2 or not self.moves.any():
            return None
        return Forecast(
            self.moves, np.diff([each.readings for each in self.measurements], axis=0) / self._monitors.abort
        )

    def change(self, move: np.ndarray) -> Change | None:
        """Of the readings, once a move has been measured."""
        if self.forecast is None:
            return None
        return Change(*(part * self._monitors.abort for part in self.forecast.of(move / self._knobs.step)))

    def loss_rise(self, move: np.ndarray) -> np.ndarray:
        """Losses are far from linear, so only the last move tells how they go on, and only if they rose."""
        return self._onward(move) * np.maximum(self.now.losses - self._before.losses, 0)

    def trend(self, move: np.ndarray) -> np.ndarray:
        """The change of the readings by the last move alone, which no earlier upset has spoilt."""
        return self._onward(move) * (self.now.readings - self._before.readings)

    @property
    def _before(self) -> Measurement:
        return self.measurements[max(-2, -len(self.measurements))]

    def _onward(self, move: np.ndarray) -> float:
        """How many times `move` repeats the last one."""
        last = (self.now.settings - self._before.settings) / self._knobs.step
        return max(float(move / self._knobs.step @ last / (last @ last)), 0) if last.any() else 0

    def _rivals(self, new: Measurement) -> tuple[list[Measurement], list[Measurement]]:
        """The best old candidate, and the recent ones. A newer measurement of the same settings replaces an older."""
        others = [each for each in self._candidates if self._knobs.steps_between(each.settings, new.settings)]
        old = [each for each in others if new.number - each.number > RECENT]
        return sorted(old, key=_cost)[:1], others[len(old) :]

    def _changed(self) -> None:
        for name in ("moves", "forecast"):
            vars(self).pop(name, None)


def _cost(measurement: Measurement) -> float:
    return measurement.cost
