"""Keeping a feedback's knobs from wandering along directions that do nothing to the orbit."""

import numpy as np

from steersman.search.threads import one_thread

UNTRIED = 1e-3  # steps: every direction counts as having been moved by so much, to no known effect
REFIT = 20  # moves
STRENGTHS = np.logspace(-12, 0, 97)  # of the pull, against the strongest direction


class Tether:
    """Pulls the knobs back toward an anchor, as far as the run's own moves show that the orbit will not notice.

    So it serves any agent. An error of its own is small, shows in the next shot, and is corrected like any other.
    All settings and moves are in steps.
    """

    def __init__(self, knobs: int, monitors: int) -> None:
        self._moves, self._effects = UNTRIED**2 * np.eye(knobs), np.zeros((knobs, monitors))  # sums of products
        self._count, self._fit = 0, (np.zeros(0), np.zeros((knobs, 0)))

    @one_thread()
    def learn(self, move: np.ndarray, change: np.ndarray, noise: float) -> None:
        self._moves += np.outer(move, move)
        self._effects += np.outer(move, change)
        self._count += 1
        if self._count % REFIT == 0:
            doubt = np.linalg.inv(self._moves)
            response = doubt @ self._effects
            # The mean square that a move is expected to add to the orbit, by what is known and what is not.
            self._fit = np.linalg.eigh(response @ response.T / len(change) + 2 * noise**2 * doubt)

    @one_thread()
    def pull(self, away: np.ndarray, harm: float) -> np.ndarray:
        """The move that takes back the most of `away` for an expected RMS of `harm`."""
        squares, axes = self._fit
        if not squares.any():
            return np.zeros_like(away)
        squares, strengths = np.maximum(squares, 0), squares.max() * STRENGTHS[:, None]
        pulls = np.vstack([0 * squares, away @ axes * strengths / (squares + strengths)])
        return -axes @ pulls[pulls**2 @ squares <= harm**2][-1]
