"""Telling a real change of a noisy number from chance."""

import collections

import numpy as np

SURE = 3.5  # standard deviations
SPANS = 1, 4, 16  # shots: a jump shows in the first mean, and a creep in the last
SETTLING = 12  # shots that tell the level


class DeadBand:
    """Watches a cost that has been brought down to the level of its `first` values."""

    def __init__(self, first: list[float]) -> None:
        self._first, self._latest = list(first), collections.deque[float](maxlen=max(SPANS))

    @property
    def level(self) -> float:
        return float(np.mean(self._first))

    def is_left(self, cost: float, noise: float, width: float) -> bool:
        """Whether the costs so far, and this one, are surely more than `width` above the level."""
        self._latest.append(cost)
        latest = list(self._latest)
        for span in (span for span in SPANS if span <= len(latest)):
            if np.mean(latest[-span:]) > self.level + width + SURE * noise * np.sqrt(1 / span + 1 / len(self._first)):
                return True
        if len(self._first) < SETTLING:
            self._first.append(cost)
        return False
