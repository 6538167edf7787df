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
            dead = (shot.readings == 0) & (not monitors.coarse)
            if (beyond := (abs(shot.readings - monitors.reference) > monitors.abort) & ~stale[:count] & ~dead).any():
                raise MachineError(f"The orbit is beyond the abort limit at {monitors.listed(beyond)}.")
            if not stale.any():
                break
        unsettled = self._guard.unsettled()
        frozen, self._last = (shot.readings == self._last) & (not monitors.coarse), shot.readings
        faults = {"No new reading": stale[:count], "No number": np.isnan(shot.readings), "Exactly 0": dead}
        for fault, found in {**faults, "The same value again": frozen}.items():
            if found.any():
                return f"{fault} from {monitors.listed(found)}. If a monitor is broken, list it under masked."
        if stale.any():
            return "No new reading of the charge."
        return f"The read-back of {self._description.knobs.listed(unsettled)} is off." if unsettled.any() else ""

    def _check_losses(self, losses: np.ndarray) -> None:
        for (channel, limit), loss in zip(self._description.losses.items(), losses, strict=True):
            if not loss <= limit:
                raise MachineError(f"The loss monitor {channel} reads {loss:g}, and its limit is {limit:g}.")
