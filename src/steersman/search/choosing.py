"""Where to shoot next: within a step of the present settings, clear of the limits, and where it teaches the most."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from steersman.search.belief import Belief
from steersman.search.kernel import BOWL, SKEW
from steersman.search.threads import one_thread

SURE, NOISY = 3.2, 0.3  # standard deviations by which a shot keeps within each limit, and the noise's share in them
FIRST_PROBE = 1.1  # steps; half of it where there are limits to keep
FURTHEST, NEAREST = 1.8, 0.05  # reaches from the centre, and as a share of that
CANDIDATES = 128
NUDGE = 0.2  # reaches: the distance over which the slope at the centre is taken
MURK = 0.08  # of the readings' span: a further noise that it assumes, so that no probe is timid or finds the beam gone
UNCHECKED, BESIDE = 6, 0.35  # shots, beyond one for each knob, after which one is taken within so many reaches
SETTLED = 0.03  # of the gain so far: with less than that left to win here, it looks for other peaks
BASE = 0.25  # of the gain: how far under the start it expects the readings to be, far from all shots
BOLDNESS, DETOUR = 3.0, 0.1  # in scouting: the worth of full doubt, and the cost of a step, as shares of the gain


@one_thread()
def next_shot(belief: Belief, here: np.ndarray, rng: np.random.Generator, goal: float = np.inf) -> np.ndarray:
    """`goal` is a value of the objective at which the search would end."""
    if not len(belief.memory.recent):
        return here  # alg: first
    choice = Choice(belief, here, rng, goal)
    for proposal in (choice.recheck, choice.scout):
        if (settings := proposal()) is not None:
            return settings
    return choice.probe()


class Choice:
    def __init__(self, belief: Belief, here: np.ndarray, rng: np.random.Generator, goal: float) -> None:
        self._goal = goal
        self._belief, self._here, self._rng, self._objective = belief, here, rng, belief.surfaces[0]
        self._low, self._high = np.clip([here - 1, here + 1], belief.limits.low, belief.limits.high)  # alg: step
        self._frame, objective, knobs = self._objective.frame, self._objective, len(here)
        nudges = NUDGE * self._frame.strides
        self._star = star = objective.guess(self._frame.centre + np.vstack([nudges, -nudges, np.zeros(knobs)]))
        bends = abs(2 * star.mean[-1] - star.mean[:knobs] - star.mean[knobs:-1]) / NUDGE**2
        self._bend = np.maximum(bends, 0.3 * max(bends.mean(), np.sqrt(objective.sizes[[BOWL, SKEW]].sum()))).mean()
        self._doubt = _slopes(_slopes(objective.covariance(star, star)).T)  # the covariance of the centre's slope

    def recheck(self) -> np.ndarray | None:
        """An outlier again, to tell it from news; or the centre, which a wrong model might never send a shot to."""
        recent, here, frame = self._belief.memory.recent, self._here, self._frame
        promising = self._objective.reading(self._star.mean[-1]) >= self._goal
        window = 2 if promising else len(here) + UNCHECKED
        just_arrived = np.isclose(recent[-2:], here, atol=1e-3).all(axis=1).tolist() == [False, True]
        if self._objective.fit.doubts[-1] and just_arrived:
            settings = here  # alg: recheck
        elif len(recent) > window and np.linalg.norm(frame.of(recent[-window:]), axis=1).min() > BESIDE:
            settings = here + (frame.centre - here) / max(1, abs(frame.centre - here).max())  # alg: recheck
        else:
            return None
        return settings if self._safely(settings[None], np.ones(1))[0] > 0 else None

    def scout(self) -> np.ndarray | None:
        """By the upper bound of a plain Gaussian process that has no parabola, and so can believe in another peak."""
        objective, frame, memory, rng = self._objective, self._frame, self._belief.memory, self._rng
        start, top, spread = memory.first[0], objective.reading(self._star.mean[-1]), objective.fit.spread
        left, gain, knobs = abs(self._doubt.trace()) / (2 * self._bend), (top - start) / spread, len(self._here)
        if len(memory.recent) <= knobs * max(3, knobs / 2) or left >= SETTLED * gain:  # alg: settled
            return None
        width, base = np.sqrt(gain / self._bend), start - BASE * (top - start)
        unit, readings = (top - base) / 2, objective.readings
        noise = (objective.scatter(readings) / unit) ** 2 + 0.05**2

        def kernel(places: np.ndarray) -> np.ndarray:
            return np.exp(-cdist(frame.places, places, "sqeuclidean") / (2 * width**2))

        origins = np.vstack([np.tile(self._here, (96, 1)), rng.choice(memory.recent, 160)])
        aims = origins + rng.normal(0, 1.3 * width / np.sqrt(knobs), origins.shape) @ frame.strides
        aims = np.clip(aims, self._belief.limits.low, self._belief.limits.high)
        root = np.linalg.cholesky(kernel(frame.places) + np.diag(noise))
        whitened = solve_triangular(root, np.column_stack([readings - base, kernel(frame.of(aims))]), lower=True)
        mean = base + whitened[:, 0] @ whitened[:, 1:]
        doubt = np.sqrt(np.maximum(1 - np.sum(whitened[:, 1:] ** 2, axis=0), 0))
        steps = np.ceil(abs(aims - self._here).max(axis=1))
        hope = np.minimum((mean - start) / (top - start), 10) + BOLDNESS * doubt - DETOUR * steps  # alg: scout
        legs = np.clip(aims, self._low, self._high)
        worth = self._safely(legs, np.exp(hope) * (mean > start))
        return legs[worth.argmax()] if worth.max() > 0 else None

    def probe(self) -> np.ndarray:
        """The best of random settings about the centre, and then of others near the best of those."""
        frame, rng, knobs = self._frame, self._rng, len(self._here)
        first = FIRST_PROBE / (2 if len(self._belief.ceilings) else 1) / frame.reach
        furthest = max(FURTHEST * (len(frame.places) > 2), first)
        ways = rng.normal(size=(CANDIDATES, knobs))
        ways[::2] = ways[::2] @ self._doubt
        ways *= furthest * NEAREST ** rng.uniform(size=(CANDIDATES, 1)) ** 2 / _lengths(ways)
        tried = np.vstack([frame.centre + ways @ frame.strides, frame.centre, self._here])  # alg: candidates
        worth = self._worth(tried := np.clip(tried, self._low, self._high))
        near = np.repeat(tried[np.argsort(-worth)[:4]], 16, axis=0)
        near += rng.normal(0, 0.3 * _lengths(frame.of(near)) / np.sqrt(knobs), near.shape) @ frame.strides
        near = np.clip(near, self._low, self._high)
        near = near[_lengths(frame.of(near))[:, 0] <= furthest]
        return np.vstack([tried, near])[np.append(worth, self._worth(near)).argmax()]  # alg: probe

    def _worth(self, settings: np.ndarray) -> np.ndarray:
        """A knowledge gradient: how much better the centre is expected to be after a shot there."""
        objective, guess = self._objective, self._objective.guess(settings)
        fit, shared = objective.fit, objective.covariance(self._star, guess)
        murk = MURK * np.ptp(fit.expected) / fit.spread * fit.warp.slope(objective.reading(guess.mean))
        variance = guess.variance + objective.noise_of(guess) + murk**2
        by_moving = np.sum(_slopes(shared) ** 2, axis=0) / (2 * self._bend * variance)  # alg: by-moving
        swing = abs(guess.variance - shared[-1]) / np.sqrt(variance) + 1e-30
        gap = np.minimum(abs(guess.mean - self._star.mean[-1]) / swing, 30)
        by_jumping = swing * (np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) - gap * ndtr(-gap))  # alg: by-jumping
        return self._safely(settings, by_moving + by_jumping)

    def _safely(self, settings: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """`worth` where a shot is safe. Elsewhere it is negative, and the more so the less safe."""
        if not len(self._belief.ceilings) or not len(settings):
            return worth
        room = np.vstack([self._belief.room(settings, SURE, NOISY), self._belief.footing(settings)]).min(axis=0)
        return np.where(room > 0, worth, room - 1)  # alg: safe


def _slopes(star: np.ndarray) -> np.ndarray:
    ahead, behind = np.split(star[:-1], 2)
    return (ahead - behind) / (2 * NUDGE)


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30
