"""What a move will do to the orbit, going by what the run's own moves have done."""

from typing import NamedTuple

import numpy as np

from steersman.search.threads import one_thread

RIDGES = np.logspace(-6, 3, 28)  # the variance of the noise, over that of what a usual move does
USUAL_RIDGE, RIDGE_SPREAD = 0.03, 3.0  # the prior of its logarithm


class Change(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray  # the standard deviation


class Forecast:
    """Bayesian linear regression of the orbit's changes on the moves, with the noise that makes them most likely.

    It fits changes from one measurement to the next, so a slow drift counts as noise and not as a response.
    """

    @one_thread()
    def __init__(self, moves: np.ndarray, changes: np.ndarray) -> None:
        self._usual = np.sqrt(np.mean(np.sum(moves**2, axis=1)))
        left, sizes, self._axes = np.linalg.svd(moves / self._usual, full_matrices=False)
        along = left.T @ changes
        unexplained = np.maximum(np.sum(changes**2, axis=0) - np.sum(along**2, axis=0), 0)
        variances = sizes**2 + RIDGES[:, None]
        scales = ((1 / variances) @ along**2 + unexplained / RIDGES[:, None]) / len(moves)  # by ridge and monitor
        volume = np.log(variances).sum(axis=1) + (len(moves) - len(sizes)) * np.log(RIDGES)
        misfit = changes.shape[1] * (len(moves) * np.log(scales.mean(axis=1) + 1e-300) + volume)
        best = np.argmin(misfit + (np.log(RIDGES / USUAL_RIDGE) / RIDGE_SPREAD) ** 2)
        self._response = (sizes / variances[best])[:, None] * along
        self._known = sizes**2 / variances[best]
        self._scale = np.sqrt(np.maximum(scales[best], scales[best].mean()))  # a quiet monitor may just not have shown
        self.noise = float(np.sqrt(RIDGES[best] * scales[best].mean() / 2))  # of one measurement

    def of(self, move: np.ndarray) -> Change:
        along = self._axes @ (move := move / self._usual)
        return Change(along @ self._response, self._scale * np.sqrt(max(move @ move - self._known @ along**2, 0)))
