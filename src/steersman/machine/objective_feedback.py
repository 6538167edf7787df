"""The job of holding an objective under drift, for as long as it is asked to."""

import collections
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from steersman.machine.climbing import Climbing
from steersman.machine.dead_band import SETTLING, DeadBand
from steersman.machine.description import Description
from steersman.machine.guard import Guard
from steersman.machine.informant import Informant
from steersman.machine.job import Entry, Turn
from steersman.machine.link import Link
from steersman.machine.pilot import Pilot
from steersman.machine.shots import Shot
from steersman.machine.sights import Sight

if TYPE_CHECKING:
    from steersman.envs.source import Manner

SEARCH, MORE = 3, 8  # steps of one search, for each knob and beyond those
WIDTH = 0.03  # of the level: the dead band, beyond the noise
FEW = 5  # measurements, of which most must agree
DARK = 0.2  # of the last level: an intensity that falls below this at once has lost its beam
LONGEST_REST = 16  # searches' worth of shots, while the objective is short of what it should be


class ObjectiveFeedback(Climbing):
    """An episode is one short search. Between two, `begin` goes to the best settings and watches the objective.

    A search shoots on the flanks, and so costs some of the objective. One that gains nothing doubles the next rest.
    """

    def __init__(self, description: Description, pilot: Pilot, link: Link, guard: Guard, agent: Informant) -> None:
        super().__init__(description, pilot, link, guard, agent)
        assert description.feedback
        self._dead_band, self._length = description.feedback.dead_band, SEARCH * len(self._knobs.names) + MORE
        self._left = self._length  # steps of the search under way
        self._level, self._top, self._rest = -math.inf, math.inf, 1  # signed: before this search, and the best so far
        self._latest = collections.deque[Sight](maxlen=SETTLING)
        self.ending = "The machine stays at the settings that it was holding."

    def reserve(self) -> int:
        return super().reserve() if self._left else 1

    def begin(self, offset: np.ndarray | None) -> Turn:
        if self._left:
            turn = super().begin(None)
        if not self._left:
            self._hold()
            self._pilot.breaks.work()
            self._left, self._checked = self._length, []
            self._agent.anew()
            turn = self._turn(self._trail[-1], False, np.zeros(len(self._knobs.names)))
        return turn

    def resume(self, by_hand: bool) -> None:
        if by_hand:  # those are held, until the objective falls
            self.held, self._left, self._top = self._guard.settings, 0, -math.inf
        super().resume(by_hand)

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        self._left -= 1
        turn = super().step(wanted, manner, written)
        return turn._replace(cut=turn.cut or not self._left)

    def entry(self, shot: Shot) -> Entry:
        return super().entry(shot)._replace(solved=False)

    def finish(self) -> bool:
        if self._left or not self._latest:
            self.ending = "The machine stays at the best settings of its last search."
            self._go_to_best()
        held = [sight for sight in self._latest if not self._has_left(sight) and not math.isnan(sight.value)]
        self._checked = held or self._checked
        self._gain = self._sights.gain(self._before, self._checked or [self._trail[-1]])
        return True

    def _at_goal(self) -> bool:
        if super()._at_goal():
            self._left = 0
        return False

    def _hold(self) -> None:
        if self.held is None or self._knobs.steps_between(self.held, self._guard.settings) or self._checked:
            self._go_to_best()
        self._latest.clear()
        self.held, band, sign = self._guard.settings, None, self._aim.sign
        for count in itertools.count(1):
            self._pilot.breaks.hold()
            self._latest.append(sight := self._measure("hold", learnt=count % FEW == 1))
            few = list(self._latest)[-FEW:]
            if 2 * sum(not each.good for each in few) > FEW:
                self._retreat()
                self.held = self._guard.settings
                return
            if not sight.good or self._is_dark(sight):
                continue
            self._trail[-1], band = sight, band or DeadBand([-sign * sight.value])
            noise, value = self._sights.noise(-band.level), float(np.median([sign * each.value for each in few]))
            width = WIDTH * abs(band.level) if self._dead_band is None else self._dead_band
            has_fallen = band.is_left(-sign * sight.value, noise, width)
            if self._aim.meets_goal(sign * value) or len(few) < FEW:
                self._level = value
            elif has_fallen or self._is_due(count, -band.level, width + noise):
                self._level = value
                return

    def _is_due(self, count: int, level: float, margin: float) -> bool:
        """Whether a further search may gain something, though the objective has not fallen."""
        if count == SETTLING:
            self._rest = (
                0
                if level > self._level + margin and level > self._top - margin
                else min(2 * self._rest or 1, LONGEST_REST)
            )
            self._top = level if self._top == math.inf else max(self._top, level)
        short = self._aim.goal is not None or level < self._top - margin or not self._rest
        return short and count >= max(SETTLING, self._rest * self._length)

    def _is_dark(self, sight: Sight) -> bool:
        return self._aim.sign > 0 and sight.value < DARK * self._level and self._level > 0
