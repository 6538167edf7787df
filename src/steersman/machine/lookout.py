"""Watching the beam during a restore that comes after its run, when the beam and the monitors may be in any state."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from steersman.machine.caution import Caution
from steersman.machine.description import Description
from steersman.machine.errors import Blocked, MachineError
from steersman.machine.evidence import Evidence
from steersman.machine.link import Link, without
from steersman.machine.pulses import Pulse, check_losses, check_orbit, check_renewed, looks
from steersman.machine.roster import Roster

LEEWAY = 1.25  # how far a reading that begins at its limit, or past it, may yet grow


class Lookout:
    """A `Watch` that raises `Blocked`. Without beam there is nothing to lose, and so it lets every move through."""

    def __init__(self, description: Description, link: Link, goal: np.ndarray, masked: Collection[str]) -> None:
        self._description, self._link, self._goal = description, link, goal
        self._evidence: Evidence | None = None  # once there has been beam
        channels = zip(description.readings.names, description.readings.channels, strict=True)
        self._dead = {channel for name, channel in channels if name in masked}  # which are not waited for again

    def __call__(self, present: np.ndarray, target: np.ndarray) -> np.ndarray:
        if np.array_equal(present, target, equal_nan=True) or (evidence := self.look(present)) is None:
            return target
        moving, here = abs(target - present) > 0, evidence.now.settings  # a knob that is stuck stays where it is
        goal, caution = np.where(moving, self._goal, here), Caution(self._description, evidence)
        leg = caution.leg(goal, np.where(moving, target, here), unknown=evidence.forecast is None)
        return np.where(moving, leg, target)

    def look(self, settings: np.ndarray) -> Evidence | None:
        """Takes a shot, and tells what is known of the beam, if there is any."""
        self._link.pause(self._description.shots.settle)
        for _ in range(1 + self._description.shots.retries):
            pulse, seen = self._pulse()
            alive = ~np.isin(self._description.readings.channels, list(self._dead))
            if pulse.no_beam or self._evidence is None or not (lost := alive & ~seen).any():
                break
        else:
            raise Blocked(f"On the way, {self._description.readings.listed(lost)} stopped seeing the beam.")
        if pulse.no_beam:
            return None
        if self._evidence is None and not self._begin(pulse, seen):
            return None
        assert self._evidence
        description = self._description
        readings = np.where(seen & alive, pulse.readings, description.readings.reference)
        try:
            check_losses(description, pulse.losses)
            check_renewed(description, pulse)
            check_orbit(description, readings)
        except MachineError as error:
            raise Blocked(str(error)) from None
        self._evidence.add(self._evidence.next(np.nan_to_num(settings), readings, pulse.losses))
        return self._evidence

    def _begin(self, pulse: Pulse, seen: np.ndarray) -> bool:
        """Whether there is a beam to watch. One that is past a limit already may come back, but go no further."""
        description, monitors = self._description, self._description.readings
        self._dead.update(np.array(monitors.channels)[~seen].tolist())
        if not seen.any():
            if description.charge and not pulse.stale_charge:
                raise Blocked("There is beam, but no monitor shows it, so the way back cannot be watched.")
            self._dead.update([*description.losses, *([description.charge.channel] if description.charge else [])])
            return False
        offsets = np.where(seen, abs(pulse.readings - monitors.reference), 0)
        abort = np.where(offsets > monitors.abort, LEEWAY * offsets, monitors.abort)
        limits = zip(description.losses.items(), pulse.losses, strict=True)
        losses = {name: LEEWAY * loss if loss > limit else limit for (name, limit), loss in limits}
        self._description = description._replace(readings=dataclasses.replace(monitors, abort=abort), losses=losses)
        self._evidence = Evidence(self._description, Roster(self._description))
        return True

    def _pulse(self) -> tuple[Pulse, np.ndarray]:
        *_, pulse = looks(self._description, self._get, self._link.polls(self._description.shots.timeout))
        return pulse, ~np.isnan(pulse.orbit) & ~(pulse.held & pulse.changed.any())

    def _get(self, channels: Sequence[str]) -> np.ndarray:
        return without(self._dead, self._link.get_any, channels)
