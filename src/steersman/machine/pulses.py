"""Waiting for a pulse of the beam that nobody has seen yet, and holding it to the hard limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from steersman.machine.description import Description
from steersman.machine.errors import MachineError


class Pulse(NamedTuple):
    """One look at the beam."""

    readings: np.ndarray
    charge: float
    losses: np.ndarray
    no_beam: bool
    stale: np.ndarray  # the monitors that have no new time stamp
    blank: np.ndarray  # those that read exactly 0, as they do behind a lost beam
    changed: np.ndarray  # those that have shown a second value
    held: np.ndarray  # those that should have, since they have a time stamp, and have not
    stale_losses: np.ndarray
    stale_charge: bool

    @property
    def orbit(self) -> np.ndarray:
        """The readings, with NaN for those that cannot be of this pulse."""
        return np.where(self.stale | self.blank, math.nan, self.readings)


def looks(
    description: Description,
    get: Callable[[Sequence[str]], np.ndarray],
    polls: Iterator[None],
    masked: np.ndarray | bool = False,
) -> Iterator[Pulse]:
    """Looks at each poll, until every channel shows a pulse that came after the first look, or the beam is gone.

    A new time stamp is not enough, since monitors may be scanned more often than the beam comes: a value must change.
    A coarse monitor need not, but must then have been scanned since another one, or the charge, has shown the pulse.
    A `masked` one is read, but not waited for.
    """
    monitors, gate = description.readings, description.charge
    channels = [*monitors.channels, *description.losses, *([gate.channel] if gate else [])]
    ends = np.cumsum([len(monitors.channels), len(description.losses)])
    first, changed = None, np.zeros(len(monitors.channels), bool)
    telling = ~np.isin(channels, list(description.losses))
    telling[: ends[0]] = awaited = np.logical_not(masked)
    sighted = None  # the monitors' stamps when the pulse was first seen
    for _ in polls:
        values, stamps = seen = get(channels)
        first = seen if first is None else first
        readings, losses, charge = np.split(values, ends)
        stale, stale_losses, stale_charge = np.split(stamps == first[1], ends)  # NaN, for no stamp, equals nothing
        changed = changed | (readings != first[0, : ends[0]])
        blank = (readings == 0) & ~monitors.coarse
        held = ~(changed | blank | monitors.coarse | np.isnan(scans := stamps[: ends[0]]))
        no_beam = gate is not None and not charge[0] >= gate.minimum
        value = charge[0] if gate else math.nan
        yield Pulse(readings, value, losses, no_beam, stale, blank, changed, held, stale_losses, any(stale_charge))
        if sighted is None and (abs(values - first[0])[telling] > 0).any():
            sighted = scans
        unscanned = ~np.isnan(scans) if sighted is None else scans == sighted
        behind = monitors.coarse & ~changed & unscanned
        if no_beam or not (((held | behind | stale) & awaited).any() or stale_losses.any() or stale_charge.any()):
            return


def check_orbit(description: Description, readings: np.ndarray) -> None:
    monitors = description.readings
    offsets = readings - monitors.reference
    if (beyond := abs(offsets) > monitors.abort).any():
        first = beyond.argmax()
        raise MachineError(
            f"The orbit is beyond the abort limit at {monitors.listed(beyond)}: {monitors.names[first]} is "
            f"{offsets[first]:+.4g} {monitors.unit} off, and its limit is {monitors.abort[first]:g}."
        )


def check_losses(description: Description, losses: np.ndarray) -> None:
    for (channel, limit), loss in zip(description.losses.items(), losses, strict=True):
        if math.isnan(loss):
            raise MachineError(
                f"The loss monitor {channel} reads nan: its value is missing, invalid, or has never been measured. "
                "Mend it, or take it out of [losses]."
            )
        if loss > limit:
            raise MachineError(f"The loss monitor {channel} reads {loss:g}, and its limit is {limit:g}.")


def check_renewed(description: Description, pulse: Pulse) -> None:
    if pulse.stale_losses.any():
        raise MachineError(
            f"The loss monitor {list(description.losses)[pulse.stale_losses.argmax()]} has given no new reading for "
            f"{description.shots.timeout:g} s, so its value is stale. Mend it or, if it is only slow, raise timeout "
            "under [shots]. One that is stamped only when its value changes cannot be told from a dead one: have it "
            "scanned periodically."
        )
