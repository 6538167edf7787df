"""Keeping a feedback's knobs from wandering along directions that do nothing to the orbit."""

import numpy as np

from steersman.search.threads import one_thread

UNTRIED = 1e-3  # steps: every direction counts as having been moved by so much, to no known effect
SLACK = 1.0  # steps from the anchor, within which no knob is worth a pull
REFIT, USUAL = 20, 10  # moves between two fits, and in the mean that a move is compared with
CLEAR = 3.0  # times the square that chance would give: an effect that is real
DOUBT = 0.15  # the weight of a harm that is only possible, since a pull soon shows whether it is real
STRENGTHS = np.logspace(-12, 0, 97)  # of the pull, against the strongest direction


class Regression:
    """Of the orbit's changes on the moves."""

    def __init__(self, knobs: int, monitors: int) -> None:
        self._moves, self._effects = UNTRIED**2 * np.eye(knobs), np.zeros((knobs, monitors))  # sums of products

    def add(self, move: np.ndarray, change: np.ndarray) -> None:
        self._moves += np.outer(move, move)
        self._effects += np.outer(move, change)

    def forms(self, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean square of a move's fitted effect, and of that fit's error, as quadratic forms."""
        response = (doubt := np.linalg.inv(self._moves)) @ self._effects
        return response @ response.T / response.shape[1], 2 * noise**2 * doubt


class Tether:
    """Pulls the knobs back toward an anchor, as far as the run's own moves show that the orbit will not notice.

    So it serves any agent. A steady push against a steady drift also seems to do nothing. To tell the two apart, it
    pulls only at random steps, and a second fit goes by how moves differ from the usual. All moves are in steps.
    """

    def __init__(self, knobs: int, monitors: int) -> None:
        self._all, self._unusual = Regression(knobs, monitors), Regression(knobs, monitors)
        self._usual_move, self._usual_change = np.zeros(knobs), np.zeros(monitors)
        self._count, self._fit, self._rng = 0, (np.zeros(0), np.zeros((knobs, 0))), np.random.default_rng(0)

    @one_thread()
    def learn(self, move: np.ndarray, change: np.ndarray, noise: float) -> None:
        self._all.add(move, change)
        self._usual_move += (move - self._usual_move) / USUAL
        self._usual_change += (change - self._usual_change) / USUAL
        self._unusual.add(move - self._usual_move, change - self._usual_change)
        self._count += 1
        if self._count % REFIT == 0:
            effect, chance = self._unusual.forms(noise)
            squares, axes = np.linalg.eigh(effect - CLEAR * chance)
            effect, doubt = self._all.forms(noise)
            self._fit = np.linalg.eigh(effect + DOUBT * doubt + axes * np.maximum(squares, 0) @ axes.T)

    @one_thread()
    def pull(self, away: np.ndarray, harm: float) -> np.ndarray:
        """The move that takes back the most of `away`, for an expected RMS of `harm`."""
        squares, axes = self._fit
        if not squares.any() or abs(away).max() < SLACK or self._rng.random() < 0.5:
            return np.zeros_like(away)
        squares, strengths = np.maximum(squares, 0), squares.max() * STRENGTHS[:, None]
        pulls = np.vstack([0 * squares, away @ axes * strengths / (squares + strengths)])
        return -axes @ pulls[pulls**2 @ squares <= harm**2][-1]
