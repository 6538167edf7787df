"""Taking the orbit as it is for the golden one."""

import dataclasses

import numpy as np

from steersman.machine.breaks import Breaks
from steersman.machine.controls import Controls
from steersman.machine.description import Description
from steersman.machine.guard import Guard
from steersman.machine.link import Link, Machine
from steersman.machine.machine_file import with_reference
from steersman.machine.pilot import Pilot
from steersman.machine.roster import Roster
from steersman.machine.signals import Signals
from steersman.machine.systems import reached


def at_present_orbit(description: Description, machine: Machine | None, roster: Roster) -> Description:
    """Only reads. Its shots come off the budget, and a monitor that is dead now stays masked."""
    knobs, monitors, pace = description.knobs, description.readings, description.shots
    unbounded = description._replace(readings=dataclasses.replace(monitors, abort=monitors.abort * np.inf))
    with reached(description, machine) as found:
        link = Link(found, knobs.channels, lambda: None)
        guard = Guard(knobs, pace, link, _never)
        guard.settle()
        breaks = Breaks(description._replace(feedback=None), Controls(), link, guard, Signals())
        pilot = Pilot(unbounded, link, guard, roster, breaks, _never, lambda *_: None)
        orbit = pilot.measure("reset").readings
    table = description.contents.get("machine", {})
    if table.get("system") == "simulated" and not description.aim:  # whose orbit must stay as it is
        description = description._replace(contents=description.contents | {"machine": {"centre": 0.0, **table}})
    return with_reference(description, orbit)._replace(shots=pace._replace(budget=pilot.shots.left))


def _never(*_: object) -> None:
    raise AssertionError("nothing is written here")
