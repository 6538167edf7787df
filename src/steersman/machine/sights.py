"""What the guard itself has seen of an objective and its limits, and the model that it fits to that."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from steersman.machine.aim import Aim
from steersman.machine.caution import HEADROOM
from steersman.machine.description import Knobs
from steersman.machine.job import Gain
from steersman.search.belief import Belief, Limits, Memory
from steersman.search.bounds import Bound, fine
from steersman.search.threads import one_thread

SURE = 2.0  # standard deviations
WELL_CLEAR = 2.5, 1.0  # standard deviations, and the share of the noise in them
OUTLYING = 4.0  # standard deviations from the median
SHARES = np.append(0.75 ** np.arange(16), 0)  # of a move, to choose from


class Sight(NamedTuple):
    """A measurement. A reading that gave no number is NaN, and has a margin of −1."""

    settings: np.ndarray
    readings: Mapping[str, float]  # by channel
    value: float
    margins: np.ndarray  # of the constraints, and then of the losses
    broken: tuple[Bound, ...]

    @classmethod
    def of(cls, aim: Aim, settings: np.ndarray, readings: Mapping[str, float]) -> "Sight":
        margins = np.nan_to_num([bound.margin(readings[bound.channel]) for bound in aim.bounds], nan=-1)
        broken = tuple(bound for bound, margin in zip(aim.constraints, margins, strict=False) if margin < 0)
        return cls(settings, readings, aim.value(readings), margins, broken)

    @property
    def good(self) -> bool:
        return not self.broken and not math.isnan(self.value)

    def fault(self, aim: Aim) -> str:
        told = [f"{bound} is broken: it reads {self.readings[bound.channel]:.4g}" for bound in self.broken]
        return f"the constraint {'; '.join(told)}" if told else f"the objective {aim.label} is NaN"


class Sights:
    def __init__(self, aim: Aim, knobs: Knobs) -> None:
        self._aim, self._knobs = aim, knobs
        shares = np.repeat([1, HEADROOM], [len(aim.constraints), len(aim.losses)])
        limits = Limits(self._steps(knobs.low), self._steps(knobs.high), shares)
        self._belief = Belief(Memory.blank(len(knobs.names), len(shares), len(aim.context)), limits)
        self._worst, self._best = math.inf, -math.inf  # rewards

    def add(self, sight: Sight) -> None:
        aim = self._aim
        context = np.array([sight.readings[channel] for channel in aim.context])
        self._belief = self._belief.after(self._steps(sight.settings), aim.sign * sight.value, sight.margins, context)
        if sight.good:
            reward = aim.reward(sight.value)
            self._worst, self._best = min(self._worst, reward), max(self._best, reward)

    def reward(self, sight: Sight) -> float:
        """A shot that is not good pays less than any that was."""
        if sight.good:
            return self._aim.reward(sight.value)
        return fine(self._worst, self._best) if self._best >= self._worst else math.nan

    @property
    def best(self) -> np.ndarray:
        return self._knobs.low + self._belief.memory.centre * self._knobs.max_step

    @property
    def safer(self) -> np.ndarray:
        """The best settings at which hardly any shot would break a constraint."""
        return self._knobs.low + self._belief.best(WELL_CLEAR) * self._knobs.max_step

    @property
    def is_constant(self) -> bool:
        return self._belief.memory.is_constant

    @one_thread()
    def safe(self, here: np.ndarray, move: np.ndarray, all_limits: bool) -> float:
        """The share of `move` that keeps clear of the losses' limits, or at least comes no nearer than `here` is."""
        if not (count := len(self._aim.bounds if all_limits else self._aim.losses)):
            return 1.0
        settings = self._steps(here + SHARES[:, None] * move)
        room = np.vstack([self._belief.room(settings, SURE)[-count:], self._belief.footing(settings)[-count:]])
        return float(SHARES[(room >= np.minimum(room[:, -1:], 0)).all(axis=0).argmax()])

    @one_thread()
    def expected(self, settings: np.ndarray) -> tuple[float, float]:
        """The range in which the objective's true value should lie."""
        if len(self._belief.memory.readings) < 2:
            return math.nan, math.nan
        guess = (objective := self._belief.surfaces[0]).guess(self._steps(settings)[None])
        low, high = sorted(self._aim.sign * objective.reading(guess.mean + SURE * np.sqrt(guess.variance) * [-1, 1]))
        return float(low), float(high)

    def noise(self, signed: float) -> float:
        """Of a shot whose objective, with its sign turned for one that is to be lowered, has this value."""
        return float(self._belief.surfaces[0].scatter(np.array(signed)))

    def prefers(self, one: Sight, other: Sight) -> bool:
        """By the model, which has seen all shots and so knows an outlier."""
        first, second = self._belief.surfaces[0].guess(self._steps(np.array([one.settings, other.settings]))).mean
        return bool(first > second)

    def gain(self, before: Sequence[Sight], after: Sequence[Sight]) -> Gain:
        """So few shots tell their own noise badly, so it is taken to be at least what the whole run has shown."""
        levels, variance = [], 0.0
        for values in (np.array([sight.value for sight in sights]) for sights in (before, after)):
            middle = float(np.median(values))
            noise = self.noise(self._aim.sign * middle)
            usual = abs(values - middle) <= max(OUTLYING * noise, 2 * np.median(abs(values - middle)))
            levels.append(float(values[usual].mean()))
            variance += max(noise**2, values[usual].var(ddof=1) if usual.sum() > 1 else 0) / usual.sum()
        return Gain(levels[0], levels[1], 2 * math.sqrt(variance), len(after))

    def _steps(self, settings: np.ndarray) -> np.ndarray:
        return (settings - self._knobs.low) / self._knobs.max_step
