"""What the guard itself has seen of an objective and its limits, and the model that it fits to that."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from steersman.machine.aim import Aim
from steersman.machine.description import Knobs
from steersman.machine.job import Gain
from steersman.search.belief import Belief, Limits, Memory
from steersman.search.bounds import Bound, fine

HEADROOM = 0.8  # of the way from a loss's first value to its limit: how far the guard lets any agent take it
SURE = 2.0  # standard deviations
SHARES = 0.75 ** np.arange(16)  # of a move, to choose from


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
        readings = np.append(aim.sign * sight.value, 1 - sight.margins)
        self._belief = self._belief.after(self._steps(sight.settings), readings, context)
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
    def is_constant(self) -> bool:
        return self._belief.memory.is_constant

    def safe(self, here: np.ndarray, move: np.ndarray) -> float:
        """The share of `move` that keeps clear of the losses' limits, or at least comes no nearer than `here` is."""
        if not (hard := len(self._aim.losses)):
            return 1.0
        settings = self._steps(here + np.append(SHARES, 0)[:, None] * move)
        room = np.vstack([self._belief.room(settings, SURE)[-hard:], self._belief.footing(settings)[-hard:]])
        return float(np.append(SHARES, 0)[(room >= np.minimum(room[:, -1:], 0)).all(axis=0).argmax()])

    def gain(self, before: Sequence[Sight], after: Sequence[Sight]) -> Gain:
        """So few shots tell their own noise badly, so it is taken to be at least what the whole run has shown."""
        means, variance = [], 0.0
        for values in ([sight.value for sight in sights] for sights in (before, after)):
            means.append(mean := float(np.mean(values)))
            noise = float(self._belief.surfaces[0].scatter(np.array(mean)))
            variance += max(noise**2, float(np.var(values, ddof=1)) if len(values) > 1 else 0) / len(values)
        return Gain(means[0], means[1], 2 * math.sqrt(variance), len(after))

    def _steps(self, settings: np.ndarray) -> np.ndarray:
        return (settings - self._knobs.low) / self._knobs.max_step
