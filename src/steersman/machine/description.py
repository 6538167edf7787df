"""A machine as its file describes it: what may be moved and how far, what is read, and what is wanted."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steersman.machine.aim import Aim
from steersman.machine.objective import FlatOrbit, Objective

Changes = dict[str, tuple[float, float]]  # each knob's setting now, and the one proposed
PRESENT = "present"  # as a reference
ENDLESS = sys.maxsize  # as a count of shots
FAR = 1e30  # an abort limit that no reading comes near


@dataclasses.dataclass(frozen=True)
class Group:
    names: tuple[str, ...]
    unit: str
    channels: tuple[str, ...]

    def listed(self, chosen: np.ndarray) -> str:
        return ", ".join(self.names[index] for index in np.flatnonzero(chosen))

    def by_name(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))


@dataclasses.dataclass(frozen=True)
class Knobs(Group):
    readbacks: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    max_step: np.ndarray
    tolerance: np.ndarray
    missteer: np.ndarray
    rf: str  # "" if no knob is the RF frequency

    def unit_of(self, name: str) -> str:
        return "Hz" if name == self.rf else self.unit

    def told(self, index: int, value: float) -> str:
        """With the digits that it takes to show a step."""
        return f"{value:.15g}" if self.names[index] == self.rf else f"{value:g}"

    def change_of(self, index: int, old: float, new: float) -> str:
        name = self.names[index]
        return f"{name} from {self.told(index, old)} to {self.told(index, new)} {self.unit_of(name)}"

    def changes(self, present: np.ndarray, target: np.ndarray) -> Changes:
        return dict(zip(self.names, zip(present.tolist(), target.tolist(), strict=True), strict=True))

    def steps_between(self, present: np.ndarray, goal: np.ndarray) -> int:
        """The writes that it takes."""
        return math.ceil(np.max(np.maximum(abs(goal - present) - self.tolerance, 0) / self.max_step))

    def inside(self, settings: np.ndarray) -> np.ndarray:
        """Within the limits, but for the machine's rounding."""
        return (self.low - self.tolerance <= settings) & (settings <= self.high + self.tolerance)


@dataclasses.dataclass(frozen=True)
class Readings(Group):
    """The monitors that are not masked."""

    plane: str  # "" unless the file says that all read the same
    planes: tuple[str, ...]  # of each, by the file or else by the end of its name or channel; "" if none tells
    reference: np.ndarray
    weight: np.ndarray
    abort: np.ndarray
    goal: float
    coarse: np.ndarray
    upstream: np.ndarray
    maskable: int  # how many a run may leave out
    signals: int = 0  # so many of the last are no monitors, but channels of an objective or its constraints

    def observation(self, readings: np.ndarray) -> np.ndarray:
        return (readings - self.reference) * self.weight


class Pace(NamedTuple):
    budget: int
    settle: float
    timeout: float
    average: int
    retries: int
    horizon: int


class Charge(NamedTuple):
    channel: str
    minimum: float
    timeout: float
    recovery: float


class Feedback(NamedTuple):
    dead_band: float | None  # None leaves it to the noise
    log_size: float
    logs_kept: int


class Description(NamedTuple):
    path: Path  # of the machine file itself, even if a copy was read
    contents: dict[str, Any]
    knobs: Knobs
    readings: Readings
    shots: Pace
    charge: Charge | None
    losses: Mapping[str, float]
    aim: Aim | None  # if there is one, the monitors only stand guard, and there may be none
    feedback: Feedback | None  # None for a run that is not one

    @property
    def awaits_reference(self) -> bool:
        return self.contents.get("readings", {}).get("reference") == PRESENT

    @property
    def watched(self) -> "Description":
        """With the channels of its aim as further monitors, so that a shot waits for them and checks them alike."""
        if self.aim is None:
            return self
        old, channels = self.readings, self.aim.channels
        added = {"reference": 0.0, "abort": FAR, "coarse": True, "upstream": False}
        joined: Any = {key: np.append(getattr(old, key), [value] * len(channels)) for key, value in added.items()}
        joined |= {"names": old.names + channels, "channels": old.channels + channels, "weight": 1 / joined["abort"]}
        return self._replace(readings=dataclasses.replace(old, signals=len(channels), **joined))

    @property
    def objective(self) -> Objective:
        return FlatOrbit(self.readings.reference, self.readings.weight, self.readings.goal)
