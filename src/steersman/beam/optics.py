"""Linear optics: how the kicks of correctors move the beam at monitors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

Plane = Literal["x", "y"]
RF = "RF"  # the name of the column that a ring gains for its frequency


class Waves(NamedTuple):
    """The beam's free oscillations at some devices (down), for each mode (across), as seen along each device's axis.

    Without coupling a plane has one mode, √β·exp(2πiμ). `places` grow along the beam.
    """

    amplitudes: np.ndarray
    places: np.ndarray


class Response(NamedTuple):
    """The change in each monitor's reading (down) per unit change of each corrector (across).

    `values` is that matrix, in `reading_unit` per `knob_unit`. `monitors` and `correctors` name its rows and columns. A
    unit or the `plane`, "x" or "y", is "" where it is unknown. So is the plane of a matrix for both. Where the optics
    are known, `lenses` tells how a focusing error at each monitor feeds its reading on to the others.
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
    rf: str = ""  # the corrector that is the RF frequency, if one is; it is in Hz, whatever `knob_unit` is

    @property
    def unit(self) -> str:
        """That of the values."""
        known = self.reading_unit or self.knob_unit
        return f"{self.reading_unit or '?'}/{self.knob_unit or '?'}" if known else "arb. units"

    def part(self, rows: Sequence[int], columns: Sequence[int]) -> Self:
        """That of the monitors at the indices `rows`, and the correctors at `columns`."""
        correctors = tuple(self.correctors[column] for column in columns)
        return self._replace(
            values=self.values[np.ix_(rows, columns)],
            monitors=tuple(self.monitors[row] for row in rows),
            correctors=correctors,
            lenses=None if self.lenses is None else self.lenses[np.ix_(rows, rows)],
            rf=self.rf if self.rf in correctors else "",
        )

    def with_rf(self, per_hertz: np.ndarray) -> Self:
        """With a last column for the RF frequency: `per_hertz` is the change in each reading for 1 Hz."""
        return self._replace(values=np.column_stack([self.values, per_hertz]), correctors=(*self.correctors, RF), rf=RF)


def lens_scale(betas: np.ndarray, tunes: np.ndarray | None, count: np.ndarray | int) -> np.ndarray:
    """The β-beat that random lenses of unit strength cause at `count` monitors of one plane. A line has no `tunes`."""
    beats = 1 if tunes is None else 1 / np.maximum(2 * abs(np.sin(2 * np.pi * tunes)), 0.1)
    return betas * beats * np.sqrt(count / 2)


def wave(beta: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """The complex amplitude for β in m and a phase in turns."""
    return np.sqrt(beta) * np.exp(2j * np.pi * phase)


def line_response(monitors: Waves, correctors: Waves) -> np.ndarray:
    """The response matrix of a line in m/rad: for each mode, √(βᵢβⱼ) sin 2π(μᵢ − μⱼ) downstream of a kick."""
    downstream = np.greater.outer(monitors.places, correctors.places)
    return np.where(downstream, (monitors.amplitudes @ correctors.amplitudes.conj().T).imag, 0)


def ring_response(monitors: Waves, correctors: Waves, tunes: np.ndarray) -> np.ndarray:
    """That of a closed orbit at a fixed momentum: for each mode, √(βᵢβⱼ) cos(2π|μᵢ − μⱼ| − πQ) / (2 sin πQ)."""
    later_turns = np.exp(1j * np.pi * tunes) / (2 * np.sin(np.pi * tunes))
    return (
        line_response(monitors, correctors) + (monitors.amplitudes * later_turns @ correctors.amplitudes.conj().T).real
    )
