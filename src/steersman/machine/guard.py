"""The only code that writes to a machine.

Every write is an absolute set-point within the knob's limits, and at most one step from its last confirmed one.
A knob is confirmed once its set-point and its read-back both show what was written. No write follows a look that
found a setting changed by somebody else.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from steersman.machine.description import Knobs, Pace
from steersman.machine.errors import Interference, MachineError
from steersman.machine.link import Link

RESTORE_ATTEMPTS = 2
Permit = Callable[[str, np.ndarray], None]  # raises unless the knobs may go to a target for the reason given
Watch = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the part of a move, from and to, that may be made now


def limited(knobs: Knobs, present: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As far along the straight line from `present` to `wanted` as one step may go.

    A knob that is pushed against the limit at which it stands is left out, or it would hold up all the others.
    """
    if not np.isfinite(wanted).all():
        raise MachineError(f"The agent asked for a NaN or an infinity on {knobs.listed(~np.isfinite(wanted))}.")
    at_low, at_high = present <= knobs.low + knobs.tolerance, present >= knobs.high - knobs.tolerance
    wanted = np.where((at_low & (wanted < knobs.low)) | (at_high & (wanted > knobs.high)), present, wanted)
    floor, ceiling = np.maximum(knobs.low, present - knobs.max_step), np.minimum(knobs.high, present + knobs.max_step)
    allowed, change = np.clip(wanted, floor, ceiling), wanted - present
    if (cut := (allowed != wanted) & (change != 0)).any():
        share = np.min((allowed - present)[cut] / change[cut])
        return np.clip(present + share * change, floor, ceiling)
    return allowed


def unwatched(present: np.ndarray, target: np.ndarray) -> np.ndarray:
    return target


