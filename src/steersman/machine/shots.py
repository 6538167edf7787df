"""Reading the beam: fresh shots only, each counted, judged and logged."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from steersman.machine.breaks import Breaks
from steersman.machine.description import Description
from steersman.machine.errors import MachineError, Spent, Unseen
from steersman.machine.guard import Guard
from steersman.machine.link import Link, described, without
from steersman.machine.pulses import Pulse, check_losses, check_orbit, check_renewed, looks
from steersman.machine.roster import Roster

NO_BEAM = "No beam."


@dataclasses.dataclass
class Shot:
    readings: np.ndarray
    losses: np.ndarray
    charge: float = math.nan
    problem: str = "Interrupted."  # empty once the shot has passed every check
    faults: dict[int, str] = dataclasses.field(default_factory=dict)  # of the monitors, by their places


class Shots:
    def __init__(self, description: Description, link: Link, guard: Guard, roster: Roster, breaks: Breaks) -> None:
        self._description, self._link, self._guard = description, link, guard
        self._roster, self._breaks = roster, breaks
        self._unreachable: set[str] = set()  # the monitors' channels that are not asked for
        self._last = np.full(len(description.readings.names), math.nan)
        self.taken = 0

    @property
    def left(self) -> int:
        return self._description.shots.budget - self.taken

    def check_left(self, count: int) -> None:
        if self.left < count:
            raise Spent(f"The budget of {self._description.shots.budget} shots is spent.")

    def measure(self, count: int, kept: int, log: Callable[[Shot], None], patient: bool = True) -> Shot:
        """The median of `count` good shots. Bad ones are taken again, a few times, but `kept` shots are left.

        Unless it is `patient`, a monitor gets no second chance.
        """
        pace, good, bad = self._description.shots, list[Shot](), list[Shot]()
        self._link.pause(pace.settle)
        while len(good) < count:
            self.check_left(kept + 1)
            shot = Shot(np.full(len(self._last), math.nan), np.full(len(self._description.losses), math.nan))
            try:
                self.taken += 1
                shot.problem = self._take(shot)
            except MachineError as error:
                shot.problem = described(error)
                raise
            finally:
                log(shot)
            if not shot.problem:
                good.append(shot)
                self._breaks.with_beam()
                continue
            if shot.problem == NO_BEAM:
                self._breaks.without_beam(sure=True)
            bad.append(shot)
            if len(bad) > pace.retries or (shot.faults and not patient):
                message = f"{len(bad)} bad shots in one measurement. {shot.problem}"
                lasting = set(shot.faults).intersection(*(each.faults for each in bad if each.faults))
                if not lasting:
                    raise MachineError(message)
                self._last = np.where([place in lasting for place in range(len(self._last))], self._last, math.nan)
                raise Unseen(message, {place: shot.faults[place] for place in sorted(lasting)})
            self.wait_for_beam()
            self._guard.settle()
            self._link.pause(pace.settle)
        readings, losses = [shot.readings for shot in good], [shot.losses for shot in good]
        return Shot(np.median(readings, axis=0), np.median(losses, axis=0), problem="")

    def wait_for_beam(self) -> None:
        if (charge := self._description.charge) is None:
            return
        for poll, _ in enumerate(self._link.polls(charge.timeout)):
            if (value := self._link.get([charge.channel])[0][0]) >= charge.minimum:
                self._link.pause(charge.recovery if poll else 0)
                return
            self._breaks.without_beam(sure=True)
        raise MachineError(
            f"No beam for {charge.timeout:g} s: the charge is {value:g}, not {charge.minimum:g} or more."
        )

    def _take(self, shot: Shot) -> str:
        """Fills in `shot` and tells what is wrong with it. Raises if the work must stop."""
        description, masked = self._description, self._roster.masked
        self._unreachable &= set(itertools.compress(description.readings.channels, masked))
        for pulse in looks(description, self._get, self._link.polls(description.shots.timeout), masked):
            shot.readings, shot.losses, shot.charge = pulse.readings, pulse.losses, pulse.charge
            check_losses(description, pulse.losses)
            if pulse.no_beam:
                return NO_BEAM
            # A lost beam blanks the monitors downstream, so the others are checked without waiting for those.
            check_orbit(description, pulse.orbit)
        unsettled = self._guard.unsettled()
        if problem := self._problem(pulse, shot):
            return problem
        check_renewed(description, pulse)
        return f"The read-back of {description.knobs.listed(unsettled)} is off." if unsettled.any() else ""

    def _get(self, channels: Sequence[str]) -> np.ndarray:
        """A monitor that cannot be reached is merely missing, if it can be spared."""
        try:
            return without(self._unreachable, self._link.get, channels)
        except MachineError:
            if not (most := self._description.readings.maskable - len(self._unreachable)):
                raise
            self._guard.unsettled()  # which fails at once if the whole control system is gone
            asked = [channel for channel in self._description.readings.channels if channel not in self._unreachable]
            if not 0 < len(lost := list(itertools.islice(self._link.failing(asked), most + 1))) <= most:
                raise
        self._unreachable.update(lost)
        return without(self._unreachable, self._link.get, channels)

    def _problem(self, pulse: Pulse, shot: Shot) -> str:
        monitors = self._description.readings
        repeated, self._last = (pulse.readings == self._last) & ~monitors.coarse, pulse.readings
        # Where no monitor shows any noise, as in a simulation, only the last shot can tell a frozen one.
        frozen = (repeated & ~pulse.changed) | (pulse.held & pulse.changed.any())
        sound = "; if it is sound, set coarse for it"
        faults = [("No new reading", pulse.stale, ""), ("No number", np.isnan(pulse.readings), "")]
        faults += [("Exactly 0", pulse.blank, sound), ("The same value again", frozen, sound)]
        problem = "No new reading of the charge." if pulse.stale_charge else ""
        for fault, seen, hint in reversed(faults):  # so that the first has the last word
            if (found := seen & ~self._roster.masked).any():
                shot.faults |= dict.fromkeys(np.flatnonzero(found).tolist(), f"it gives {fault.lower()}")
                advice = f" If a monitor is broken, list it under masked{hint}."
                problem = (
                    f"{fault} from {monitors.listed(found)}.{advice * any(found[: len(found) - monitors.signals])}"
                )
        return problem
