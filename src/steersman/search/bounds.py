"""A limit on a reading, and how near a value comes to it."""

from typing import NamedTuple

import numpy as np


class Bound(NamedTuple):
    channel: str
    limit: float
    side: int  # 1 if the reading must stay below the limit, and −1 if above
    unit: float  # of a margin

    def margin(self, value: float | np.ndarray) -> np.ndarray:
        """Under 0 past the limit. For a loss it is the share of the limit that is still free."""
        return np.subtract(self.limit, value) * self.side / self.unit

    def __str__(self) -> str:
        return f"{self.channel} {'below' if self.side > 0 else 'above'} {self.limit:g}"


def fine(worst: float, best: float) -> float:
    """The reward of a shot that breaks a constraint or fails, given those of the others."""
    return worst - (max(best - worst, abs(best) / 20) or 1.0)


def bounds_on(channel: str, above: float | None, below: float | None) -> list[Bound]:
    """Margins are in units of the limit, or of half of a window."""
    half = None if above is None or below is None else (below - above) / 2
    sides = (above, -1), (below, 1)
    return [Bound(channel, limit, side, half or abs(limit) or 1.0) for limit, side in sides if limit is not None]
