"""Reading the beam: fresh shots only, each counted, judged and logged."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from steersman.machine.description import Description
from steersman.machine.errors import MachineError, Stopped
from steersman.machine.guard import Guard
from steersman.machine.link import Link, described


@dataclasses.dataclass
class Shot:
    readings: np.ndarray
    charge: float = math.nan
    problem: str = "Interrupted."  # empty once the shot has passed every check


class Shots:
    def __init__(self, description: Description, link: Link, guard: Guard) -> None:
        self._description, self._link, self._guard = description, link, guard
        self._last = np.full(len(description.readings.names), math.nan)
        self.taken = 0

    def measure(self, log: Callable[[Shot], None]) -> np.ndarray:
        """The median of `average` good shots. Bad ones are taken again, a few times."""
        pace, good, bad = self._description.shots, list[np.ndarray](), 0
        self._link.pause(pace.settle)
        while len(good) < pace.average:
            if self.taken >= pace.budget:
                raise Stopped(f"The budget of {pace.budget} shots is spent.")
            shot = Shot(np.full(len(self._last), math.nan))
            try:
                self.taken += 1
                shot.problem = self._take(shot)
            except MachineError as error:
                shot.problem = described(error)
                raise
            finally:
                log(shot)
            if not shot.problem:
                good.append(shot.readings)
                continue
            if (bad := bad + 1) > pace.retries:
                raise MachineError(f"{bad} bad shots in one measurement. {shot.problem}")
            self.wait_for_beam()
            self._guard.settle()
            self._link.pause(pace.settle)
        return np.median(good, axis=0)

    def wait_for_beam(self) -> None:
        if (charge := self._description.charge) is None:
            return
        for poll, _ in enumerate(self._link.polls(charge.timeout)):
            if (value := self._link.get([charge.channel])[0][0]) >= charge.minimum:
                self._link.pause(charge.recovery if poll else 0)
                return
        raise MachineError(
            f"No beam for {charge.timeout:g} s: the charge is {value:g}, not {charge.minimum:g} or more."
        )

    def _take(self, shot: Shot) -> str:
        """Fills in `shot` and tells what is wrong with it. Raises if the work must stop."""
        monitors, charge = self._description.readings, self._description.charge
        count, first = len(monitors.names), None
        timed = [*monitors.channels, *([charge.channel] if charge else [])]
        for _ in self._link.polls(self._description.shots.timeout):
            values, stamps = self._link.get([*timed, *self._description.losses])
            first = stamps if first is None else first
            stale = (stamps == first)[: len(timed)]  # NaN, for no stamp, equals nothing
            shot.readings, shot.charge = values[:count], values[count] if charge else math.nan
            self._check_losses(values[len(timed) :])
            if charge and not shot.charge >= charge.minimum:
                return "No beam."
            # A lost beam blanks the monitors downstream, so the others are checked without waiting for those.
            dead = (shot.readings == 0) & ~monitors.coarse
            self._check_orbit(np.where(stale[:count] | dead, math.nan, shot.readings))
            if not stale.any():
                break
        unsettled = self._guard.unsettled()
        frozen, self._last = (shot.readings == self._last) & ~monitors.coarse, shot.readings
        sound = "; if it is sound, set coarse for it"
        faults = [("No new reading", stale[:count], ""), ("No number", np.isnan(shot.readings), "")]
        for fault, found, hint in [*faults, ("Exactly 0", dead, sound), ("The same value again", frozen, sound)]:
            if found.any():
                return f"{fault} from {monitors.listed(found)}. If a monitor is broken, list it under masked{hint}."
        if stale.any():
            return "No new reading of the charge."
        return f"The read-back of {self._description.knobs.listed(unsettled)} is off." if unsettled.any() else ""

    def _check_orbit(self, readings: np.ndarray) -> None:
        monitors = self._description.readings
        offsets = readings - monitors.reference
        if (beyond := abs(offsets) > monitors.abort).any():
            first = beyond.argmax()
            raise MachineError(
                f"The orbit is beyond the abort limit at {monitors.listed(beyond)}: {monitors.names[first]} is "
                f"{offsets[first]:+.4g} {monitors.unit} off, and its limit is {monitors.abort[first]:g}."
            )

    def _check_losses(self, losses: np.ndarray) -> None:
        for (channel, limit), loss in zip(self._description.losses.items(), losses, strict=True):
            if not loss <= limit:
                raise MachineError(f"The loss monitor {channel} reads {loss:g}, and its limit is {limit:g}.")
