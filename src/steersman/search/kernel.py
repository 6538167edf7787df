"""What a reading is thought to do near the centre of a search, as a sum of kernels whose sizes are fitted."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

# The places of the parts' variances: the shapes, the changes of the machine, and the noises.
SLOPE, BOWL, SKEW, HILLS, RIPPLES = range(5)
DRIFT, WALK, CONTEXT, EARLIER = range(5, 9)
FLOOR, JITTER, EARLIER_NOISE, MISFIT = range(9, PARTS := 13)
LENGTHS = {HILLS: 3.0, RIPPLES: 1.2}  # in reaches
LEVEL = 10.0  # how much more an earlier run's level may differ than its shape
EPOCH = 50  # shots: the time in which a drift is measured


class Shots(NamedTuple):
    """Where and when the shots were taken, the oldest first."""

    settings: np.ndarray  # in steps
    context: np.ndarray
    ages: np.ndarray  # in shots
    earlier: np.ndarray  # whether it is of another run, or of a simulator


class Frame:
    """Coordinates about the `centre`, in which the coupled knobs come apart and a usual shot lies at a distance of 1.

    `stretch` is the logarithm of the matrix that undoes the coupling. `reach` is that usual distance, in steps.
    """

    def __init__(self, shots: Shots, centre: np.ndarray, stretch: np.ndarray, reach: float = 0.0) -> None:
        logarithms, axes = np.linalg.eigh(stretch)
        matrix = (axes * np.exp(logarithms)) @ axes.T
        distances = np.linalg.norm((shots.settings - centre) @ matrix, axis=1)
        usual = max(np.median(distances), distances.mean() / 4) if len(distances) > 2 else distances.max()
        self.shots, self.centre, self.stretch = shots, centre, stretch
        self.reach = reach or (float(usual) if usual > 1e-6 else 0.3)
        self._matrix, self.strides = matrix / self.reach, self.reach * (axes * np.exp(-logarithms)) @ axes.T
        self.places = self.of(shots.settings)
        self.squares, self._summed = np.sum(self.places**2, axis=1), (np.zeros(0), np.zeros(0))

    def of(self, settings: np.ndarray) -> np.ndarray:
        return (settings - self.centre) @ self._matrix

    @functools.cached_property
    def parts(self) -> list[np.ndarray]:
        """Each kernel between the shots, up to the last that it needs. The changes vanish for the latest shot."""
        parts, earlier = list(shapes(self.places, self.places)), self.shots.earlier
        tilt = 1 + parts[SLOPE]  # a change shifts the level and the top's place
        parts += [change * tilt for change in self._changes]  # alg: changes
        if earlier.any():
            parts.append(np.outer(earlier, earlier) * (LEVEL + tilt**2 + parts[HILLS]))  # alg: earlier
        return parts

    @functools.cached_property
    def _changes(self) -> list[np.ndarray]:
        ages, context = self.shots.ages / EPOCH, self.shots.context
        context = (context - context[-1]) / np.maximum(context.std(axis=0), 1e-6 * abs(context[-1]) + 1e-30)
        changes = [np.outer(ages, ages), np.minimum.outer(ages, ages)]
        return [*changes, context @ context.T] if context.size or self.shots.earlier.any() else changes

    def kernel(self, sizes: np.ndarray) -> np.ndarray:
        """The last is kept, since all warps are tried with the same sizes."""
        if not np.array_equal(sizes[:FLOOR], self._summed[0]):
            self._summed = sizes[:FLOOR].copy(), weighted(sizes, self.parts)
        return self._summed[1]

    def gradient(self, sizes: np.ndarray, by_kernel: np.ndarray, by_square: np.ndarray) -> np.ndarray:
        """By the stretch, of a number that has these gradients by the whole kernel and by each shot's square."""
        dots, distances = self.parts[SLOPE], _distances(self.parts[SLOPE], self.squares, self.squares)
        local = sum(3 * sizes[part] / length**2 * np.exp(distances * (-1 / length)) for part, length in LENGTHS.items())
        by_dot = sizes[SLOPE] + 2 * sizes[SKEW] * dots + local + weighted(sizes[DRIFT:], self._changes)
        by_square = by_square + 2 * np.sum(by_kernel * (sizes[BOWL] * self.squares - local / 2), axis=1)
        return 2 * (self.places.T @ (by_kernel * by_dot) + self.places.T * by_square) @ self.places


def shapes(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, ...]:
    """A plane, a round bowl, any other quadratic, and two Matérn kernels for what is none of these."""
    dots, squares = one @ other.T, (np.sum(one**2, axis=1), np.sum(other**2, axis=1))
    distances = _distances(dots, *squares)
    local = (_matern(distances * (-1 / length)) for length in LENGTHS.values())  # alg: shapes
    return dots, np.outer(*squares), dots**2, *local  # alg: shapes


def weighted(sizes: np.ndarray, parts: Sequence[np.ndarray]) -> np.ndarray:
    """Summed in place: fresh arrays of this size cost more than the arithmetic."""
    total = np.multiply(sizes[0], parts[0], order="C")
    for size, part in zip(sizes[1:], parts[1:], strict=False) if total.size else ():
        blas.daxpy(part.ravel(), total.ravel(), a=size)
    return total


def _matern(exponents: np.ndarray) -> np.ndarray:
    kernel = np.exp(exponents)
    kernel *= np.subtract(1, exponents, out=exponents)
    return kernel


def _distances(dots: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Times √3, as Matérn's kernel of order 3/2 has them."""
    squares = -6 * dots
    squares += 3 * one[:, None]
    squares += 3 * other
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