class Guard:
    """`record` is told of each write before it is made."""

    def __init__(
        self, knobs: Knobs, pace: Pace, link: Link, record: Callable[[str, Mapping[str, float]], None]
    ) -> None:
        self._knobs, self._link, self._record = knobs, link, record
        self._timeout, self._settle = pace.timeout, pace.settle
        self._all, unknown = np.ones(len(knobs.names), bool), np.full(len(knobs.names), math.nan)
        self.settings = unknown  # as last confirmed
        self.set_points, self.readbacks = unknown, unknown  # as last seen
        self.has_written, self._interference = False, ""
        self._invalid = ~self._all  # the set-points for which their read-backs stand in
        self._unsent = ~self._all  # after a failed write, only the set-point itself can tell where a knob is heading
        self._aim = unknown  # of each write that is not confirmed yet
        self._lowest, self._highest = unknown, unknown  # where our own writes may have left a set-point

    @property
    def confirmed(self) -> np.ndarray:
        """The settings, with NaN for a knob whose last write is not confirmed."""
        return np.where(np.isnan(self._aim), self.settings, math.nan)

    def step(self, wanted: np.ndarray, why: str, permit: Permit) -> np.ndarray:
        """Makes one limited step toward `wanted` and waits for the read-backs. Returns what was written."""
        target = limited(self._knobs, self.settings, wanted)
        if (chosen := target != self.settings).any():
            permit(why, target)
            self.settle()
            self._link.interrupt()
            self._record(why, values := self._checked(target, chosen))
            self._expect(target, chosen)
            self._link.set(values)
            self.settle()
        return target

    def settle(self) -> None:
        """Waits until every knob is confirmed."""
        if (late := self._wait(self._all)).any():
            hint = "" if self.has_written else " Check its supply and its channels, or raise its tolerance."
            raise MachineError(f"A knob has not settled after {self._timeout:g} s: {self._told(late)}.{hint}")

    def unsettled(self) -> np.ndarray:
        """Which knobs are not confirmed just now."""
        return self._look(self._all)

    def survey(self) -> np.ndarray:
        """The set-points, with NaN for those that do not answer in time."""
        for _ in self._link.polls(self._timeout):
            self._look(self._all, forgiving=True)
            if not np.isnan(self.set_points).any():
                break
        return self.set_points

    def adopt(self, note: Callable[[np.ndarray], None]) -> np.ndarray:
        """Takes somebody else's changes over, and tells which knobs they were. `note` first gets the new settings."""
        knobs, points = self._knobs, self._link.get(self._knobs.channels)[0]
        if (moved := self._moved(points)).any():
            note(settings := np.where(moved, points, self.settings))
            with contextlib.suppress(OSError):  # a full disk must not hide them
                self._record("hand", {knobs.channels[at]: float(points[at]) for at in np.flatnonzero(moved)})
            self.settings, self._aim = settings, np.where(moved, math.nan, self._aim)
            self._lowest, self._highest = np.where(moved, points, [self._lowest, self._highest])
        self._interference = ""
        return moved

    def restore(self, initial: np.ndarray, watch: Watch) -> str:
        """Goes back in limited steps, and tells which knobs have not arrived.

        One that fails holds up no other. It is tried once more at the end, and otherwise left as it is. The steps are
        `pace.settle` apart, or a supply with a prompt read-back would see them as one jump.
        """
        knobs, goal = self._knobs, np.clip(initial, self._knobs.low, self._knobs.high)
        for _ in range(RESTORE_ATTEMPTS):
            readable, pending = ~np.isnan(self.survey()), ~np.isnan(self._aim)
            free = (readable | pending) & knobs.inside(self.settings)
            # An unconfirmed write may yet arrive, so it is taken back before any step is measured from there.
            target = np.clip(self.settings, knobs.low, knobs.high)
            free = self._attempt(target, free & (pending | self._invalid), free)
            while True:
                target = np.where(free, limited(knobs, np.where(free, self.settings, goal), goal), self.settings)
                target = np.where(free, watch(self.settings, target), goal)
                free &= ~self._wait(free, forgiving=True)
                free = self._attempt(target, free & (target != self.settings), free)
                if np.array_equal(target, goal):
                    break
                self._link.pause(self._settle)
            if free.all():
                break
        return self._told(~free)

    def _attempt(self, target: np.ndarray, chosen: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Writes whatever can be written, and returns the `free` knobs that are then confirmed."""
        if chosen.any():
            values = self._checked(target, chosen)
            with contextlib.suppress(OSError):  # a full disk must not keep the machine from going back
                self._record("restore", values)
            self._expect(target, chosen)
            failed = np.isin(self._knobs.channels, self._link.set_any(values))
            self._unsent = np.where(chosen, failed, self._unsent)
        return free & ~self._wait(free, forgiving=True)

    def _checked(self, target: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
        """The `chosen` set-points by channel. All writes pass through here, so no slip elsewhere can break a limit."""
        knobs = self._knobs
        near = (self.settings - knobs.max_step <= target) & (target <= self.settings + knobs.max_step)
        if (wrong := chosen & ~(near & (knobs.low <= target) & (target <= knobs.high))).any():
            raise MachineError(f"A write to {knobs.listed(wrong)} would have broken a limit, and was not made.")
        return {knobs.channels[index]: float(target[index]) for index in np.flatnonzero(chosen)}

    def _expect(self, target: np.ndarray, chosen: np.ndarray) -> None:
        self.has_written, target = True, np.where(chosen, target, math.nan)
        self._aim = np.where(chosen, target, self._aim)
        self._lowest, self._highest = np.fmin(self._lowest, target), np.fmax(self._highest, target)

    def _wait(self, watched: np.ndarray, forgiving: bool = False) -> np.ndarray:
        """The `watched` knobs that do not arrive. The time limit begins again for as long as one is still ramping.

        A supply may finish its ramp to an earlier write before it turns, so going further out counts too, up to there.
        """
        tolerance = self._knobs.tolerance
        widest = last = np.full(len(watched), math.nan)  # gaps, the latter as of a knob's last progress
        while True:
            ramping = np.zeros_like(watched)
            for _ in self._link.polls(self._timeout):
                if not (late := self._look(watched, forgiving)).any():
                    return late
                gaps = abs(self.readbacks - np.where(np.isnan(self._aim), self.set_points, self._aim))
                outward = (widest + tolerance < gaps) & (gaps <= self._highest - self._lowest + tolerance)
                ramping |= (progress := outward | (gaps < last - tolerance))
                widest = np.where(outward | np.isnan(widest), gaps, widest)
                last = np.where(progress | np.isnan(last), gaps, last)
            if not (late & ramping).any():
                return late

    def _look(self, watched: np.ndarray, forgiving: bool = False) -> np.ndarray:
        """Reads the `watched` knobs, confirms those that have arrived, and returns the others."""
        knobs, tolerance, group = self._knobs, self._knobs.tolerance, np.flatnonzero(watched)
        seen = np.array([self.set_points, self.readbacks])
        channels = [names[index] for names in (knobs.channels, knobs.readbacks) for index in group]
        seen[:, group] = (self._link.get_any if forgiving else self._link.get)(channels)[0].reshape(2, -1)
        if forgiving:  # a device's timeout leaves its set-point invalid until the next write
            ours = ~((seen[1] < self._lowest - tolerance) | (seen[1] > self._highest + tolerance))
            self._invalid = np.where(watched, np.isnan(seen[0]) & ours & ~self._unsent, self._invalid)
            seen[0] = np.where(watched & self._invalid, seen[1], seen[0])
        self.set_points, self.readbacks = points, readbacks = seen
        if (moved := self._moved(points)).any():
            changes = (knobs.change_of(at, self.settings[at], points[at]) for at in np.flatnonzero(moved).tolist())
            self._interference = f"Somebody else has changed {', '.join(changes)}."
        if self._interference:
            raise Interference(self._interference)
        pending = ~np.isnan(self._aim)
        expected = np.where(pending, self._aim, np.where(np.isnan(self.settings), points, self.settings))
        arrived = watched & (abs(points - expected) <= tolerance) & (abs(readbacks - points) <= tolerance)
        new = (arrived & pending) | np.isnan(self.settings)
        # In this order, an interrupt between any two of the assignments leaves a state that can be restored from.
        self.settings = np.where(new, points, self.settings)
        self._lowest, self._highest = np.where(new, points, [self._lowest, self._highest])
        self._aim = np.where(new, math.nan, self._aim)
        return watched & ~arrived

    def _moved(self, points: np.ndarray) -> np.ndarray:
        return (points < self._lowest - self._knobs.tolerance) | (points > self._highest + self._knobs.tolerance)

    def _told(self, chosen: np.ndarray) -> str:
        def state(index: int) -> str:
            if math.isnan(point := self.set_points[index]):
                return "cannot be read"
            aim, told = self._aim[index], functools.partial(self._knobs.told, index)
            refused = f", not to {told(aim)}," if abs(aim - point) > self._knobs.tolerance[index] else ""
            outside = "" if self._knobs.inside(self.set_points)[index] else ", outside its limits,"
            return f"is set to {told(point)}{refused or outside} and reads back {told(self.readbacks[index])}"

        return "; ".join(f"{self._knobs.names[index]} {state(index)}" for index in np.flatnonzero(chosen).tolist())
