"""One peak over coupled knobs, with a wall for each limit, behind the channels of a machine file with an objective."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from steersman.errors import UsageError
from steersman.machine.aim import function_beside
from steersman.machine.description import Description
from steersman.machine.systems.magnets import Magnets
from steersman.options import NonNegative, Positive, Real, Whole, checked

START, COUPLING = 1.8, 20.0  # widths from the top, where a fifth of it is left; the ratio of the extreme curvatures
WALL, HARD_WALL = 0.3, 1.2  # widths beyond the top: where a constraint is broken, and a loss without one at its limit


class Peak(Magnets):
    """The knobs start midway between their limits. There the objective is `first`, and on the peak `best`.

    `width` is the peak's in steps, `noise` a share of each reading, and `drift` the widths that it moves in a shot.
    `function` names the user's own simulator instead, which takes the settings by knob and gives readings by channel.
    """

    def __init__(
        self,
        description: Description,
        /,
        *,
        best: float | None = None,
        first: float | None = None,
        width: float | None = None,
        noise: float | None = None,
        drift: float | None = None,
        seed: int | None = None,
        state: str | None = None,
        function: str | None = None,
    ) -> None:
        assert description.aim
        knobs, aim, self._monitors = description.knobs, description.aim, description.readings
        self._aim, self._nominal, self._own = aim, (knobs.low + knobs.high) / 2, None
        super().__init__(description, self._nominal, state, {} if function else dict.fromkeys(aim.context, 1.0))
        if function is not None:
            if any(each is not None for each in (best, first, width, noise, drift, seed)):
                raise UsageError("Beside function, [machine] takes only state: the function is the whole simulator.")
            self._own = function_beside(
                description.path.parent, "simulator", checked("machine.function", function, str)
            )
            return
        level, self._targets = 1.0 if aim.goal is None else aim.goal, description.contents["objective"].get("targets")
        usual = level + aim.sign * (abs(level) or 1) * np.array([0.1, -0.78] if aim.sign > 0 else [0.2, -3])
        self._best = checked("machine.best", usual[0] if best is None else best, Real)
        self._first = checked("machine.first", usual[1] if first is None else first, Real)
        if aim.sign * (self._best - self._first) <= 0:
            raise UsageError(f"machine.best, {self._best:g}, must be better than machine.first, {self._first:g}.")
        self._noise = checked("machine.noise", 0.03 if noise is None else noise, Annotated[NonNegative, Field(le=1)])
        self._rng = rng = np.random.default_rng(checked("machine.seed", seed or 0, Whole))
        count, width = len(knobs.names), checked("machine.width", 1.5 if width is None else width, Positive)
        widths = width * COUPLING ** np.linspace(-0.25, 0.25, count)
        stretch = knobs.step[:, None] * np.linalg.qr(rng.normal(size=(count, count)))[0] * widths
        self._offset = START * _unit(rng.normal(size=count))
        # Narrower, if the top would lie outside the limits.
        self._shrink = np.linalg.inv(stretch) * max(
            1, np.max(abs(stretch @ self._offset) / (knobs.high - knobs.low)) / 0.4
        )
        self._drift = checked("machine.drift", drift or 0, NonNegative) * _unit(rng.normal(size=count))
        channels = dict.fromkeys([*aim.inputs, *(bound.channel for bound in aim.bounds), *self._monitors.channels])
        self._ways = {name: _unit(_unit(rng.normal(size=count)) - 1.5 * _unit(self._offset)) for name in channels}
        self._spots = rng.normal(size=(len(aim.inputs), count))
        self._spots /= np.sqrt(np.mean((self._spots @ self._offset) ** 2))

    def _shot(self, settings: np.ndarray) -> Mapping[str, float]:
        if self._own:
            return self._own(self._knobs.by_name(settings))
        self._offset = self._offset + self._drift
        moved = self._shrink @ (settings - self._nominal)
        place, monitors = moved + self._offset, self._monitors
        orbit = np.array([self._ways[name] @ moved for name in monitors.channels]) + self._scatter(len(monitors.names))
        readings = dict(zip(monitors.channels, monitors.reference + monitors.abort * orbit / 10, strict=True))
        return readings | self._limited(place, moved) | self._objective(place)

    def _objective(self, place: np.ndarray) -> dict[str, float]:
        best, first, inputs = self._best, self._first, self._aim.inputs
        if self._targets:
            offsets = first * self._spots @ place + best * self._scatter(len(inputs)) / (self._noise or 1) / 2
            return dict(zip(inputs, np.add([self._targets[name] for name in inputs], offsets), strict=True))
        if self._aim.sign > 0:  # an intensity
            fallen = np.expm1(-place @ place / 2) / np.expm1(-(START**2) / 2)
        else:  # a size
            fallen = (np.hypot(1, 2 * np.linalg.norm(place)) - 1) / (np.hypot(1, 2 * START) - 1)
        value = best + (first - best) * fallen
        return dict(zip(inputs, value + np.hypot(value, (best - first) / 10) * self._scatter(len(inputs)), strict=True))

    def _limited(self, place: np.ndarray, moved: np.ndarray) -> dict[str, float]:
        readings = {}
        for bound in reversed(self._aim.bounds):  # so that a constraint has the last word
            way, hard = self._ways[bound.channel], bound in self._aim.losses
            if sum(other.channel == bound.channel for other in self._aim.constraints) == 2:
                load = bound.side * way @ moved / (2 * START)
            else:
                load = 0.1 + 0.9 * np.exp(min(2 * (way @ place - (HARD_WALL if hard else WALL)), 20))
            readings[bound.channel] = bound.limit - bound.side * bound.unit * (1 - load * (1 + self._scatter(1)[0]))
        return readings

    def _scatter(self, count: int) -> np.ndarray:
        return self._rng.normal(0, self._noise, count)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
