"""Where the knobs are left when a run ends, for whatever reason, and the record of that."""

import contextlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from steersman.machine.claim import Claim
from steersman.machine.description import Description
from steersman.machine.errors import Interference, MachineError, Spent, Stopped
from steersman.machine.folder import Folder, restore_command
from steersman.machine.informant import Informant
from steersman.machine.job import Gain, Job
from steersman.machine.link import described
from steersman.machine.pilot import Pilot
from steersman.machine.restoring import NOT_RESTORED, go_back, go_back_watched
from steersman.machine.signals import Signals

State = Literal["best", "kept", "initial", "unrestored", "untouched"]
AS_THEY_ARE, RESTORED = "The machine stays at its last settings.", "The machine is back at its initial settings."
BY_HAND = "The machine is back at the settings that were last made by hand."
ORDERS = {True: "The operator has stopped the run, to keep its result.", False: "The operator has ordered a restore."}


class Result(NamedTuple):
    """How a run ended."""

    state: State
    outcome: str  # where the knobs were left, in a sentence
    shots: int
    first_rms: float | None
    last_rms: float | None
    reached: bool  # whether it stays at the goal
    masked: Mapping[str, str]  # the monitors that the guard has left out, and why
    distrusted: tuple[str, ...]  # those that were left out at the agent's word
    unchecked: tuple[str, ...]  # those that were not seen to follow the beam, so that the goal was met without them too
    findings: tuple[str, ...]  # the agent's, and the guard's about an objective
    gain: Gain | None  # of an objective, once the last settings have been checked
    reason: str  # why it stopped, in a sentence


