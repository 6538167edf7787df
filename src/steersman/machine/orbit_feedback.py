"""The job of holding an orbit under drift, for as long as it is asked to."""

import collections
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from steersman.machine.dead_band import SETTLING, DeadBand
from steersman.machine.description import Description
from steersman.machine.errors import Spent
from steersman.machine.evidence import Measurement
from steersman.machine.informant import Informant
from steersman.machine.job import Entry, Turn, Verdict
from steersman.machine.pilot import Pilot
from steersman.machine.shots import Shot
from steersman.machine.steering import Steering
from steersman.machine.tether import Tether
from steersman.machine.wrong_way import WORSE

if TYPE_CHECKING:
    from steersman.envs.source import Manner

PROGRESS = 0.02  # of the RMS: a step that takes off less is futile
PATIENCE = 4, 64  # the least and the most futile steps after which a correction is over
BRIEF = 12  # shots: a rest that drift ends sooner was not worth having, and doubles the patience
WIDTH = 0.05  # of the RMS that the last correction has left: the dead band, beyond the noise
LEAST_GAIN = 0.6  # of a correction, if the orbit is all noise
SPREAD = 8  # steps
HARM = 0.25  # of the noise: what the tether may add to the orbit in one step
STALE = 20  # steps, after which the lowest RMS of a correction may be one of another machine
NORMAL = 1.4826  # a standard deviation, in median absolute values


