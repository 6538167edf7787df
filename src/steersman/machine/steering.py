"""The job of bringing an orbit to its reference."""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from steersman.files import csv_cell
from steersman.machine.description import Description
from steersman.machine.evidence import SURE, Measurement
from steersman.machine.informant import Informant
from steersman.machine.job import Entry, Turn, Verdict
from steersman.machine.pilot import Pilot
from steersman.machine.roll_call import RollCall
from steersman.machine.shots import Shot
from steersman.machine.wrong_way import WrongWay

if TYPE_CHECKING:
    from steersman.envs.source import Manner


class Steering:
    ending = "The machine stays at the best settings seen."
    held: np.ndarray | None = None

    def __init__(self, description: Description, pilot: Pilot, agent: Informant) -> None:
        self._knobs, self._monitors, self._pace = description.knobs, description.readings, description.shots
        self._pilot, self._guard, self._roster = pilot, pilot.guard, pilot.evidence.roster
        self._roll_call, self._wrong_way = RollCall(description, pilot), WrongWay(description, pilot, agent.findings)
        self._losses = description.losses
        self._is_fresh = False  # whether a break has just ended with a measurement

    @property
    def is_settled(self) -> bool:
        return False

    def reserve(self) -> int:
        return self._reserve(self._pilot.here)

    def begin(self, offset: np.ndarray | None) -> Turn:
        is_fresh, self._is_fresh = self._is_fresh, False
        if offset is not None:
            self._pilot.go_near_best(offset, "missteer", "reset")
            self._wrong_way.begin()
        elif not is_fresh:
            self._pilot.measure("reset", kept=self.reserve())
        return self._turn(np.zeros(len(self._knobs.names)))

    def resume(self, by_hand: bool) -> None:
        """Earlier settings must not come back as the best ones if the operator, or the machine, has moved on."""
        evidence, before = self._pilot.evidence, self._pilot.here
        usual = max(self._monitors.goal / 2, SURE * evidence.jitter) if before else 0
        now = self._pilot.measure("resume")
        if by_hand or (before and np.sqrt(np.mean((now.readings - before.readings) ** 2)) > usual):
            evidence.forget(kept=1)
            evidence.jumped[:] = False
        self._wrong_way.begin()
        self._is_fresh = True

    def allowed(self, wanted: np.ndarray, manner: "Manner | None") -> np.ndarray:
        return self._pilot.allowed(wanted, manner)[0]

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        pilot, steady = self._pilot, manner == "steady"
        before, (target, held) = pilot.evidence.now, pilot.allowed(wanted, manner)
        pilot.check_seen(target)
        spare = pilot.shots.left - self.reserve() > 2 * self._pace.average
        if steady and spare and not held and (detour := self._roll_call.detour(target)) is not None:
            pilot.write(detour, "check")
            pilot.measure("check", 1)
            target, held = pilot.allowed(target, manner)
        start = self._guard.settings
        pilot.write(target, "step")
        written(self._guard.settings - start)
        after = pilot.measure("step", kept=self._reserve(before) - 1)
        if steady or manner is None:
            self._wrong_way.check(before, wanted - before.settings, held, steady)
        if manner:
            self._roll_call.check_on_the_way(steady)
        turn = self._turn(after.settings - before.settings)
        return turn._replace(cut=self._knobs.steps_between(after.settings, pilot.evidence.now.settings) > 0)

    def entry(self, shot: Shot) -> Entry:
        monitors, roster, evidence = self._monitors, self._roster, self._pilot.evidence
        readings = np.where(roster.masked | bool(shot.problem), math.nan, shot.readings)
        rms, reward, solved = evidence.objective(readings)
        left_out = {"masked": roster.masked, "distrusted": roster.distrusted}
        notes = {kind: csv_cell(" ".join(itertools.compress(monitors.names, each))) for kind, each in left_out.items()}
        seen = {"observation": monitors.observation(readings), "reading": shot.readings}
        cells = {f"{kind}:{name}": value for kind in seen for name, value in monitors.by_name(seen[kind]).items()}
        cells |= {f"loss:{channel}": loss for channel, loss in zip(self._losses, shot.losses.tolist(), strict=True)}
        reserve = 0 if shot.problem else self._reserve(evidence.next(self._guard.settings, readings, shot.losses))
        return Entry({"rms": rms, "reward": reward}, notes, cells, solved, False, reserve)

    def finish(self) -> bool:
        self._pilot.end_at_best()
        return True

    def verdict(self) -> Verdict:
        pilot, flags = self._pilot, (self._roster.distrusted, self._roll_call.passed_over & self._roster.counted)
        distrusted, unchecked = (tuple(itertools.compress(self._monitors.names, each)) for each in flags)
        if pilot.here is None:
            return Verdict({}, False, distrusted, unchecked)
        best = min(each.cost for each in pilot.history)
        scores = {"first_rms": pilot.evidence.first.cost, "best_rms": best, "last_rms": pilot.here.cost}
        return Verdict(scores, self._roll_call.vouches_for(pilot.here), distrusted, unchecked)

    def _reserve(self, now: Measurement | None) -> int:
        return self._pilot.reserve(now)

    def _turn(self, move: np.ndarray) -> Turn:
        self._roll_call.check_goal()
        observation, info = self._seen(now := self._pilot.evidence.now)
        info |= {"rms": now.cost, "is_success": self._roll_call.vouches_for(now)}
        return Turn(observation, now.score.reward, info, move, False)

    def _seen(self, now: Measurement) -> tuple[np.ndarray, dict[str, Any]]:
        knobs = self._knobs
        bounds = np.clip((np.array([knobs.low, knobs.high]) - now.settings) / knobs.step, [[-1], [0]], [[0], [1]])
        info = {"action_bounds": bounds.astype(np.float32), "masked_readings": self._roster.masked.copy()}
        return self._monitors.observation(now.readings).astype(np.float32), info
