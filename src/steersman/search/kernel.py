"""What a reading is thought to do near the centre of a search, as a sum of kernels whose sizes are fitted."""

import functools
from typing import NamedTuple

import numpy as np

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
        self.squares = np.sum(self.places**2, axis=1)

    def of(self, settings: np.ndarray) -> np.ndarray:
        return (settings - self.centre) @ self._matrix

    @functools.cached_property
    def parts(self) -> np.ndarray:
        """Each kernel between the shots. The changes vanish for the latest, so predictions are for now."""
        parts, earlier = np.zeros((FLOOR, *2 * self.squares.shape)), self.shots.earlier
        parts[:DRIFT] = shapes(self.places, self.places)
        tilt = 1 + parts[SLOPE]  # a change shifts the level and the top's place
        parts[DRIFT:EARLIER] = [change * tilt for change in self._changes]  # alg: changes
        if earlier.any():
            parts[EARLIER] = np.outer(earlier, earlier) * (LEVEL + tilt**2 + parts[HILLS])  # alg: earlier
        return parts

    @functools.cached_property
    def _changes(self) -> tuple[np.ndarray, ...]:
        ages, context = self.shots.ages / EPOCH, self.shots.context
        context = (context - context[-1]) / np.maximum(context.std(axis=0), 1e-6 * abs(context[-1]) + 1e-30)
        return np.outer(ages, ages), np.minimum.outer(ages, ages), context @ context.T

    def gradient(self, sizes: np.ndarray, by_kernel: np.ndarray, by_square: np.ndarray) -> np.ndarray:
        """By the stretch, of a number that has these gradients by the whole kernel and by each shot's square."""
        dots, distances = self.parts[SLOPE], _distances(self.parts[SLOPE], self.squares, self.squares)
        local = sum(3 * sizes[part] / length**2 * np.exp(-distances / length) for part, length in LENGTHS.items())
        by_dot = sizes[SLOPE] + 2 * sizes[SKEW] * dots + local + np.tensordot(sizes[DRIFT:EARLIER], self._changes, 1)
        by_square = by_square + 2 * np.sum(by_kernel * (sizes[BOWL] * self.squares - local / 2), axis=1)
        return 2 * (self.places.T @ (by_kernel * by_dot) + self.places.T * by_square) @ self.places


def shapes(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, ...]:
    """A plane, a round bowl, any other quadratic, and two Matérn kernels for what is none of these."""
    dots, squares = one @ other.T, (np.sum(one**2, axis=1), np.sum(other**2, axis=1))
    distances = _distances(dots, *squares)
    local = ((1 + distances / length) * np.exp(-distances / length) for length in LENGTHS.values())  # alg: shapes
    return dots, np.outer(*squares), dots**2, *local  # alg: shapes


def _distances(dots: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Times √3, as Matérn's kernel of order 3/2 has them."""
    return np.sqrt(3 * np.maximum(one[:, None] + other - 2 * dots, 0))
