"""One spell of work on a machine: from its initial settings to the best ones, or back."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from steersman.errors import UsageError
from steersman.machine.breaks import Breaks
from steersman.machine.claim import Claim
from steersman.machine.controls import Controls
from steersman.machine.description import Changes, Description
from steersman.machine.ending import ORDERS, Ending, Result
from steersman.machine.errors import Dismissed, Stopped
from steersman.machine.fitting import check_limits
from steersman.machine.folder import Folder
from steersman.machine.guard import Guard
from steersman.machine.informant import Informant
from steersman.machine.job import Job, Turn
from steersman.machine.link import Link, Machine
from steersman.machine.pilot import Log, Pilot
from steersman.machine.roster import Roster
from steersman.machine.signals import Signals
from steersman.machine.steering import Steering
from steersman.machine.systems import reached

if TYPE_CHECKING:
    from steersman.envs.source import Manner

Confirm = Callable[[str, Changes], bool]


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
        self._marked = False

    @property
    def result(self) -> Result | None:
        return self.ending.result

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
            self._breaks = breaks = Breaks(description, self._controls, link, self.guard, self._signals)
            self.pilot = Pilot(description.watched, link, self.guard, self._roster, breaks, self._permit, log)
            self.job = _job_class(description, writes=self._folder is not None)(description, self.pilot, self._agent)
            self.guard.settle()
            self.ending = Ending(
                description, self._folder, self._claim, self._signals, self._agent, self.pilot, self.job
            )
            check_limits(description, *link.limits(knobs.channels))
            if not (inside := knobs.inside(self.guard.settings)).all():
                raise UsageError(
                    f"{knobs.listed(~inside)} is set outside its limits, so it could not be restored. "
                    f"Move it by hand, or widen low and high in {description.path}."
                )
            if self._folder:
                self._folder.begin(description, self.guard.settings)
            self._controls.report("running")
            try:
                with contextlib.suppress(Dismissed):
                    yield
                if not self.result:
                    self.ending.finish()
            except BaseException as error:
                self.ending.abort(error)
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
            self.ending.stopped = str(stop)
            raise
        except BaseException as error:
            self.ending.abort(error)
            raise

    def begin(self, offset: np.ndarray | None) -> Turn:
        """The job's, once the operator and the beam allow."""
        while True:
            self._breaks.stand_by(self.ending.resume)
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

    def _obey(self) -> None:
        if (keep := self._controls.keep) is not None:
            self.ending.finish()
            raise Dismissed(ORDERS[keep])

    def _permit(self, why: str, target: np.ndarray) -> None:
        if self._folder is None:
            raise UsageError("This machine is open for reading only.")
        if why == "back":  # neither a pause nor a trip may leave a constraint broken
            self._ask(why, target)
            self._breaks.disown()
            return
        self._breaks.heed()
        self._ask(why, target)
        self.pilot.shots.wait_for_beam()
        self._breaks.heed()

    def _ask(self, why: str, target: np.ndarray) -> None:
        changes = self._description.knobs.changes(self.guard.settings, target)
        if self._confirm and self._confirm(why, changes) is not True:
            raise Stopped("The step was declined.")

    def _record(self, why: str, values: Mapping[str, float]) -> None:
        if self._folder is None:  # a change by hand, in a run that only reads
            return
        if not self._marked:
            self._claim.mark(self._folder.path)
            self._marked = True
        self._folder.note_write(self._description, why, values)


def _job_class(description: Description, writes: bool) -> Callable[[Description, Pilot, Informant], Job]:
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
