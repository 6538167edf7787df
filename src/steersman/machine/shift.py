"""One spell of work on a machine: from its initial settings to the best ones, or back."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from steersman.errors import UsageError
from steersman.machine.breaks import Breaks
from steersman.machine.claim import Claim
from steersman.machine.controls import Controls
from steersman.machine.description import Changes, Description
from steersman.machine.errors import Dismissed, Interference, MachineError, Stopped
from steersman.machine.fitting import check_limits
from steersman.machine.folder import Folder, restore_command
from steersman.machine.guard import Guard
from steersman.machine.informant import Informant
from steersman.machine.job import Gain, Job, Turn
from steersman.machine.link import Link, Machine, described
from steersman.machine.pilot import Log, Pilot
from steersman.machine.restoring import NOT_RESTORED, go_back, go_back_watched
from steersman.machine.roster import Roster
from steersman.machine.signals import Signals
from steersman.machine.steering import Steering
from steersman.machine.systems import reached

if TYPE_CHECKING:
    from steersman.envs.source import Manner

Confirm = Callable[[str, Changes], bool]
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


class Shift:
    """Writes only if it has a `folder` for its records, and then only what `confirm`, if given, agrees to."""

    def __init__(
        self,
        description: Description,
        folder: Folder | None,
        confirm: Confirm | None,
        roster: Roster,
        agent: Informant,
        controls: Controls,
    ) -> None:
        self._description, self._folder, self._confirm = description, folder, confirm
        self._roster, self._agent, self._controls = roster, agent, controls
        self._claim, self._signals, self._owner = Claim(description), Signals(), _caller()
        self._marked, self._stopped = False, ""
        self.result: Result | None = None  # once the work is over

    @contextlib.contextmanager
    def opened(self, machine: Machine | None, log: Log) -> Iterator[None]:
        description, knobs = self._description, self._description.knobs
        with contextlib.ExitStack() as stack:
            if self._folder:
                stack.enter_context(self._claim.locked())
                self._claim.check_clear()
                stack.enter_context(self._signals.caught())
            link = Link(stack.enter_context(reached(description, machine)), knobs.channels, self._signals.check)
            self._link, self.guard = link, Guard(knobs, description.shots, link, self._record)
            self._breaks = breaks = Breaks(description, self._controls, link, self.guard)
            self.pilot = Pilot(description.watched, link, self.guard, self._roster, breaks, self._permit, log)
            self.job = _job_class(description, writes=self._folder is not None)(
                description, self.pilot, link, self.guard, self._agent
            )
            self.guard.settle()
            self._initial = self.guard.settings
            check_limits(description, *link.limits(knobs.channels))
            if not (inside := knobs.inside(self._initial)).all():
                raise UsageError(
                    f"{knobs.listed(~inside)} is set outside its limits, so it could not be restored. "
                    f"Move it by hand, or widen low and high in {description.path}."
                )
            if self._folder:
                self._folder.begin(description, self._initial)
            self._controls.report("running")
            try:
                with contextlib.suppress(Dismissed):
                    yield
                if not self.result:
                    self._finish()
            except BaseException as error:
                self._abort(error)
                raise
            finally:
                if self.result and self.result.state == "unrestored":  # an exit by a signal shows no note
                    warnings.warn(self.result.outcome, stacklevel=4)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Restores at once after a fault, so that catching its exception cannot leave the machine astray."""
        if self.result:
            raise UsageError(f"This run has ended. {self.result.outcome} To go on, make a new MachineEnv.")
        if _caller() != self._owner:
            raise UsageError("A machine can be used only by the thread and process that entered its with block.")
        try:
            self._signals.check()
            yield
        except Stopped as stop:
            self._stopped = str(stop)
            raise
        except BaseException as error:
            self._abort(error)
            raise

    def begin(self, offset: np.ndarray | None) -> Turn:
        """The job's, once the operator and the beam allow."""
        while True:
            self._breaks.stand_by(self.job.resume, self._take_back)
            self._obey()
            with self._breaks.halting():
                return self.job.begin(offset)

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn | None:
        """The job's, or None if a pause or a trip has broken it off."""
        with self._breaks.halting():
            self._breaks.heed()
            return self.job.step(wanted, manner, written)
        self._obey()
        return None

    def restore(self) -> None:
        """Ends at the initial settings. If the machine may have changed since, the beam is watched on the way."""
        description, breaks = self._description, self._breaks
        with self._signals.held():
            if not (self._folder and (breaks.any or breaks.is_halted or description.feedback)):
                return self._end_at(self._initial, None)
            astray = go_back_watched(description, self._link, self.guard, self._initial, self._roster.reasons)
            return self._end_astray(astray, None) if astray else self._end("initial", RESTORED, None)

    def _obey(self) -> None:
        if (keep := self._controls.keep) is not None:
            self._finish()
            raise Dismissed(ORDERS[keep])

    def _permit(self, why: str, target: np.ndarray) -> None:
        if self._folder is None:
            raise UsageError("This machine is open for reading only.")
        heed = (lambda: None) if why == "back" else self._breaks.heed  # no pause leaves a constraint broken
        heed()
        changes = self._description.knobs.changes(self.guard.settings, target)
        if self._confirm and self._confirm(why, changes) is not True:
            raise Stopped("The step was declined.")
        self.pilot.shots.wait_for_beam()
        heed()

    def _record(self, why: str, values: Mapping[str, float]) -> None:
        if self._folder is None:  # a change by hand, in a run that only reads
            return
        if not self._marked:
            self._claim.mark(self._folder.path)
            self._marked = True
        self._folder.note_write(self._description, why, values)

    def _take_back(self, settings: np.ndarray) -> None:
        with self._signals.held():
            if astray := go_back(self.guard, settings):
                raise MachineError(f"The beam is gone, and the last write could not be taken back. {astray}")

    def _finish(self) -> None:
        controls, breaks = self._controls, self._breaks
        breaks.finishing = True
        self._signals.check()
        while self.guard.has_written and controls.keep is not False:
            breaks.stand_by(self.job.resume, self._take_back)
            if breaks.is_halted:
                break
            with breaks.halting():
                self.guard.settle()
                if not self.job.finish():
                    return self._end_at(breaks.by_hand, None)
                return self._end("kept" if self._description.feedback else "best", self.job.ending, None)
        if controls.handed_over:
            controls.report("stopping", breaks.adopt())
        return self.restore() if controls.keep is False else self._end("kept", AS_THEY_ARE, None)

    def _abort(self, error: BaseException) -> None:
        with self._signals.held():
            if not self.result:
                with contextlib.suppress(OSError):  # which must not hide the fault
                    self._end_after(error)
            assert self.result
            if self.result.outcome not in getattr(error, "__notes__", ()):
                error.add_note(self.result.outcome)

    def _end_after(self, error: BaseException) -> None:
        """The initial settings of a feedback may be days old, and an operator's are not the guard's to undo."""
        description, held = self._description, self.job.held
        if taken_over := self._controls.handed_over or (description.feedback and isinstance(error, Interference)):
            with contextlib.suppress(MachineError):
                self._controls.report("stopping", self._breaks.adopt())
        if description.feedback is None:
            return self._end_at(self._breaks.by_hand, error)
        signalled = not (isinstance(error, Exception) or description.aim)  # a search may just be on a flank
        if signalled or taken_over or np.array_equal(held, self.guard.confirmed):  # type: ignore[arg-type]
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
            if self._folder and self.guard.has_written and (astray := go_back(self.guard, goal)):
                return self._end_astray(astray, error)
            return self._end("initial", RESTORED, error) if initial else self._end("kept", outcome, error)

    def _end_astray(self, astray: str, error: BaseException | None) -> None:
        assert self._folder
        advice = f"When it is safe, run: {restore_command(self._folder.path)}"
        self._end("unrestored", f"{NOT_RESTORED} {astray} {advice}", error)

    def _end(self, state: State, outcome: str, error: BaseException | None) -> None:
        with self._signals.held():
            if not self.guard.has_written:
                state, outcome = "untouched", "Nothing was written to the machine."
            pilot, verdict, findings = self.pilot, self.job.verdict(), list[str]()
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
            settings, monitors = self._description.knobs.by_name(self.guard.settings), self._description.readings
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
        return self._stopped or ("The goal is reached." if at_goal else "The program has ended the run.")


def _job_class(description: Description, writes: bool) -> Callable[[Description, Pilot, Link, Guard, Informant], Job]:
    """A dry run of a feedback shows the first change, as any other does, and does not wait for one to be due."""
    holds = description.feedback is not None and writes
    if description.aim is None:
        from steersman.machine.orbit_feedback import OrbitFeedback

        return OrbitFeedback if holds else Steering
    from steersman.machine.climbing import Climbing  # which imports SciPy's optimisers
    from steersman.machine.objective_feedback import ObjectiveFeedback

    return ObjectiveFeedback if holds else Climbing


def _caller() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
