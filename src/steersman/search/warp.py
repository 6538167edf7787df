"""Scales on which a peak is a parabola: the logarithm for a Gaussian, the inverse for a Lorentzian, and others."""

from typing import NamedTuple

import numpy as np

FAINTEST = 0.01  # of the way from a warp's pole to the top: a reading under that is taken to be there
POLES = (0.6, 0.9)  # below the top, as the readings' span over the distance
IDLE = 0.03  # a load under this may be all noise, which its logarithm would take for a wall
CONVEX = -4.0  # likewise above the top
DECADES = 100  # times the least of a cost: one that has been this much more may be growing exponentially


class Warp(NamedTuple):
    """A Box-Cox transform of 1 + rate · (reading − top), which is 0 at the `top` and has a slope of 1 there."""

    top: float
    rate: float
    power: float

    def __call__(self, readings: np.ndarray | float) -> np.ndarray:
        if not self.rate:
            return np.subtract(readings, self.top)
        logarithm = np.log(self._base(readings))
        return (np.expm1(self.power * logarithm) / self.power if self.power else logarithm) / self.rate

    def inverse(self, heights: np.ndarray) -> np.ndarray:
        if not self.rate:
            return self.top + heights
        if self.power:
            logarithm = np.log(np.maximum(1 + self.power * self.rate * heights, 0.1)) / self.power
        else:
            logarithm = np.clip(self.rate * heights, np.log(FAINTEST / 10), 20)
        return self.top + np.expm1(logarithm) / self.rate

    def slope(self, readings: np.ndarray) -> np.ndarray:
        return self._base(readings) ** (self.power - 1)

    @property
    def is_log_of_cost(self) -> bool:
        return self.top < 0 and not self.power and self.rate == 1 / self.top

    def anchors(self, readings: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Where to lay the tangent that carries each reading over. Noise may have taken a reading past the pole."""
        if not self.rate:
            return expected
        if self.rate < 0 and self.power:
            near = (readings + expected) / 2
        else:
            near = np.maximum(readings, expected) if self.rate > 0 else np.minimum(readings, expected)
        return self.top + (np.maximum(self._base(near), 5 * FAINTEST if self.power else 0) - 1) / self.rate

    def _base(self, readings: np.ndarray | float) -> np.ndarray:
        return np.maximum(1 + self.rate * np.subtract(readings, self.top), FAINTEST)


def warps_for(readings: np.ndarray, expected: np.ndarray, peaked: bool) -> list[Warp]:
    """Those worth trying, the most usual first. Unless the reading is `peaked`, it is a loss, which rises steeply."""
    top = float(expected.max())
    span = max(top - float(expected.min()), 1e-9 * abs(top), 1e-30)
    anywhere = [Warp(top, 0, 1), *(Warp(top, pole / span, 0) for pole in (*POLES, *[CONVEX] * peaked))]
    if top > 1e-30 and np.quantile(readings, 0.2) > -0.3 * top:  # an intensity, which falls to 0
        own = [Warp(top, 1 / top, power) for power in (0, -0.5, -1)] if peaked else [Warp(top, 1 / max(top, IDLE), 0)]
        return [*own, *anywhere]
    if top < -1e-30 and peaked:  # minus a size, to which errors add in squares
        return [*[Warp(top, 1 / top, 0)] * (span > -DECADES * top), Warp(top, 1 / top, 2), *anywhere]
    return anywhere
