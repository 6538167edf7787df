"""One spell of work on a machine: from its initial settings to the best ones, or back."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from steersman.errors import UsageError
from steersman.machine.claim import Claim
from steersman.machine.description import Changes, Description
from steersman.machine.errors import Stopped
from steersman.machine.fitting import check_limits
from steersman.machine.folder import Folder, restore_command
from steersman.machine.guard import Guard
from steersman.machine.job import Gain, Informant, Job
from steersman.machine.link import Link, Machine, described
from steersman.machine.pilot import Log, Pilot
from steersman.machine.restoring import NOT_RESTORED, go_back
from steersman.machine.roster import Roster
from steersman.machine.signals import Signals
from steersman.machine.steering import Steering
from steersman.machine.systems import reached

Confirm = Callable[[str, Changes], bool]
State = Literal["best", "initial", "unrestored", "untouched"]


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


class Shift:
    """Writes only if it has a `folder` for its records, and then only what `confirm`, if given, agrees to."""

    def __init__(
        self,
        description: Description,
        folder: Folder | None,
        confirm: Confirm | None,
        roster: Roster,
        agent: Informant,
    ) -> None:
        self._description, self._folder, self._confirm = description, folder, confirm
        self._roster, self._agent = roster, agent
        self._claim, self._signals, self._owner = Claim(description), Signals(), _caller()
        self._marked = False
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
            self.guard = Guard(knobs, description.shots, link, self._record)
            self.pilot = Pilot(description.watched, link, self.guard, self._roster, self._permit, log)
            self.job = _job(description, self.pilot, link, self.guard, self._agent)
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
            try:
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
        except Stopped:
            raise
        except BaseException as error:
            self._abort(error)
            raise

    def _permit(self, why: str, target: np.ndarray) -> None:
        if self._folder is None:
            raise UsageError("This machine is open for reading only.")
        changes = self._description.knobs.changes(self.guard.settings, target)
        if self._confirm and self._confirm(why, changes) is not True:
            raise Stopped("The step was declined.")
        self.pilot.shots.wait_for_beam()

    def _record(self, why: str, values: Mapping[str, float]) -> None:
        assert self._folder
        if not self._marked:
            self._claim.mark(self._folder.path)
            self._marked = True
        self._folder.note_write(self._description, why, values)

    def _finish(self) -> None:
        self._signals.check()
        if self.guard.has_written:
            self.guard.settle()
            if not self.job.finish():
                return self.end_at_start()
        with self._signals.held():
            return self._end("best", self.job.ending, None)

    def end_at_start(self, error: BaseException | None = None) -> None:
        with self._signals.held():
            if self._folder and self.guard.has_written and (astray := go_back(self.guard, self._initial)):
                advice = f"When it is safe, run: {restore_command(self._folder.path)}"
                self._end("unrestored", f"{NOT_RESTORED} {astray} {advice}", error)
            else:
                self._end("initial", "The machine is back at its initial settings.", error)

    def _abort(self, error: BaseException) -> None:
        with self._signals.held():
            if not self.result:
                with contextlib.suppress(OSError):  # which must not hide the fault
                    self.end_at_start(error)
            assert self.result
            if self.result.outcome not in getattr(error, "__notes__", ()):
                error.add_note(self.result.outcome)

    def _end(self, state: State, outcome: str, error: BaseException | None) -> None:
        if not self.guard.has_written:
            state, outcome = "untouched", "Nothing was written to the machine."
        pilot, verdict, findings = self.pilot, self.job.verdict(), list[str]()
        with contextlib.suppress(Exception):  # an agent that a signal has torn must not hold up the records
            findings = list(self._agent.findings())
        at_goal, scores = error is None and verdict.reached, verdict.scores
        told = dict(self._roster.reasons), verdict.distrusted, verdict.unchecked, (*findings, *verdict.findings)
        first, last = scores.get("first_rms"), scores.get("last_rms")
        self.result = Result(state, outcome, pilot.shots.taken, first, last, at_goal, *told, verdict.gain)
        if self._folder is None:
            return
        summary: dict[str, Any] = {"state": state, "error": error and described(error), "shots": pilot.shots.taken}
        summary |= scores | dict(zip(("masked", "distrusted", "unchecked", "findings"), told, strict=True))
        if state != "unrestored":
            self._claim.clear()
        settings, monitors = self._description.knobs.by_name(self.guard.settings), self._description.readings
        self._folder.write_summary({**summary, "goal_reached": at_goal, "settings": settings})
        if pilot.history and monitors.names:
            orbit = np.where(self._roster.masked, np.nan, pilot.evidence.first.raw)
            self._folder.write_orbit(monitors, orbit[: len(monitors.names)])


def _job(description: Description, pilot: Pilot, link: Link, guard: Guard, agent: Informant) -> Job:
    if description.aim is None:
        return Steering(description, pilot, guard, agent)
    from steersman.machine.climbing import Climbing  # which imports SciPy's optimisers

    return Climbing(description, pilot, link, guard, agent)


def _caller() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
