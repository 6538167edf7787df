"""What an operator can tell a run from any thread, and what the run is doing. Nothing here can set a value."""

import collections
import itertools
import threading
from collections.abc import Callable
from typing import Literal, NamedTuple

from pydantic import StrictBool

from steersman.machine.description import Changes
from steersman.machine.errors import Halted
from steersman.machine.folder import now
from steersman.options import checked

Phase = Literal["starting", "running", "holding", "waiting", "pausing", "paused", "stopping", "ended"]
EVENTS_KEPT = 200
TITLES = {
    "step": "Proposed change",
    "trim": "A correction of the drift",
    "missteer": "Random mis-steering",
    "best": "Back toward the best settings",
    "back": "Back from a shot that broke a constraint, or failed",
    "check": "There and back, to check that the monitors follow the beam",
    "measure": "A move to measure the response",
}


class Question(NamedTuple):
    number: int
    title: str
    changes: Changes


class Status(NamedTuple):
    phase: Phase
    note: str
    question: Question | None


class Controls:
    """An order never waits. The guard heeds it before its next write, and `status` tells when it has.

    `on_note` gets each new note of the status, in the guard's thread.
    """

    def __init__(self, on_note: Callable[[str], None] = lambda note: None) -> None:
        self._changed, self._on_note = threading.Condition(), on_note
        self._status, self._numbers = Status("starting", "", None), itertools.count(1)
        self._answer: bool | None = None
        self.paused, self._sealed = False, False
        self.handed_over = False  # from a pause until the guard looks at what the operator has done meanwhile
        self.keep: bool | None = None  # once a stop is ordered
        self.resumer: int | None = None  # the thread that last ordered it to resume
        self.events = collections.deque[dict[str, str]](maxlen=EVENTS_KEPT)

    @property
    def status(self) -> Status:
        """The run's `phase`, its latest `note`, and the `question` that waits for an answer, if one does."""
        status = self._status
        if status.phase == "ended":
            return status
        if self.keep is not None or self._sealed:
            return status._replace(phase="stopping")
        return status._replace(phase="pausing") if self.paused and status.phase != "paused" else status

    def pause(self) -> None:
        """Leaves the knobs to the operator. Until `resume`, no shot is taken and nothing is written."""
        with self._changed:
            self.paused = self.handed_over = True
            self._close_question(None)

    def resume(self) -> None:
        """Ends a pause, and gives the knobs back to the run."""
        with self._changed:
            self.paused, self.resumer = False, threading.get_ident()

    def stop(self, *, keep: bool) -> None:
        """Ends the run at its best settings, or where they are if it is paused; without `keep`, at the initial ones."""
        with self._changed:
            self.keep = self.keep if self._sealed else checked("keep", keep, StrictBool)
            self._close_question(None)

    def answer(self, number: int, agreed: bool) -> bool:
        """Tells whether the question with this `number` is `agreed` to. False if it is no longer open."""
        with self._changed:
            if is_open := (question := self._status.question) is not None and question.number == number:
                self._close_question(checked("agreed", agreed, StrictBool))
            return is_open

    def ask(self, why: str, changes: Changes) -> bool:
        """A `confirm` for `MachineEnv`, which waits for `answer`.

        `why` is the kind of move, such as "step". `changes` has each knob's setting now, and the one proposed.
        """
        if (agreed := self.put(TITLES[why], changes)) is None:
            raise Halted
        return agreed

    def put(self, title: str, changes: Changes) -> bool | None:
        """Asks `title` about `changes`, and waits for the answer. None if a pause or a stop has come instead."""
        with self._changed:
            self._answer = None
            if not (self.paused or self.keep is False):
                self._status = self._status._replace(question=Question(next(self._numbers), title, changes))
            try:
                while self._status.question:
                    self._changed.wait(0.2)  # on Windows, an endless wait is deaf to Ctrl-C
            finally:
                self._status = self._status._replace(question=None)
            return self._answer

    def report(self, phase: Phase, note: str = "") -> None:
        """For the guard: the run is in this `phase`. A `note` stands until the next, and goes into its summary."""
        with self._changed:
            before = self._status.note
            self._status = self._status._replace(phase=phase, note=note or before)
        if note and note != before and phase != "ended":
            self.events.append({"time": now(), "note": note})
            self._on_note(note)

    def seal(self) -> None:
        """For the guard: it is on its way back, which no order stops."""
        self._sealed = True

    def take_back(self) -> bool:
        """For the guard: whether the operator is done with the knobs."""
        with self._changed:
            self.handed_over = self.paused
            return not self.paused

    def _close_question(self, answer: bool | None) -> None:
        if self._status.question:
            self._status, self._answer = self._status._replace(question=None), answer
            self._changed.notify_all()