class OrbitFeedback(Steering):
    """An episode is one correction by the agent. Between two, `begin` watches the orbit, and trims it if it can.

    Moves within the goal are no larger than the drift, and would teach an agent that its knobs do nothing. So one that
    holds a matrix is only asked what it would do, and learns nothing there.
    """

    ending = "The machine stays at its last settings."

    def __init__(self, description: Description, pilot: Pilot, agent: Informant) -> None:
        super().__init__(description, pilot, agent)
        assert description.feedback
        self._dead_band, self._agent = description.feedback.dead_band, agent
        self._tether = Tether(len(self._knobs.names), len(self._monitors.names))
        self._owed = np.zeros(len(self._knobs.names))  # for the next step, of what was cut off the last ones
        self._anchor: np.ndarray | None = None  # where the first correction has ended
        self._costs = collections.deque[float](maxlen=SETTLING)  # after the latest steps within the goal
        self._lowest, self._futile, self._patience = np.inf, 0, PATIENCE[0]  # of the correction under way
        self._held_cost, self._judged = np.inf, 0  # and the number of the measurement that steps are judged from

    @property
    def is_settled(self) -> bool:
        if (now := self._pilot.here) is None or not self._agent.is_ready():
            return False
        is_seen = not self._knobs.steps_between(now.settings, self._guard.settings)
        return now.score.reached or (is_seen and now.cost < WORSE * self._held_cost)

    def begin(self, offset: np.ndarray | None) -> Turn:
        is_fresh, self._is_fresh = self._is_fresh, False
        if not is_fresh:
            self._pilot.measure("hold" if self._pilot.here else "reset")
        self._rest()
        while self._trim():
            if self._is_over:
                self._rest()
        return self._turn(np.zeros(len(self._knobs.names)))

    def resume(self, by_hand: bool) -> None:
        if by_hand:
            self.held = self._anchor = self._guard.settings
        super().resume(by_hand)

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        before, noise = self._pilot.evidence.now, self._noise
        turn = super().step(self._eased(wanted - before.settings, noise, manner == "steady"), manner, written)
        self._note(before, noise)
        return turn._replace(cut=turn.cut or self._is_over)

    def entry(self, shot: Shot) -> Entry:
        return super().entry(shot)._replace(solved=False)

    def finish(self) -> bool:
        if not self.is_settled and self.held is not None:
            with contextlib.suppress(Spent):
                self._pilot.go_to(self.held, "best", "best")
        return True

    def verdict(self) -> Verdict:
        verdict = super().verdict()
        verdict.scores.pop("best_rms", None)  # which only the ends of the history could tell
        return verdict

    @property
    def _noise(self) -> float:
        """Of one reading. Most changes between measurements hold little else."""
        changes = np.diff([each.readings for each in self._pilot.evidence.measurements], axis=0)
        return NORMAL * float(np.sqrt(np.mean(np.median(abs(changes), axis=0) ** 2) / 2)) if len(changes) else 0.0

    @property
    def _is_over(self) -> bool:
        return self._futile >= self._patience and len(self._costs) >= PATIENCE[0]

    def _rest(self) -> None:
        """Until the orbit leaves its dead band."""
        pilot, now = self._pilot, self._pilot.evidence.now
        band, began = DeadBand([*self._costs][-self._patience :] or [now.cost]), now.number
        while now.score.reached and self._agent.is_ready() and not self._has_drifted(band, now.cost):
            self.held, self._roll_call.quiet = now.settings, True
            pilot.breaks.hold()
            now = pilot.measure("hold")
        pilot.breaks.work()
        self._owed[:] = 0
        self._judge_from(now)
        factor = 2 if self._costs and now.number - began < BRIEF and self._dead_band is None else 1 / 2
        self._lowest, self._futile, self._patience = now.cost, 0, int(np.clip(factor * self._patience, *PATIENCE))

    def _trim(self) -> bool:
        """False if the agent must step by itself."""
        pilot, before, noise = self._pilot, self._pilot.evidence.now, self._noise
        if not before.score.reached or (action := self._agent.correction(*self._seen(before))) is None:
            return False
        pilot.breaks.heed()
        target = pilot.allowed(self._eased(action * self._knobs.step, noise, True), None)[0]
        pilot.check_seen(target)
        pilot.shots.check_left(self._pace.average)
        pilot.write(target, "trim")
        pilot.measure("trim")
        self._note(before, noise)
        return True

    def _eased(self, move: np.ndarray, noise: float, steady: bool) -> np.ndarray:
        """Where a move is to lead. A `steady` one is cut to the share of the orbit that is not noise.

        What is cut off comes in spread over the next steps. So noise cancels there, and a steady drift does not.
        """
        now, step = self._pilot.evidence.now, self._knobs.step
        if self._anchor is None:
            return now.settings + move
        gain = max(LEAST_GAIN, 1 - noise**2 / (now.cost**2 + 1e-300)) if steady else 1
        self._owed += ((1 - gain) * move - self._owed) / SPREAD
        pull = self._tether.pull((now.settings - self._anchor) / step, HARM * min(noise, now.cost))
        return now.settings + gain * move + self._owed + pull * step

    def _note(self, before: Measurement, noise: float) -> None:
        now = self._pilot.evidence.now
        change = (now.readings - before.readings) * self._roster.counted
        self._tether.learn((now.settings - before.settings) / self._knobs.step, change, noise)
        self._costs.append(now.cost)
        if not (now.score.reached and self._agent.is_ready()):
            self._costs.clear()
        self._futile += 1
        if now.cost < (1 - PROGRESS) * self._lowest:
            self._lowest, self._futile = now.cost, 0
        if now.cost < self._held_cost:
            self.held, self._held_cost = now.settings, now.cost
        if self._anchor is None and self._futile >= self._patience and self._agent.is_ready():
            self._anchor = now.settings
        is_excused = self._agent.is_ready() and not self._wrong_way.is_judging
        if now.number >= self._judged + STALE and (now.score.reached or now.cost <= self._held_cost or is_excused):
            self._judge_from(now)

    def _has_drifted(self, band: DeadBand, cost: float) -> bool:
        if self._dead_band is not None:
            return cost >= self._dead_band
        if len(self._pilot.evidence.measurements) <= PATIENCE[0]:  # too few to tell the noise
            return False
        return band.is_left(cost, self._noise / np.sqrt(np.count_nonzero(self._roster.counted)), WIDTH * band.level)

    def _judge_from(self, now: Measurement) -> None:
        self.held, self._held_cost, self._judged = now.settings, now.cost, now.number
        self._wrong_way.begin()
        self._wrong_way.tolerated = now.cost

    def _reserve(self, now: Measurement | None) -> int:
        return 1

    def _turn(self, move: np.ndarray) -> Turn:
        turn = super()._turn(move)
        return turn._replace(info=turn.info | {"is_success": False})
