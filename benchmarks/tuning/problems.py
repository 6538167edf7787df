"""Seeded problems with one noisy reading. Each knob spans [−1, 1], and a seed draws another machine."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from gest_api.vocs import VOCS
from scipy.optimize import minimize
from scipy.stats import ortho_group

WIDTH = 0.3  # of a peak, as the geometric mean over its axes
START = 0.2  # of the top
LIMIT, HARD_LIMIT = 1.0, 4.0  # of each loss
SLACK = 1.1  # of the limit: twice the noise. Settings that are left beyond this count as no gain.


@dataclasses.dataclass
class Problem:
    truth: Callable  # of the settings and the number of the shot
    start: np.ndarray
    best: float  # the truth at its best, within the limits
    budget: int
    noise: Callable = lambda value, rng: value * rng.normal(1, 0.05) + rng.normal(0, 0.005)
    sign: int = 1  # −1 for a reading to lower
    max_step: float = 0.2
    losses: tuple[Callable, ...] = ()

    @property
    def knobs(self):
        return [f"K{index}" for index in range(len(self.start))]

    @property
    def vocs(self):
        return VOCS(
            variables={name: [-1, 1] for name in self.knobs},
            objectives={"reading": "MAXIMIZE" if self.sign > 0 else "MINIMIZE"},
            constraints={f"loss{index}": ["LESS_THAN", LIMIT] for index in range(len(self.losses))},
        )

    def measure(self, settings, shot, rng):
        losses = {f"loss{index}": loss(settings) * rng.normal(1, 0.05) for index, loss in enumerate(self.losses)}
        return {"reading": float(self.noise(self.truth(settings, shot), rng)), **losses}

    def loss(self, settings):
        return max((loss(settings) for loss in self.losses), default=0)

    def gain(self, settings, shot):
        """As a share of the possible one."""
        first = self.truth(self.start, 0)
        return (
            0.0 if self.loss(settings) > SLACK * LIMIT else (self.truth(settings, shot) - first) / (self.best - first)
        )


def unit(vector):
    return vector / np.linalg.norm(vector)


class Axes:
    """Coupled knobs: widths along rotated axes, whose squares span a ratio of 10 to 30."""

    def __init__(self, rng, knobs):
        widths = WIDTH * rng.uniform(10, 30) ** np.linspace(-0.25, 0.25, knobs)
        self.stretch, self.top = ortho_group.rvs(knobs, random_state=rng) * widths, rng.uniform(-0.3, 0.3, knobs)
        self.shrink = np.linalg.inv(self.stretch)

    def of(self, settings):
        return self.shrink @ (settings - self.top)

    def start(self, rng, shape, level):
        """In a random direction, where the peak has fallen to `level`."""
        while True:
            way = np.linspace(0, 5, 2001)[:, None] * unit(rng.normal(size=len(self.top)))
            start = self.top + self.stretch @ next((at for at in way if shape(at) < level), way[-1])
            if abs(start).max() < 0.95:
                return start


def gaussian(at):
    return np.exp(-at @ at / 2)


def lorentzian(at):
    return 1 / (1 + at @ at)


def ridge(at):
    return gaussian(np.array([at[0] + 0.5 * at[-1] ** 2, *at[1:]]))


def plateau(at):
    return np.exp(-((at @ at / 2) ** 2))


def cone(at):
    return 1 / np.cosh(np.sqrt(2 * at @ at))


def peak(rng, shape, knobs, budget, level=START, **details):
    axes = Axes(rng, knobs)
    return Problem(lambda settings, _: shape(axes.of(settings)), axes.start(rng, shape, level), 1, budget, **details)


def with_outliers(value, rng):
    """One shot in ten is a dropout or a spike."""
    factor = rng.choice([1, rng.uniform(0, 0.3), rng.uniform(1.5, 2.5)], p=[0.9, 0.06, 0.04])
    return factor * Problem.noise(value, rng)


def drifting(rng, knobs=6, budget=70):
    """The top moves by its own width in the course of the run."""
    axes, way = Axes(rng, knobs), unit(rng.normal(size=knobs)) / budget
    start = axes.start(rng, gaussian, START)
    return Problem(lambda settings, shot: gaussian(axes.of(settings) - shot * way), start, 1, budget)


def several_peaks(rng, knobs=3, budget=60):
    """Three lower peaks stand around the highest, and the start is on the slope of one."""
    axes = Axes(rng, knobs)
    places = np.array([np.zeros(knobs), *(2 * unit(rng.normal(size=knobs)) for _ in range(3))])
    heights = np.array([1, *rng.uniform(0.5, 0.7, 3)])

    def truth(settings, _):
        return heights @ np.exp(-np.sum((axes.of(settings) - places) ** 2, axis=1) / (2 * 0.6**2))

    start = np.clip(axes.top + axes.stretch @ (places[1] + 0.8 * unit(rng.normal(size=knobs))), -0.95, 0.95)
    return Problem(truth, start, highest(truth, axes.top + places @ axes.stretch.T), budget)


def walled(rng, shape, knobs, budget, distances):
    """Losses rise steeply across a wall at each of the `distances` from the top, in widths. One under 0 cuts it off."""
    axes = Axes(rng, knobs)
    start = axes.start(rng, shape, START)

    def wall(distance):
        normal = unit(unit(rng.normal(size=knobs)) - 0.7 * unit(axes.of(start)))
        if normal @ axes.of(start) > distance - 0.6:
            return wall(distance)
        return lambda settings: 0.1 + 0.9 * np.exp(2 * (normal @ axes.of(settings) - distance))

    def truth(settings, _):
        return shape(axes.of(settings))

    losses = tuple(map(wall, distances))
    return Problem(truth, start, highest(truth, [start], losses), budget, losses=losses)


def highest(truth, starts, losses=()):
    limits = [{"type": "ineq", "fun": lambda settings, loss=loss: LIMIT - loss(settings)} for loss in losses]
    options = {"bounds": [(-1, 1)] * len(starts[0]), "constraints": limits, "method": "SLSQP"}
    return max(-minimize(lambda settings: -truth(settings, 0), start, **options).fun for start in starts)


def fel(rng):
    from steersman.beam.fel import APERTURE, POINTING, TRIM, WIDTH

    top = rng.uniform(-0.2, 0.2, 4)

    def truth(settings, _):
        miss = POINTING @ (settings - top) / 2
        return np.exp(-miss @ miss / (2 * WIDTH**2)) * (abs(miss).max() <= APERTURE)

    while not 0.1 < truth(start := rng.uniform(-0.85, 0.85, 4), 0) < 0.3:
        pass
    return Problem(truth, start, 1, 40, lambda value, rng: rng.normal(value, 0.02), max_step=2 * TRIM)


def ares(rng):
    """The mean absolute error of the spot, of which each of the four values is read with 20 µm of noise. 0 is best."""
    import jax

    from steersman.beam.ares import ARES, LIMITS, TEST_START, TRIM

    state = ARES.reset(jax.random.key(rng.integers(2**31)))[0]
    target, last = np.asarray(state.target), []

    def truth(settings, _):
        last[:] = [np.asarray(_tracker()(state.machine, np.float32(settings * LIMITS)), float) - target]
        return abs(last[0]).mean()

    start = np.float64(TEST_START / LIMITS)
    return Problem(truth, start, 0, 75, lambda _, rng: abs(rng.normal(last[0], 20)).mean(), -1, TRIM)


@functools.cache
def _tracker():
    import jax

    from steersman.beam.ares import track

    return jax.jit(track)


def hartmann(rng):
    """Hartmann's function of six variables, with its sign turned, from a random start."""
    heights = np.array([1, 1.2, 3, 3.2])
    rates = [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
    places = 1e-4 * np.array(
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ]
    )

    def truth(settings, _):
        return heights @ np.exp(-np.sum(rates * ((settings + 1) / 2 - places) ** 2, axis=1))

    return Problem(truth, rng.uniform(-0.8, 0.8, 6), 3.32237, 80, lambda value, rng: rng.normal(value, 0.01))


PROBLEMS = {
    "gaussian-2": lambda rng: peak(rng, gaussian, 2, 25),
    "fel": fel,
    "ridge": lambda rng: peak(rng, ridge, 5, 60),
    "lorentzian": lambda rng: peak(rng, lorentzian, 8, 80),
    "injection": lambda rng: walled(rng, plateau, 6, 50, [0.2]),
    "ares": ares,
    "faint": lambda rng: peak(rng, gaussian, 4, 60, level=0.01),
    "several-peaks": several_peaks,
    "drift": drifting,
    "outliers": lambda rng: peak(rng, cone, 6, 70, noise=with_outliers),
    "hartmann": hartmann,
    "two-walls": lambda rng: walled(rng, gaussian, 4, 50, [-0.4, 0.3]),
    "gaussian-24": lambda rng: peak(rng, gaussian, 24, 200),
    "gaussian-16": lambda rng: peak(rng, gaussian, 16, 150),
}


def problem_of(name, seed):
    return PROBLEMS[name](np.random.default_rng([seed, *name.encode()]))
