"""Standing by during a pause or a trip of the beam, and taking the machine over again."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator

import numpy as np

from steersman.machine.controls import Controls
from steersman.machine.description import Charge, Description
from steersman.machine.errors import Halted, Interference, MachineError
from steersman.machine.guard import Guard
from steersman.machine.link import Link, described
from steersman.machine.restoring import go_back
from steersman.machine.signals import Signals

SUSPECT_TRIPS = 3  # in a row, each just after a write
LOOK_AGAIN = 1.0  # seconds between shots, where only the monitors can tell that the beam is back
MOST_NAMED = 6
BACK = "The beam is back."


class Breaks:
    def __init__(
        self, description: Description, controls: Controls, link: Link, guard: Guard, signals: Signals
    ) -> None:
        self._description, self.controls, self._link, self._guard = description, controls, link, guard
        self._signals = signals
        self.finishing = False  # then an order to keep is being carried out, and halts nothing
        self.by_hand: np.ndarray | None = None  # the settings as the operator last left them, if they changed any
        self.is_unseen = False  # whether no shot has shown those yet
        self.any = False  # whether there has been a break, after which the machine may be another
        self._seen: np.ndarray | None = None  # the settings of the last shot with beam
        self._tripped, self._doubts, self._suspect = False, False, 0
        self._gate: Charge | None = None  # if that has shown the trip

    @property
    def is_halted(self) -> bool:
        """Whether the knobs are the operator's, or the beam has not been seen since a break."""
        return self.controls.handed_over or self._tripped or self.is_unseen

    def heed(self) -> None:
        controls = self.controls
        if controls.handed_over or controls.keep is False or (controls.keep and not self.finishing):
            raise Halted

    def hold(self, doubt: str = "") -> None:
        """Called before each shot that a feedback only watches, with any reason to `doubt` that there is beam."""
        self._link.interrupt()
        self.heed()
        is_back, self._doubts = self._doubts and not doubt, bool(doubt)
        self.controls.report("waiting" if doubt else "holding", BACK if is_back else doubt)

    def work(self) -> None:
        self.controls.report("running")

    def without_beam(self, sure: bool) -> None:
        """Called for as long as there is none. Unless it is `sure`, all that is known is that no monitor reads."""
        self._tripped = self._description.feedback is not None or self.controls.keep is not None
        self._gate = self._description.charge if sure else None
        if self._tripped or self.controls.handed_over:
            raise Halted
        if sure:
            self.controls.report("waiting")

    def with_beam(self) -> None:
        """Called at each good shot."""
        if not np.array_equal(self._seen, self._guard.settings):  # type: ignore[arg-type]
            self._seen, self._suspect = self._guard.settings, 0
        if self.controls.status.phase == "waiting" and not self._doubts:
            self.controls.report("running", BACK)

    def disown(self) -> None:
        """The last shot was bad, so a trip must not bring its settings back."""
        self._seen = None

    @contextlib.contextmanager
    def halting(self) -> Iterator[None]:
        """Ends its block at a halt. An operator who has just pressed Pause may be quicker than the guard."""
        try:
            yield
        except Halted:
            pass
        except Interference:
            if not self.controls.handed_over:
                raise

    def stand_by(self, resume: Callable[[bool], None]) -> None:
        """Returns once the work can go on, or a stop is ordered. `resume` is told whether knobs were moved by hand."""
        controls = self.controls
        while controls.keep is None and (controls.handed_over or self._tripped):
            self.any = True
            with self.halting():
                if controls.handed_over:
                    self._sit_out_pause(resume)
                else:
                    self._sit_out_trip()
                    self._tripped = False
                    resume(self.is_unseen)
                    self.is_unseen = False

    def adopt(self) -> str:
        """Takes the knobs as the operator has left them, and tells which have changed."""
        knobs, before = self._description.knobs, self._guard.settings
        if not len(changed := np.flatnonzero(self._guard.adopt(self._left_at)).tolist()):
            return ""
        told = [knobs.change_of(at, before[at], self._guard.settings[at]) for at in changed[:MOST_NAMED]]
        more = f" and {len(changed) - MOST_NAMED} more" * (len(changed) > MOST_NAMED)
        return f"Changed by hand: {', '.join(told)}{more}."

    def _left_at(self, settings: np.ndarray) -> None:
        self.by_hand, self._seen, self.is_unseen = settings, None, True

    def _sit_out_pause(self, resume: Callable[[bool], None]) -> None:
        controls, knobs = self.controls, self._description.knobs
        if controls.status.phase != "paused":
            controls.report("paused", "Paused. Nothing is written, and the knobs may be changed by hand.")
        for _ in self._link.polls(math.inf):
            if controls.keep is not None:
                return
            if controls.take_back():
                break
        try:
            controls.report("running", self.adopt() or "Resumed.")
            if not (inside := knobs.inside(self._guard.settings)).all():
                raise MachineError(f"{knobs.listed(~inside)} is set outside its limits.")
            self._guard.settle()
            if not self._tripped:
                resume(self.is_unseen)
                self.is_unseen = False
        except MachineError as error:
            controls.pause()
            if controls.resumer == threading.get_ident():  # nobody else would ever end the pause
                raise MachineError(f"The run cannot resume. {described(error)}") from error
            controls.report("paused", f"It cannot resume. {described(error)} Mend that and resume, or stop.")

    def _sit_out_trip(self) -> None:
        """A write that no shot has shown may have caused it, and so is taken back."""
        gone = "The beam is gone" if (charge := self._gate) else "No monitor shows the beam"
        self.controls.report("waiting", f"{gone}. The knobs stay as they were when it was last seen.")
        if self._seen is not None and not np.array_equal(self._seen, self._guard.settings):
            with self._signals.held():
                if astray := go_back(self._guard, self._seen):
                    raise MachineError(f"The beam is gone, and the last write could not be taken back. {astray}")
            self._suspect += 1
        if self._suspect == SUSPECT_TRIPS:
            raise MachineError(f"The beam was lost just after each of the last {SUSPECT_TRIPS} writes.")
        for _ in self._link.polls(math.inf if charge else LOOK_AGAIN):
            if self.controls.handed_over or self.controls.keep is not None:
                raise Halted
            if charge and self._link.get_any([charge.channel])[0][0] >= charge.minimum:
                return self._link.pause(charge.recovery)
        return None
