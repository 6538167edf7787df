"""Where the knobs are left when a run ends, for whatever reason, and the record of that."""

import contextlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from steersman.machine.claim import Claim
from steersman.machine.description import Description
from steersman.machine.errors import Interference, MachineError, Stopped
from steersman.machine.folder import Folder, restore_command
from steersman.machine.informant import Informant
from steersman.machine.job import Gain, Job
from steersman.machine.link import described
from steersman.machine.pilot import Pilot
from steersman.machine.restoring import NOT_RESTORED, go_back, go_back_watched
from steersman.machine.signals import Signals

State = Literal["best", "kept", "initial", "unrestored", "untouched"]
AS_THEY_ARE, RESTORED = "The machine stays at its last settings.", "The machine is back at its initial settings."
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

    def finish(self) -> None:
        """As the job sees fit, unless the operator says otherwise."""
        controls, breaks = self._controls, self._breaks
        breaks.finishing = True
        self._signals.check()
        while self._guard.has_written and controls.keep is not False:
            breaks.stand_by(self._job.resume)
            if breaks.is_halted:
                break
            with breaks.halting():
                self._guard.settle()
                if not self._job.finish():
                    return self._end_at(breaks.by_hand, None)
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

    def restore(self) -> None:
        """Ends at the initial settings. If the machine may have changed since, the beam is watched on the way."""
        description, breaks = self._description, self._breaks
        with self._signals.held():
            if not (self._folder and (breaks.any or breaks.is_halted or description.feedback)):
                return self._end_at(self._initial, None)
            astray = go_back_watched(description, self._pilot.link, self._guard, self._initial, self._roster.reasons)
            return self._end_astray(astray, None) if astray else self._end("initial", RESTORED, None)

    def _end_after(self, error: BaseException) -> None:
        """The initial settings of a feedback may be days old, and an operator's are not the guard's to undo."""
        description, held = self._description, self._job.held
        if taken_over := self._controls.handed_over or (description.feedback and isinstance(error, Interference)):
            with contextlib.suppress(MachineError):
                self._controls.report("stopping", self._breaks.adopt())
        if description.feedback is None:
            return self._end_at(self._breaks.by_hand, error)
        stopped = isinstance(error, Stopped | KeyboardInterrupt | SystemExit) and not description.aim  # not on a flank
        if stopped or taken_over or np.array_equal(held, self._guard.confirmed):  # type: ignore[arg-type]
            return self._end("kept", AS_THEY_ARE, error)
        return self._end_at(held, error, "The machine is back at its last good settings.")

    def _end_at(
        self,
        settings: np.ndarray | None,
        error: BaseException | None,
        outcome: str = "The machine is back at the settings that were last made by hand.",
    ) -> None:
        """Without any, at the initial ones."""
        initial = settings is None or settings is self._initial
        with self._signals.held():
            goal = self._initial if settings is None else settings
            if self._folder and self._guard.has_written and (astray := go_back(self._guard, goal)):
                return self._end_astray(astray, error)
            return self._end("initial", RESTORED, error) if initial else self._end("kept", outcome, error)

    def _end_astray(self, astray: str, error: BaseException | None) -> None:
        assert self._folder
        advice = f"When it is safe, run: {restore_command(self._folder.path)}"
        self._end("unrestored", f"{NOT_RESTORED} {astray} {advice}", error)

    def _end(self, state: State, outcome: str, error: BaseException | None) -> None:
        with self._signals.held():
            if not self._guard.has_written:
                state, outcome = "untouched", "Nothing was written to the machine."
            pilot, verdict, findings = self._pilot, self._job.verdict(), list[str]()
            with contextlib.suppress(Exception):  # an agent that a signal has torn must not hold up the records
                findings = list(self._agent.findings())
            at_goal, scores = verdict.reached and self._stays_as_seen(state, error), verdict.scores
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

    def _stays_as_seen(self, state: State, error: BaseException | None) -> bool:
        """Whether the last shots speak for the settings that are left. A signal is a feedback's usual end."""
        usual = error is None or (self._description.feedback is not None and not isinstance(error, Exception))
        return usual and state not in ("initial", "unrestored") and not self._breaks.is_unseen

    def _reason(self, error: BaseException | None, at_goal: bool) -> str:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            return "Ctrl-C was pressed." if isinstance(error, KeyboardInterrupt) else "The program was told to end."
        if error:
            return described(error)
        if self._controls.keep is not None:
            return ORDERS[self._controls.keep]
        return self.stopped or ("The goal is reached." if at_goal else "The program has ended the run.")
