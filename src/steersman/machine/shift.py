"""One spell of work on a machine: from its initial settings to the best ones, or back."""

import contextlib
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from steersman.errors import UsageError
from steersman.machine.description import Changes, Description
from steersman.machine.errors import Stopped
from steersman.machine.folder import Claim, Folder, restore_command
from steersman.machine.guard import Guard
from steersman.machine.link import Link, Machine, described
from steersman.machine.restoring import NOT_RESTORED, go_back
from steersman.machine.shots import Shot, Shots
from steersman.machine.signals import Signals
from steersman.machine.systems import reached

Confirm = Callable[[str, Changes], bool]


class Best(NamedTuple):
    rms: float
    settings: np.ndarray


class Shift:
    """Writes only if it has a `folder` for its records, and then only what `confirm`, if given, agrees to."""

    def __init__(self, description: Description, folder: Folder | None, confirm: Confirm | None) -> None:
        self._description, self._folder, self._confirm = description, folder, confirm
        self._claim, self._signals, self._owner = Claim(description.path), Signals(), _caller()
        self._marked = False
        self.measured: list[float] = []  # the RMS of each measurement
        self.outcome = ""  # where the knobs were left, once the work is over

    @contextlib.contextmanager
    def opened(self, machine: Machine | None, closing_log: Callable[[Shot], None]) -> Iterator[None]:
        description, knobs = self._description, self._description.knobs
        with contextlib.ExitStack() as stack:
            if self._folder:
                stack.enter_context(self._claim.locked())
                self._claim.check_clear()
                stack.enter_context(self._signals.caught())
            link = Link(stack.enter_context(reached(description, machine)), self._signals.check)
            self.guard = Guard(knobs, description.shots, link, self._record)
            self.shots = Shots(description, link, self.guard)
            self.guard.settle()
            self.initial, self.best = self.guard.settings, Best(math.inf, self.guard.settings)
            if not (inside := knobs.inside(self.initial)).all():
                raise UsageError(
                    f"{knobs.listed(~inside)} is set outside its limits, so it could not be restored. "
                    f"Move it by hand, or widen low and high in {description.path}."
                )
            if self._folder:
                self._folder.begin(description, self.initial)
            try:
                yield
                if not self.outcome:
                    self._finish(closing_log)
            except BaseException as error:
                self._abort(error)
                raise
            finally:
                if self.outcome.startswith(NOT_RESTORED):  # an exit by a signal shows no note
                    warnings.warn(self.outcome, stacklevel=4)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Restores at once after a fault, so that catching its exception cannot leave the machine astray."""
        if self.outcome:
            raise UsageError(f"This run has ended. {self.outcome} To go on, make a new MachineEnv.")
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

    def measure(self, log: Callable[[Shot], None]) -> np.ndarray:
        readings = self.shots.measure(log)
        self.measured.append(rms := self._description.readings.rms(readings))
        if rms < self.best.rms:
            self.best = Best(rms, self.guard.settings)
        return readings

    def permit(self, why: str, target: np.ndarray) -> None:
        if self._folder is None:
            raise UsageError("This machine is open for reading only.")
        changes = self._description.knobs.changes(self.guard.settings, target)
        if self._confirm and self._confirm(why, changes) is not True:
            raise Stopped("The step was declined.")
        self.shots.wait_for_beam()

    def _record(self, why: str, values: Mapping[str, float]) -> None:
        assert self._folder
        if not self._marked:
            self._claim.mark(self._folder.path)
            self._marked = True
        self._folder.note_write(self._description, why, values)

    def _finish(self, log: Callable[[Shot], None]) -> None:
        self._signals.check()
        if self.guard.has_written:
            self.guard.settle()
            if not np.array_equal(self.guard.settings, self.best.settings):
                self.guard.go_to(self.best.settings, "best", self.permit)
                try:  # with hysteresis, the same settings need not give the same beam
                    self.measured.append(self._description.readings.rms(self.shots.measure(log)))
                except Stopped:  # bad shots have used up what was kept for this
                    self.measured.append(self.best.rms)
        with self._signals.held():
            self._end("best", "The machine stays at the best settings seen.", None)

    def _abort(self, error: BaseException) -> None:
        with self._signals.held():
            if not self.outcome:
                if self._folder and self.guard.has_written and (astray := go_back(self.guard, self.initial)):
                    advice = f"When it is safe, run: {restore_command(self._folder.path)}"
                    self._end("unrestored", f"{NOT_RESTORED} {astray} {advice}", error)
                else:
                    self._end("initial", "The machine is back at its initial settings.", error)
            if self.outcome not in getattr(error, "__notes__", ()):
                error.add_note(self.outcome)

    def _end(self, state: str, outcome: str, error: BaseException | None) -> None:
        if not self.guard.has_written:
            state, outcome = "untouched", "Nothing was written to the machine."
        self.outcome = outcome
        if self._folder is None:
            return
        summary: dict[str, Any] = {"state": state, "error": error and described(error), "shots": self.shots.taken}
        if self.measured:
            summary |= {"first_rms": self.measured[0], "best_rms": self.best.rms, "last_rms": self.measured[-1]}
        with contextlib.suppress(OSError):  # which must not hide the outcome
            if state != "unrestored":
                self._claim.clear()
            self._folder.write_summary({**summary, "settings": self._description.knobs.by_name(self.guard.settings)})


def _caller() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
