"""The job of holding an objective under drift, for as long as it is asked to."""

import collections
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from steersman.machine.climbing import Climbing
from steersman.machine.dead_band import SETTLING, DeadBand
from steersman.machine.description import ENDLESS, Description
from steersman.machine.informant import Informant
from steersman.machine.job import Entry, Turn
from steersman.machine.pilot import Pilot
from steersman.machine.shots import Shot
from steersman.machine.sights import Sight

if TYPE_CHECKING:
    from steersman.envs.source import Manner

SEARCH, MORE = 3, 8  # steps of one search, for each knob and beyond those
WIDTH = 0.03  # of the level: the dead band, beyond the noise
FEW = 5  # measurements, of which most must agree
DARK = 0.2  # of the last level: an intensity that falls below this at once has lost its beam
IN_THE_DARK = (
    "The objective has collapsed, which without a [charge] is taken for a trip. Nothing moves until it is back."
)
LONGEST_REST = 16  # searches' worth of shots, while the objective is short of what it should be


class ObjectiveFeedback(Climbing):
    """An episode is one short search. Between two, `begin` goes to the best settings and watches the objective.

    A search shoots on the flanks, and so costs some of the objective. One that gains nothing doubles the next rest.
    """

    def __init__(self, description: Description, pilot: Pilot, agent: Informant) -> None:
        super().__init__(description, pilot, agent)
        assert description.feedback
        self._dead_band, self._has_gate = description.feedback.dead_band, description.charge is not None
        self._left = self._length = SEARCH * len(self._knobs.names) + MORE  # steps of the search under way, and of each
        self._is_resting, self._searches_off = False, 0  # the longest rest, in searches
        self._level = self._top = (
            self._held_level
        ) = -math.inf  # signed: the latest at rest, the highest, and a search's
        self._is_dark = False
        self._latest = collections.deque[Sight](maxlen=SETTLING)  # of this rest

    @property
    def is_settled(self) -> bool:
        return self._is_resting

    def reserve(self) -> int:
        return 1 if self._is_resting else super().reserve()

    def begin(self, offset: np.ndarray | None) -> Turn:
        if self._left:
            turn = super().begin(None)
        if not self._left:
            self._settle()
            self._rest()
            self._pilot.breaks.work()
            self._left, self._is_resting, self._checked = self._length, False, []
            self._held_level, self._by_hand = self._level, None
            self._agent.anew()
            turn = self._turn(self._trail[-1], False, np.zeros(len(self._knobs.names)))
        return turn

    def resume(self, by_hand: bool) -> None:
        if by_hand:  # those are held until the objective falls, or is short of its goal
            self.held, self._left, self._is_resting = self._guard.settings, 0, True
            self._level, self._top = -math.inf, math.nan
        self._latest.clear()
        super().resume(by_hand)

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        self._left -= 1
        turn = super().step(wanted, manner, written)
        if (level := self._aim.sign * self._trail[-1].value) > self._held_level:
            self.held, self._held_level = self._trail[-1].settings, level
        return turn._replace(cut=turn.cut or not self._left)

    def entry(self, shot: Shot) -> Entry:
        return super().entry(shot)._replace(solved=False)

    def finish(self) -> bool:
        self.ending = f"The machine stays at {'its last settings' if self._is_resting else 'the best of its search'}."
        self._settle()
        self._checked = [sight for sight in self._latest if not math.isnan(sight.value)] or self._checked
        self._gain = None if self._is_dark else self._sights.gain(self._before, self._checked or [self._trail[-1]])
        return True

    def _at_goal(self) -> bool:
        if super()._at_goal():
            self._left = 0
        return False

    def _settle(self) -> None:
        if not self._is_resting:
            self._go_to_best()
            self._latest.clear()
        self.held, self._is_resting = self._guard.settings, True

    def _rest(self) -> None:
        """Until a search is due."""
        sign, before, band, count = self._aim.sign, self._level, None, 0
        while True:
            self._pilot.breaks.hold(IN_THE_DARK * self._is_dark)
            sight = self._measure("hold", learnt=count % FEW == 0 and not self._is_dark)
            self._is_dark = not self._has_gate and sign > 0 and sight.value < DARK * self._level and self._level > 0
            if self._is_dark:
                continue
            self._latest.append(sight)
            few, count = list(self._latest)[-FEW:], count + 1
            if 2 * sum(not each.good for each in few) > FEW:
                self._retreat()
                self.held = self._guard.settings
                return
            if not sight.good:
                continue
            self._trail[-1], band = sight, band or DeadBand([-sign * sight.value])
            self._level = float(np.median([sign * each.value for each in few if each.good]))
            width = WIDTH * abs(band.level) if self._dead_band is None else self._dead_band
            has_fallen = band.is_left(-sign * sight.value, noise := self._sights.noise(-band.level), width)
            if count == SETTLING:
                self._plan_rest(-band.level, before, width + noise)
            is_due = count >= max(SETTLING, self._searches_off * self._length)
            if len(few) == FEW and (has_fallen or is_due) and not self._aim.meets_goal(sign * self._level):
                return

    def _plan_rest(self, level: float, before: float, margin: float) -> None:
        """How long to wait for another search, should the objective not fall. A top of NaN is one made by hand."""
        if level > self._top + margin:  # it is still climbing
            self._searches_off = 0
        elif self._aim.goal is None and not level < self._top - margin:
            self._searches_off = ENDLESS
        elif level > before + margin or self._searches_off in (0, ENDLESS):
            self._searches_off = 1
        else:
            self._searches_off = min(2 * self._searches_off, LONGEST_REST)
        self._top = float(np.fmax(self._top, level))
