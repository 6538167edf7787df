"""Moving with open eyes: each write is followed by a look at the beam, and goes only as far as the last ones allow."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from steersman.machine.breaks import Breaks
from steersman.machine.caution import Caution
from steersman.machine.description import Description
from steersman.machine.errors import Blocked, Halted, MachineError, Spent, Stopped, Unseen
from steersman.machine.evidence import KEPT, SLIGHT, SURE, Evidence, Measurement
from steersman.machine.guard import Guard, Permit, limited
from steersman.machine.link import Link
from steersman.machine.roster import Roster
from steersman.machine.shots import Shot, Shots

if TYPE_CHECKING:
    from steersman.envs.source import Manner

Log = Callable[[str, Shot], None]  # takes each shot, with the reason for it


class Pilot:
    def __init__(
        self,
        description: Description,
        link: Link,
        guard: Guard,
        roster: Roster,
        breaks: Breaks,
        permit: Permit,
        log: Log,
    ) -> None:
        self._knobs, self._monitors, self._pace = description.knobs, description.readings, description.shots
        self.link, self.guard, self._permit, self._log = link, guard, permit, log
        self.shots, self.evidence = Shots(description, link, guard, roster, breaks), Evidence(description, roster)
        self.breaks, self.caution = breaks, Caution(description, self.evidence)
        self._endless = description.feedback is not None
        self.here: Measurement | None = None  # the latest of the present settings
        self.history: list[Measurement] = []  # under feedback, only its two ends

    def measure(self, why: str, count: int | None = None, kept: int = 0) -> Measurement:
        while True:
            try:
                shot = self.shots.measure(count or self._pace.average, kept, functools.partial(self._log, why))
                break
            except Unseen as fault:
                blind = len(fault.faults) == np.count_nonzero(~self.evidence.roster.masked)
                if blind and self.here and not (self._monitors.signals and self._has_moved):
                    self.breaks.without_beam(sure=False)
                if self._monitors.signals:  # which cannot be spared
                    raise
                self._mask_if_dead(fault, kept)
        self.evidence.add(new := self.evidence.next(self.guard.settings, shot.readings, shot.losses))
        self.here = new
        self.history.append(new)
        if self._endless:
            del self.history[KEPT:-KEPT]
        return new

    @property
    def _has_moved(self) -> bool:
        return self.here is not None and not np.array_equal(self.guard.settings, self.evidence.now.settings)

    def _mask_if_dead(self, fault: Unseen, kept: int) -> None:
        """A beam that is lost, or out of a monitor's range, looks the same. But it returns with the last settings."""
        places, here = np.arange(len(self._monitors.names)), self.guard.settings
        if objection := self.evidence.roster.objection(np.isin(places, list(fault.faults)), self.here is not None):
            raise MachineError(f"{fault} {objection}") from None
        if moved := self._has_moved:
            self.shots.check_left(kept + 2)
            self.write(self.evidence.now.settings, "check")
            try:
                self.shots.measure(1, kept, functools.partial(self._log, "check"), patient=False)
                still = {}
            except Unseen as again:
                still = again.faults
            if not still.keys() >= fault.faults.keys():
                raise MachineError(
                    f"{fault} The reading came back when the last move was undone, so that move has lost the beam, "
                    "or taken it out of the monitor's range."
                ) from None
        for place, reason in fault.faults.items():
            self.evidence.mask(places == place, reason)
        if moved:
            self.write(here, "check")

    def check_seen(self, target: np.ndarray) -> None:
        """With fewer monitors left than knobs, some moves show nowhere but at a masked one. Those must not add up.

        A move counts from where the orbit last got clearly better. The masked monitor is taken to answer it a few times
        as strongly as the others answered the run's first clear move.
        """
        monitors, masked, start = self._monitors, self.evidence.roster.masked, self.history[0]
        if not masked.any() or np.count_nonzero(~masked) >= len(target) or len(self.history) < 2:
            return

        def way(first: np.ndarray, second: np.ndarray) -> float:
            return float(np.linalg.norm((first - second) / self._knobs.step))

        orbits = ((np.array([each.raw for each in self.history]) - monitors.reference) / monitors.abort)[:, ~masked]
        moved = [way(each.settings, start.settings) > 0 for each in self.history]
        changes, room = (
            np.sqrt(np.mean((orbits - orbits[0]) ** 2, axis=1)) * moved,
            1 - np.sqrt(np.mean(orbits[0] ** 2)),
        )
        clear = int(np.argmax(changes >= changes.max() / 2))
        anchor = functools.reduce(lambda old, new: new if new.cost < (1 - SLIGHT) * old.cost else old, self.history)
        so_far = way(self.guard.settings, anchor.settings)
        too_far = SURE * changes[clear] * so_far > room * way(self.history[clear].settings, start.settings)
        if too_far and way(target, anchor.settings) > so_far:
            message = (
                f"The run ends here: knobs that go any further could take the beam past the abort limit at "
                f"{monitors.listed(masked)}, and no other monitor need show it."
            )
            if self._endless:
                raise MachineError(message)
            warnings.warn(message, stacklevel=1)
            raise Stopped(message)

    def write(self, target: np.ndarray, why: str) -> None:
        self.guard.step(target, why, self._permit)

    def allowed(self, wanted: np.ndarray, manner: "Manner | None") -> tuple[np.ndarray, bool]:
        """Where an agent's step toward `wanted` may go, and whether it was held back from steering outward."""
        here, caution = self.guard.settings, self.caution
        move = (target := limited(self._knobs, here, wanted)) - here
        if self.here is None:
            return target, False
        fenced = caution.fenced(move)
        own = caution.probing(move) if manner == "blind" else caution.first_correction() if manner else 1
        share = min(own, fenced, caution.safe(move))
        return target if share == 1 else here + share * move, fenced < 1

    def reserve(self, now: Measurement | None = None) -> int:
        """The shots that it would take to go back to the best settings, even after one more step."""
        way = [now, *self.evidence.hopes(now)] if now else []
        legs = sum(self._knobs.steps_between(a.settings, b.settings) for a, b in itertools.pairwise(way))
        return max(self._pace.average, 1 + legs + sum(map(self.evidence.is_old, way[1:])))

    def walk(self, goal: np.ndarray, why: str, last: str, unknown: bool = False) -> Iterator[Measurement]:
        """Goes toward `goal`, with a shot after each write, and a whole measurement for the reason `last` at the end.

        It ends early rather than pass a limit. If the way is `unknown`, its first write is short.
        """
        goal = np.clip(goal, self._knobs.low, self._knobs.high)
        with contextlib.suppress(Blocked):
            for leg in itertools.count():
                self.shots.check_left(1)
                target = limited(self._knobs, self.guard.settings, goal)
                self.write(target := self.caution.leg(goal, target, unknown and not leg), why)
                if not self._knobs.steps_between(target, goal):
                    break
                yield self.measure(why, 1)
            if not np.array_equal(target, goal):  # by rounding
                self.link.pause(self._pace.settle)
                self.write(goal, why)
        yield self.measure(last, min(self._pace.average, self.shots.left))

    def go_to(self, goal: np.ndarray, why: str, last: str) -> Measurement:
        *_, arrival = self.walk(goal, why, last)
        return arrival

    def go_near_best(self, offset: np.ndarray, why: str, last: str) -> None:
        evidence = self.evidence
        if (hopes := evidence.hopes(evidence.now)) and evidence.is_old(hopes[-1]):
            self.revisit(hopes[-1])
        goal = [evidence.now, *evidence.hopes(evidence.now)][-1].settings + offset
        self.shots.check_left(self._knobs.steps_between(evidence.now.settings, goal) + 2 * self._pace.average - 1)
        self.go_to(goal, why, last)

    def revisit(self, hope: Measurement) -> None:
        """Goes toward settings that were better while the shots bear that out, and stays where they were best."""
        evidence, lowest = self.evidence, self.evidence.now
        evidence.dismiss(hope)
        with contextlib.suppress(Spent), self._unless_halted(hope):
            for seen in self.walk(hope.settings, "best", "best", evidence.is_old(hope)):
                if seen.cost > (1 + SLIGHT) * lowest.cost + evidence.blur:
                    break
                lowest = min(lowest, seen, key=lambda each: each.cost)
            if lowest.cost < evidence.now.cost - evidence.slack(evidence.now.cost, SLIGHT):
                self.go_to(lowest.settings, "best", "best")

    @contextlib.contextmanager
    def _unless_halted(self, dismissed: Measurement) -> Iterator[None]:
        try:
            yield
        except Halted:  # which has refuted nothing
            self.evidence.recall(dismissed)
            raise

    def end_at_best(self) -> None:
        """Leaves the machine in the best state that it still has."""
        evidence = self.evidence
        if self._knobs.steps_between(self.guard.settings, evidence.now.settings):  # a step that was never measured
            self.write(evidence.now.settings, "best")
        bar = evidence.now.cost
        for hope in evidence.hopes(evidence.now):
            if hope.cost < min(bar, evidence.now.cost):
                self.revisit(hope)
            if evidence.now.cost > (1 + SLIGHT) * hope.cost + evidence.blur:
                bar /= 3  # the machine has moved on, so an older hope must promise much more
        if not self.shots.left:
            self._last_write()

    def _last_write(self) -> None:
        """Without a shot to watch it, the only move is one write to settings that have just been measured."""
        here = self.guard.settings
        near = [
            each for each in list(self.evidence.measurements)[-3:] if self._knobs.steps_between(each.settings, here) < 2
        ]
        now = min(near[::-1], key=lambda each: self._knobs.steps_between(each.settings, here))
        best = min(near, key=lambda each: each.cost)
        self.here = best if best.cost < now.cost - self.evidence.slack(now.cost, SLIGHT) else now
        self.write(self.here.settings, "best")
