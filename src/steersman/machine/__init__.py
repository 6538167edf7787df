"""Live machines behind a guard. Tested on simulated machines only; nothing here replaces an interlock."""

from steersman.machine.controls import Controls
from steersman.machine.environment import MachineEnv
from steersman.machine.errors import MachineError, Stopped
from steersman.machine.generators import optimize
from steersman.machine.link import Machine, Reading
from steersman.machine.measuring import Measured, measure
from steersman.machine.panel import Panel
from steersman.machine.restoring import restore

__all__ = [
    "Controls",
    "Machine",
    "MachineEnv",
    "MachineError",
    "Measured",
    "Panel",
    "Reading",
    "Stopped",
    "measure",
    "optimize",
    "restore",
]