class Ending:
    def __init__(
        self,
        description: Description,
        folder: Folder | None,
        claim: Claim,
        signals: Signals,
        agent: Informant,
        pilot: Pilot,
        job: Job,
    ) -> None:
        self._description, self._folder, self._claim, self._signals = description, folder, claim, signals
        self._agent, self._pilot, self._job, self._roster = agent, pilot, job, pilot.evidence.roster
        self._breaks, self._controls, self._guard = pilot.breaks, pilot.breaks.controls, pilot.guard
        self._initial = self._guard.settings
        self.stopped = ""  # what the last `Stopped` has said
        self.result: Result | None = None  # once the work is over

    def resume(self, by_hand: bool) -> None:
        """The job's, unless that would take the shots which are kept for the way to the best settings."""
        shots, needed = self._pilot.shots, self._description.shots.average
        if by_hand:
            shots.check_left(needed)
        if by_hand or shots.left >= needed + self._job.reserve():
            self._job.resume(by_hand)

    def finish(self) -> None:
        """As the job sees fit, unless the operator says otherwise."""
        controls, breaks = self._controls, self._breaks
        breaks.finishing = True
        self._signals.check()
        while self._guard.has_written and controls.keep is not False:
            with contextlib.suppress(Spent):
                breaks.stand_by(self.resume)
            if breaks.is_halted:
                break
            with breaks.halting():
                self._guard.settle()
                if not self._job.finish():
                    return self._end_at(breaks.by_hand, None, BY_HAND)
                return self._end("kept" if self._description.feedback else "best", self._job.ending, None)
        if controls.handed_over:
            controls.report("stopping", breaks.adopt())
        return self.restore() if controls.keep is False else self._end("kept", AS_THEY_ARE, None)

    def abort(self, error: BaseException) -> None:
        with self._signals.held():
            if not self.result:
                with contextlib.suppress(OSError):  # which must not hide the fault
                    self._end_after(error)
            assert self.result
            if self.result.outcome not in getattr(error, "__notes__", ()):
                error.add_note(self.result.outcome)

    def restore(self, error: BaseException | None = None) -> None:
        """Ends at the initial settings. If the machine may have changed since, the beam is watched on the way."""
        description, breaks, guard = self._description, self._breaks, self._guard
        self._controls.seal()
        with self._signals.held():
            if not (self._folder and (breaks.any or breaks.is_halted or description.feedback)):
                astray = go_back(guard, self._initial) if self._folder and guard.has_written else ""
            elif guard.has_written or error is None:
                astray = go_back_watched(description, self._pilot.link, guard, self._initial, self._roster.reasons)
            else:
                astray = ""
            self._end_astray(astray, error) if astray else self._end("initial", RESTORED, error)

    def _end_after(self, error: BaseException) -> None:
        """The initial settings of a feedback may be days old, and an operator's are not the guard's to undo."""
        feedback, interfered = self._description.feedback, isinstance(error, Interference)
        if self._controls.handed_over or (feedback and interfered):
            with contextlib.suppress(MachineError):
                self._controls.report("stopping", self._breaks.adopt())
        if feedback is None:
            return self._end_at(self._breaks.by_hand, error, BY_HAND)
        stopped = isinstance(error, Stopped | KeyboardInterrupt | SystemExit)
        if interfered or self._breaks.is_unseen or (stopped and self._job.is_settled):
            with contextlib.suppress(MachineError):  # a write may be on its way
                self._guard.settle()
            return self._end("kept", AS_THEY_ARE, error)
        return self._end_at(self._job.held, error, "The machine is back at its last good settings.")

    def _end_at(self, settings: np.ndarray | None, error: BaseException | None, outcome: str) -> None:
        """Without any, at the initial ones."""
        if settings is None:
            return self.restore(error)
        self._controls.seal()
        with self._signals.held():
            moves = self._folder and self._guard.has_written and not np.array_equal(settings, self._guard.confirmed)
            if moves and (astray := go_back(self._guard, settings)):
                return self._end_astray(astray, error, keep=True)
            return self._end("kept", outcome, error)

    def _end_astray(self, astray: str, error: BaseException | None, keep: bool = False) -> None:
        assert self._folder
        advice = f"When it is safe, run: {(command := restore_command(self._folder.path))}"
        if keep:
            advice = (
                f"Check the knobs, and accept them with: {command} --keep. Without --keep, it undoes the whole run."
            )
        self._end("unrestored", f"{NOT_RESTORED} {astray} {advice}", error)

    def _end(self, state: State, outcome: str, error: BaseException | None) -> None:
        with self._signals.held():
            if not self._guard.has_written:
                state, outcome = "untouched", "Nothing was written to the machine."
            pilot, verdict, findings = self._pilot, self._job.verdict(), list[str]()
            with contextlib.suppress(Exception):  # an agent that a signal has torn must not hold up the records
                findings = list(self._agent.findings())
            if state == "kept" and not self._is_seen():
                kept = {name: score for name, score in verdict.scores.items() if name not in ("last_rms", "gain")}
                verdict = verdict._replace(scores=kept, reached=False, gain=None)
            # A signal is a feedback's usual end.
            usual = error is None or (self._description.feedback is not None and not isinstance(error, Exception))
            at_goal, scores = verdict.reached and usual and state not in ("initial", "unrestored"), verdict.scores
            told = dict(self._roster.reasons), verdict.distrusted, verdict.unchecked, (*findings, *verdict.findings)
            first, last, reason = scores.get("first_rms"), scores.get("last_rms"), self._reason(error, at_goal)
            self.result = Result(state, outcome, pilot.shots.taken, first, last, at_goal, *told, verdict.gain, reason)
            self._controls.report("ended", reason)
            if self._folder is None:
                return
            summary: dict[str, Any] = {"state": state, "error": error and described(error), "reason": reason}
            summary |= {"agent": self._agent.name, "feedback": self._description.feedback is not None}
            summary |= {"shots": pilot.shots.taken, **scores, "events": list(self._controls.events)}
            summary |= dict(zip(("masked", "distrusted", "unchecked", "findings"), told, strict=True))
            if state != "unrestored":
                self._claim.clear()
            settings, monitors = self._description.knobs.by_name(self._guard.settings), self._description.readings
            self._folder.write_summary({**summary, "goal_reached": at_goal, "settings": settings})
            if pilot.history and monitors.names:
                orbit = np.where(self._roster.masked, np.nan, pilot.evidence.first.raw)
                self._folder.write_orbit(monitors, orbit[: len(monitors.names)])

    def _is_seen(self) -> bool:
        """Whether the last shot speaks for the settings that are left. A feedback's last write hardly changes them."""
        if self._breaks.is_unseen or (here := self._pilot.here) is None:
            return False
        return self._job.is_settled or not self._description.knobs.steps_between(here.settings, self._guard.settings)

    def _reason(self, error: BaseException | None, at_goal: bool) -> str:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            return "Ctrl-C was pressed." if isinstance(error, KeyboardInterrupt) else "The program was told to end."
        if error:
            return described(error)
        if self._controls.keep is not None:
            return ORDERS[self._controls.keep]
        return self.stopped or ("The goal is reached." if at_goal else "The program has ended the run.")
