"""What a search knows after its shots, and the settings that it would leave."""

import functools
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from steersman.search.bounds import fine
from steersman.search.fitting import blank_fit, fitted
from steersman.search.kernel import Frame, Shots
from steersman.search.surface import Fit, Surface
from steersman.search.threads import one_thread

CAUTION = 1.3  # standard deviations that the objective is marked down by, in choosing the centre
CLEAR = 1.4, 0.4  # standard deviations by which the centre keeps within a limit, and the noise's share
STEEPEST, EARLY = 1.3, 1.2  # the logarithm of how far a load may grow in a step unseen, and the share more at first
OVERSHOOT, LIGHT = 2.0, 0.1  # the load that it must not reach by that, unless its limit is hard; the least share of it
PRIOR_SHOTS, FADING = 8, 3  # earlier shots for each knob and three more, and how many each new shot replaces
SLIM = 1e-3  # a first margin under this shows that the limit's own size is no measure for it
WALLS = 4  # a shot past a limit is remembered this many times as long as another


class Limits(NamedTuple):
    """Of the knobs, in steps; and for each load, the share of the way from its first value to 1 that may be used."""

    low: np.ndarray
    high: np.ndarray
    shares: np.ndarray


class Memory(NamedTuple):
    """Only arrays, so that an agent can keep and save it. The objective is to be raised, and each load kept under 1."""

    shots: Shots
    readings: np.ndarray  # a row for each shot: the objective, and then the loads
    first: np.ndarray  # this run's first such row
    units: np.ndarray  # a load is 1 less the margin in these
    fits: tuple[Fit, ...]
    centre: np.ndarray

    @classmethod
    def blank(cls, knobs: int, loads: int, context: int, shots: int = 0) -> Self:
        none = Shots(np.zeros((shots, knobs)), np.zeros((shots, context)), np.zeros(shots), np.zeros(shots, bool))
        fits = (blank_fit(shots, knobs),) * (1 + loads)
        return cls(none, np.zeros((shots, 1 + loads)), np.zeros(1 + loads), np.ones(loads), fits, np.zeros(knobs))

    @property
    def recent(self) -> np.ndarray:
        """The settings of this run's shots."""
        return self.shots.settings[~self.shots.earlier]

    @property
    def is_constant(self) -> bool:
        """Whether the objective has been exactly the same, at more settings than it takes to move every knob."""
        values = self.readings[~self.shots.earlier, 0]
        return len(values) > 1 and not np.ptp(values) and len(np.unique(self.recent, axis=0)) > len(self.centre) + 3

    def rows(self, kept: np.ndarray | slice) -> Self:
        fits = tuple(fit._replace(expected=fit.expected[kept], doubts=fit.doubts[kept]) for fit in self.fits)
        return self._replace(shots=Shots(*(each[kept] for each in self.shots)), readings=self.readings[kept], fits=fits)

    def plus(self, settings: np.ndarray, readings: np.ndarray, context: np.ndarray) -> Self:
        older, new = self.shots._replace(ages=self.shots.ages + ~self.shots.earlier), (settings, context, 0, False)
        shots = Shots(*(np.concatenate([column, [value]]) for column, value in zip(older, new, strict=True)))
        fits = tuple(
            fit._replace(expected=np.append(fit.expected, value), doubts=np.append(fit.doubts, 0))
            for fit, value in zip(self.fits, readings, strict=True)
        )
        memory = self._replace(shots=shots, readings=np.vstack([self.readings, readings]), fits=fits)
        return memory if len(self.recent) else memory._replace(first=readings, centre=settings)

    def as_prior(self) -> Self:
        """For another run, on a machine that may differ."""
        ages = np.zeros_like(self.shots.ages)
        return self._replace(shots=self.shots._replace(ages=ages, earlier=ages == 0))


def capacity(knobs: int) -> int:
    """The most shots that are remembered, which bounds the time for a decision."""
    return max(200, 10 * knobs)


