"""A linear beamline behind the channels of a machine file, to rehearse on."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from steersman.errors import UsageError, unknown
from steersman.machine.description import Description
from steersman.machine.fitting import model_of
from steersman.machine.systems.magnets import Magnets
from steersman.options import Count, NonNegative, Real, Whole, checked


class Simulated(Magnets):
    """Its `matrix` is a Twiss table or a measured one, read with the options in `optics`, but its gains are not that.

    `orbit` is the RMS offset before correction, from `centre` or else the reference.
    `state` names a file that keeps the settings between commands.
    `flipped` devices have the wrong sign. `dead` tells how some monitors fail, from the shot `dies_at` on. `drift` is
    the RMS by which the orbit wanders in a shot.
    """

    def __init__(
        self,
        description: Description,
        /,
        *,
        matrix: str,
        optics: Mapping[str, Any] | None = None,
        orbit: float | None = None,
        noise: float | None = None,
        gain_error: float = 0.0,
        offset: float = 0.0,
        seed: int = 0,
        state: str | None = None,
        drift: float = 0.0,
        flipped: Sequence[str] = (),
        dead: Mapping[str, str] | None = None,
        dies_at: int = 1,
        centre: float | None = None,
    ) -> None:
        self._knobs, self._monitors = knobs, monitors = description.knobs, description.readings
        orbit = checked("machine.orbit", 3 * monitors.goal if orbit is None else orbit, NonNegative)
        self._noise = checked("machine.noise", monitors.goal / 50 if noise is None else noise, NonNegative)
        gain_error = checked("machine.gain_error", gain_error, Annotated[NonNegative, Field(le=1)])
        self._rng = rng = np.random.default_rng(checked("machine.seed", seed, Whole))
        gains = rng.normal(size=(len(monitors.names), 1)) + rng.normal(size=len(knobs.names))
        self._matrix = _model(description, matrix, optics) * np.exp(gain_error * gains)
        self._drift, self._sound_shots = (
            checked("machine.drift", drift, NonNegative),
            checked("machine.dies_at", dies_at, Count) - 1,
        )
        flipped = checked("machine.flipped", flipped, tuple[str, ...])
        self._dead = checked("machine.dead", dead or {}, dict[str, Literal["nan", "zero", "frozen", "noise"]])
        for key, given, known in (
            ("flipped", flipped, knobs.names + monitors.names),
            ("dead", self._dead, monitors.names),
        ):
            for name in given:
                if name not in known:
                    raise unknown(f"device in machine.{key}:", name, known)
        self._matrix *= np.where(np.isin(knobs.names, flipped), -1, 1)
        self._signs, self._last = np.where(np.isin(monitors.names, flipped), -1, 1), monitors.reference
        nominal = np.where(np.array(knobs.names) == knobs.rf, (knobs.low + knobs.high) / 2, 0.0)
        self._nominal = np.clip(nominal, knobs.low, knobs.high)
        error = self._matrix @ (knobs.step * rng.normal(size=len(knobs.names)))  # one that the knobs can undo
        offsets = checked("machine.offset", offset, NonNegative) * rng.normal(size=len(error))
        ideal = monitors.reference if centre is None else checked("machine.centre", centre, Real)
        self._start = ideal + orbit * error / np.sqrt(np.mean(error**2) or 1) + offsets
        steady = {channel: min(0.0, limit) for channel, limit in description.losses.items()}
        super().__init__(description, self._nominal, state, steady)

    def _shot(self, settings: np.ndarray) -> dict[str, float]:
        if self._drift:
            wander = self._matrix @ (self._knobs.step * self._rng.normal(size=len(settings)))
            self._start = self._start + self._drift * wander / np.sqrt(np.mean(wander**2) or 1)
        readings = self._rng.normal(
            self._signs * (self._start + self._matrix @ (settings - self._nominal)), self._noise
        )
        for name, how in self._dead.items() if self._sound_shots <= 0 else ():
            place = self._monitors.names.index(name)
            failed = {"nan": np.nan, "zero": 0, "frozen": self._last[place], "noise": self._rng.normal(0, self._noise)}
            readings[place] = failed[how]
        self._last, self._sound_shots = readings, self._sound_shots - 1
        return dict(zip(self._monitors.channels, readings.tolist(), strict=True))


def _model(description: Description, matrix: str, optics: Any) -> np.ndarray:
    if {"knob_unit", "reading_unit"} & (optics := checked("machine.optics", optics or {}, dict[str, Any])).keys():
        raise UsageError("The units come from [knobs] and [readings]. Leave them out of machine.optics.")
    return model_of(description, description.path.parent / checked("machine.matrix", matrix, str), True, **optics)
