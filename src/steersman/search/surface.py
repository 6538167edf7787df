"""A Gaussian process for one reading: the objective, or the load on a constraint."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular

from steersman.search.kernel import BOWL, FLOOR, HILLS, JITTER, MISFIT, RIPPLES, SKEW, SLOPE, Frame, shapes, weighted
from steersman.search.warp import Warp

OFFSET = 100.0  # the variance of the level, over that of the readings
CONCAVE = 0.5  # an objective is expected to curve down by this share of the bowl's standard deviation


class Fit(NamedTuple):
    """What has been learnt of a reading, and carries over from one shot to the next."""

    expected: np.ndarray  # each shot's reading without its noise
    doubts: np.ndarray  # a further standard deviation for each outlier, and else 0
    warp: Warp
    spread: float  # of the readings: the unit of `sizes`
    sizes: np.ndarray  # the logarithms of the kernel's variances
    leanings: np.ndarray  # how far those lie from their prior
    stretch: np.ndarray


class Guess(NamedTuple):
    """Of the warped reading at some settings."""

    mean: np.ndarray
    variance: np.ndarray
    misfit: np.ndarray  # a further variance, since the model holds only near its centre
    places: np.ndarray
    explained: np.ndarray  # its products are the covariances that the shots have taken away


class Surface:
    """Heights are warped readings, in units of their spread. Only a `peaked` reading is expected to have a top."""

    def __init__(self, frame: Frame, readings: np.ndarray, fit: Fit, peaked: bool) -> None:
        self.frame, self.readings, self.fit, self.peaked = frame, readings, fit, peaked
        self.sizes = sizes = np.exp(fit.sizes)
        self.curvature = CONCAVE * np.sqrt(sizes[BOWL]) * peaked
        anchors = fit.warp.anchors(readings, fit.expected)
        self.slopes = fit.warp.slope(anchors)
        self.heights = self.height(anchors) + self.slopes * (readings - anchors) / fit.spread  # alg: tangent
        self.noises = self._noises(anchors, frame.squares, frame.shots.earlier)
        self.doubts = (self.slopes * fit.doubts / fit.spread) ** 2
        kernel = frame.kernel(sizes) + OFFSET
        self.noise = sizes[FLOOR:] @ self.noises + self.doubts + 1e-10 * kernel.diagonal()
        kernel.flat[:: len(kernel) + 1] += self.noise
        self._root = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)  # alg: posterior
        residuals = self.heights + self.curvature * frame.squares
        self._level = residuals.mean()
        self._whitened = solve_triangular(self._root, residuals - self._level, lower=True, check_finite=False)

    def refitted(self, **changes: object) -> "Surface":
        return Surface(self.frame, self.readings, self.fit._replace(**changes), self.peaked)  # type: ignore[arg-type]

    def height(self, readings: np.ndarray | float) -> np.ndarray:
        return self.fit.warp(readings) / self.fit.spread

    def reading(self, heights: np.ndarray) -> np.ndarray:
        return self.fit.warp.inverse(heights * self.fit.spread)

    @functools.cached_property
    def whitener(self) -> np.ndarray:
        return lapack.dtrtri(self._root, lower=True)[0]

    @functools.cached_property
    def weights(self) -> np.ndarray:
        return self.whitener.T @ self._whitened

    @property
    def surprise(self) -> float:
        return float(self._whitened @ self._whitened)

    @property
    def volume(self) -> float:
        """The logarithm of the room that it leaves the readings. The evidence is −volume − surprise / 2."""
        return float(np.log(self._root.diagonal() * self.fit.spread / self.slopes).sum())

    def guess(self, settings: np.ndarray) -> Guess:
        places, sizes = self.frame.of(settings), self.sizes
        squares, kernel = np.sum(places**2, axis=1), self._kernel(places, self.frame.places)
        explained = kernel @ self.whitener.T
        prior = (
            OFFSET + sizes[HILLS] + sizes[RIPPLES] + squares * (sizes[SLOPE] + squares * (sizes[BOWL] + sizes[SKEW]))
        )
        mean = self._level - self.curvature * squares + explained @ self._whitened  # alg: posterior
        variance = np.maximum(prior - np.sum(explained**2, axis=1), 1e-14)  # alg: posterior
        return Guess(mean, variance, sizes[MISFIT] * squares**3, places, explained)

    def covariance(self, one: Guess, other: Guess) -> np.ndarray:
        return self._kernel(one.places, other.places) - one.explained @ other.explained.T

    def noise_of(self, guess: Guess) -> np.ndarray:
        """The variance of a shot there."""
        return self.sizes[FLOOR:] @ self._noises(self.reading(guess.mean), np.sum(guess.places**2, axis=1))

    def scatter(self, readings: np.ndarray) -> np.ndarray:
        """The standard deviation of shots that read about this much."""
        return np.sqrt(self.sizes[FLOOR] * self.fit.spread**2 + self.sizes[JITTER] * readings**2)

    def _noises(self, readings: np.ndarray, squares: np.ndarray, earlier: np.ndarray | bool = False) -> np.ndarray:
        """A simulator's noise, or an earlier day's, says nothing of today's."""
        gains = self.fit.warp.slope(readings) ** 2
        own = gains * np.logical_not(earlier)
        return np.array([own, own * (readings / self.fit.spread) ** 2, gains - own, squares**3])  # alg: noise

    def _kernel(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return weighted(self.sizes, shapes(one, other)) + OFFSET