class Belief:
    def __init__(self, memory: Memory, limits: Limits) -> None:
        self.memory, self.limits = memory, limits
        self.ceilings = 1 - (1 - limits.shares) * (1 - np.clip(memory.first[1:], 0, 1))
        self._eases: dict[tuple[float, float], np.ndarray] = {}

    @functools.cached_property
    @one_thread()
    def surfaces(self) -> list[Surface]:
        shots, readings, *_, fits, centre = self.memory
        frames = (Frame(shots, centre, fit.stretch) for fit in fits)
        return [Surface(*each, peaked=not at) for at, each in enumerate(zip(frames, readings.T, fits, strict=True))]

    @one_thread()
    def after(self, settings: np.ndarray, value: float, margins: np.ndarray, context: np.ndarray) -> "Belief":
        """With one more shot. The objective's `value` or a margin may be NaN, for a shot that failed."""
        memory = self._with_room()
        if not len(memory.readings):  # as for a limit of 0, or an energy that must stay within 0.1% of its own
            memory = memory._replace(units=np.where((margins > 0) & (margins < SLIM), margins, 1))
        loads = np.nan_to_num(1 - margins / memory.units, nan=OVERSHOOT)
        memory = memory.plus(settings, np.append(self._filled(settings, value, loads), loads), context)  # alg: add
        if self._is_higher_peak(memory):
            fit = blank_fit(len(memory.readings), len(settings))._replace(stretch=memory.fits[0].stretch)
            fit = fit._replace(expected=memory.readings[:, 0])
            memory = memory._replace(centre=settings, fits=(fit, *memory.fits[1:]))  # alg: jump
        belief = Belief(memory, self.limits)
        belief.surfaces = [
            fitted(Frame(memory.shots, memory.centre, fit.stretch), values, fit, limit)
            for values, fit, limit in zip(memory.readings.T, memory.fits, (None, *belief.ceilings), strict=True)
        ]
        centre = belief.best() if len(memory.readings) > 1 else settings
        return Belief(memory._replace(fits=tuple(each.fit for each in belief.surfaces), centre=centre), self.limits)

    def room(self, settings: np.ndarray, sure: float, noisy: float = 0.0) -> np.ndarray:
        """A row for each load: how far it stays under its ceiling, even if it is `sure` standard deviations higher.

        Those include the share `noisy` of the variance of a shot. Where all this would leave no room anywhere, as for
        a noisy load that idles near its limit, it may take only half of the room at the safest shot.
        """
        if (sure, noisy) not in self._eases:
            means, rooms = self._rooms(self.memory.recent, sure, noisy).max(axis=2, keepdims=True)
            self._eases[sure, noisy] = np.maximum(means / 2 - rooms, 0) * (means > 0)
        return self._rooms(settings, sure, noisy)[1] + self._eases[sure, noisy]

    def _rooms(self, settings: np.ndarray, sure: float, noisy: float) -> np.ndarray:
        """As expected, and at worst."""
        rooms = np.zeros((2, len(self.ceilings), len(settings)))
        for at, load in enumerate(self.surfaces[1:]):
            guess = load.guess(settings)
            doubt = np.sqrt(guess.variance + (noisy * load.noise_of(guess) if noisy else 0))
            rooms[:, at] = load.height(self.ceilings[at]) - guess.mean - np.outer([0, sure], doubt)  # alg: room
        return rooms

    def footing(self, settings: np.ndarray) -> np.ndarray:
        """A row for each load, under 0 where a wall may stand unseen: one that has been flat gives no warning."""
        worst = np.where(self.limits.shares < 1, 1, OVERSHOOT)[:, None]
        loads = [load.reading(load.guess(settings).mean) for load in self.surfaces[1:]] / worst
        (shots, knobs), nearest = self.memory.recent.shape, cdist(settings, self.memory.recent).min(axis=1)
        # A move in many knobs is seldom straight at a wall, but the first few shots may not have faced it at all.
        unseen = nearest * min(1, 4 / knobs) ** 0.25 * (1 + EARLY / (1 + (shots / (2 * knobs)) ** 2))
        return -np.log(np.maximum(loads, LIGHT)) - STEEPEST * unseen  # alg: footing

    def _filled(self, settings: np.ndarray, value: float, loads: np.ndarray) -> float:
        """A shot that failed is bad, unless a broken limit explains it. Then it says nothing of the objective."""
        if not (np.isnan(value) and len(known := self.memory.readings[:, 0])):
            return np.nan_to_num(value)
        objective = self.surfaces[0]
        if (loads > 1).any():
            return np.clip(objective.reading(objective.guess(settings[None]).mean)[0], known.min(), known.max())
        return min(known.min(), fine(float(np.quantile(known, 0.75)), known.max()))

    def _with_room(self) -> Memory:
        """Earlier shots make way for this run's, so that a wrong prior cannot mislead it for long."""
        memory, (shots, knobs) = self.memory, self.memory.recent.shape
        earlier = min(len(memory.readings) - shots, max(0, PRIOR_SHOTS * (knobs + 3) - FADING * shots))
        memory = memory.rows(slice(len(memory.readings) - shots - earlier, None))
        if len(memory.readings) < capacity(knobs):
            return memory
        ages = np.where(memory.shots.earlier, np.inf, memory.shots.ages)
        dropped = np.argmax(ages / np.where((memory.readings[:, 1:] > self.ceilings).any(axis=1), WALLS, 1))
        return memory.rows(np.arange(len(ages)) != dropped)

    def _is_higher_peak(self, new: Memory) -> bool:
        """Whether the last two shots beat the centre, though the model may put that down to their distance."""
        if len(new.recent) <= 3 * len(new.centre) or (new.readings[-1, 1:] > self.ceilings).any():
            return False
        top = self.surfaces[0].guess(new.centre[None])
        bar = self.surfaces[0].reading(top.mean + 1.5 * np.sqrt(top.variance + self.surfaces[0].noise_of(top)))
        return bool((new.readings[-2:, 0] > bar).all())  # alg: jump

    def _merits(self, settings: np.ndarray, clear: tuple[float, float]) -> np.ndarray:
        guess = self.surfaces[0].guess(settings)
        bound = guess.mean - CAUTION * np.sqrt(guess.variance + guess.misfit)  # alg: bound
        return np.vstack([bound, self.room(settings, *clear)])

    @one_thread()
    def best(self, clear: tuple[float, float] = CLEAR) -> np.ndarray:
        """The best settings by the objective's lower bound, within a reach of the best that have been tried."""
        frame, (low, high, _) = self.surfaces[0].frame, self.limits
        tried = np.clip(np.vstack([frame.centre, frame.shots.settings]), low, high)
        start, strides = tried[np.argmax(_fined(self._merits(tried, clear), 100))], frame.strides
        radius, nudges = max(1, 0.5 / frame.reach), 1e-4 * np.eye(len(start) + 1, len(start), -1)

        @functools.cache
        def at(*move: float) -> tuple[np.ndarray, np.ndarray]:
            merits = self._merits(start + (move + nudges) @ strides, clear)
            return merits[:, 0], (merits[:, 1:] - merits[:, :1]) / nudges.max()

        def slack(move: np.ndarray) -> np.ndarray:
            settings = start + move @ strides
            return np.hstack([at(*move)[0][1:], radius**2 - move @ move, settings - low, high - settings])

        within = {
            "type": "ineq",
            "fun": slack,
            "jac": lambda move: np.vstack([at(*move)[1][1:], -2 * move, strides, -strides]),
        }
        move = minimize(  # alg: centre
            lambda move: tuple(-each[0] for each in at(*move)),
            np.zeros(len(start)),
            jac=True,
            constraints=within,
            method="SLSQP",
            options={"maxiter": 8, "ftol": 1e-3},
        ).x
        both = np.array([start, np.clip(start + move @ strides / max(np.linalg.norm(move) / radius, 1), low, high)])
        return both[np.nanargmax(_fined(self._merits(both, clear), 10))]


def _fined(merits: np.ndarray, fine: float) -> np.ndarray:
    return merits[0] + fine * np.minimum(merits[1:], 0).sum(axis=0)
