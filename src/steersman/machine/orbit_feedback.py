"""The job of holding an orbit under drift, for as long as it is asked to."""

import collections
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from steersman.machine.dead_band import DeadBand
from steersman.machine.description import Description
from steersman.machine.evidence import Measurement
from steersman.machine.guard import Guard
from steersman.machine.job import Entry, Informant, Turn, Verdict
from steersman.machine.link import Link
from steersman.machine.pilot import Pilot
from steersman.machine.shots import Shot
from steersman.machine.steering import Steering
from steersman.machine.tether import Tether

if TYPE_CHECKING:
    from steersman.envs.source import Manner

PATIENCE, GAIN = 3, 0.02  # a correction is over after so many steps that take less than this share off the RMS
WIDTH = 0.05  # of the RMS that the last correction has left: the dead band, beyond the noise
HARM = 0.3  # of the noise: what the tether may add to the orbit in one step
STALE = 20  # steps, after which the lowest RMS of a correction is one of another machine
NORMAL = 1.4826  # a standard deviation, in median absolute values


class OrbitFeedback(Steering):
    """An episode is one correction. Between two, `begin` watches the orbit and writes nothing."""

    ending = "The machine stays at its last settings."

    def __init__(self, description: Description, pilot: Pilot, link: Link, guard: Guard, agent: Informant) -> None:
        super().__init__(description, pilot, link, guard, agent)
        assert description.feedback
        self._dead_band = description.feedback.dead_band
        self._tether = Tether(len(self._knobs.names), len(self._monitors.names))
        self._anchor: np.ndarray | None = None  # where the first correction has ended
        self._costs = collections.deque[float](maxlen=PATIENCE)  # after the latest steps
        self._lowest, self._futile, self._steps = np.inf, 0, 0

    def begin(self, offset: np.ndarray | None) -> Turn:
        pilot, is_fresh, self._is_fresh = self._pilot, self._is_fresh, False
        now = pilot.evidence.now if is_fresh else pilot.measure("hold" if pilot.here else "reset")
        band = DeadBand([*self._costs] or [now.cost])
        while self._may_rest(now.cost) and not self._has_drifted(band, now.cost):
            self.held, self._roll_call.quiet = now.settings, True
            pilot.breaks.hold()
            now = pilot.measure("hold")
        pilot.breaks.work()
        self._judge_from(now)
        self._futile = 0
        return self._turn(np.zeros(len(self._knobs.names)))

    def resume(self, by_hand: bool) -> None:
        if by_hand:
            self.held = self._anchor = self._guard.settings
        super().resume(by_hand)

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        evidence, knobs, noise = self._pilot.evidence, self._knobs, self._noise
        before = evidence.now
        if self._anchor is not None:
            away = (before.settings - self._anchor) / knobs.step
            wanted = wanted + self._tether.pull(away, HARM * min(noise, before.cost)) * knobs.step
        turn, now = super().step(wanted, manner, written), evidence.now
        change = (now.readings - before.readings) * self._roster.counted
        self._tether.learn((now.settings - before.settings) / knobs.step, change, noise)
        self._costs.append(now.cost)
        self._steps, self._futile = self._steps + 1, 0 if now.cost < (1 - GAIN) * self._lowest else self._futile + 1
        if now.cost < self._lowest:
            self._lowest, self.held = now.cost, now.settings
        if (is_over := self._futile >= PATIENCE) and self._anchor is None:
            self._anchor = now.settings
        if self._steps >= STALE:
            self._roll_call.quiet = True
            self._judge_from(now)
        return turn._replace(cut=turn.cut or (is_over and self._may_rest(now.cost)))

    def entry(self, shot: Shot) -> Entry:
        return super().entry(shot)._replace(solved=False)

    def finish(self) -> bool:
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

    def _may_rest(self, cost: float) -> bool:
        return cost < (self._monitors.goal if self._dead_band is None else self._dead_band)

    def _has_drifted(self, band: DeadBand, cost: float) -> bool:
        if self._dead_band is not None or len(self._pilot.evidence.measurements) <= PATIENCE:
            return False
        return band.is_left(cost, self._noise / np.sqrt(np.count_nonzero(self._roster.counted)), WIDTH * band.level)

    def _judge_from(self, now: Measurement) -> None:
        self._lowest, self.held, self._steps = now.cost, now.settings, 0
        self._wrong_way.begin()
        self._wrong_way.tolerated = now.cost

    def _reserve(self, now: Measurement | None) -> int:
        return 1

    def _turn(self, move: np.ndarray) -> Turn:
        turn = super()._turn(move)
        return turn._replace(info=turn.info | {"is_success": False})
