"""Linear optics: how the kicks of correctors move the beam at monitors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

Plane = Literal["x", "y"]


class Optics(NamedTuple):
    """The beta function (m), the phase advance (turns) and the momentum (any unit) at some elements, in one plane."""

    beta: np.ndarray
    phase: np.ndarray
    momentum: np.ndarray | float = 1.0


class Response(NamedTuple):
    """The change in each monitor's reading (down) per unit change of each corrector (across).

    A unit or the plane is "" where it is unknown. So is the plane of a matrix for both.
    """

    values: np.ndarray
    monitors: tuple[str, ...]
    correctors: tuple[str, ...]
    reading_unit: str = ""
    knob_unit: str = ""
    plane: str = ""
    # Where the optics are known: how a focusing error at each monitor (across) feeds its reading on to the others.
    # Errors of strengths n make the response (1 + lenses·diag(n))⁻¹·values; random ones beat β by about their RMS.
    lenses: np.ndarray | None = None

    @property
    def unit(self) -> str:
        """That of the values."""
        known = self.reading_unit or self.knob_unit
        return f"{self.reading_unit or '?'}/{self.knob_unit or '?'}" if known else "arb. units"

    def part(self, rows: Sequence[int], columns: Sequence[int]) -> Self:
        """That of some monitors and correctors."""
        return self._replace(
            values=self.values[np.ix_(rows, columns)],
            monitors=tuple(self.monitors[row] for row in rows),
            correctors=tuple(self.correctors[column] for column in columns),
            lenses=None if self.lenses is None else self.lenses[np.ix_(rows, rows)],
        )


def line_response(monitors: Optics, correctors: Optics) -> np.ndarray:
    """The response matrix of a line in m/rad: √(βᵢβⱼ pⱼ/pᵢ) sin 2π(μᵢ − μⱼ) downstream of a kick, 0 upstream."""
    advance = np.subtract.outer(monitors.phase, correctors.phase)
    reach = np.sqrt(np.outer(monitors.beta / monitors.momentum, correctors.beta * correctors.momentum))
    return reach * np.sin(2 * np.pi * np.maximum(advance, 0))


def ring_response(monitors: Optics, correctors: Optics, tune: float) -> np.ndarray:
    """That of a ring's closed orbit at a fixed momentum: √(βᵢβⱼ) cos(2π|μᵢ − μⱼ| − πQ) / (2 sin πQ)."""
    advance = abs(np.subtract.outer(monitors.phase, correctors.phase))
    reach = np.sqrt(np.outer(monitors.beta, correctors.beta))
    return reach * np.cos(np.pi * (2 * advance - tune)) / (2 * np.sin(np.pi * tune))
