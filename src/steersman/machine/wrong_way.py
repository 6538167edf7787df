"""Stopping an agent that steers the beam outward, and telling that from a machine that drifts."""

from collections.abc import Callable, Sequence

import numpy as np

from steersman.machine.description import Description
from steersman.machine.errors import MachineError
from steersman.machine.evidence import SLIGHT, Measurement
from steersman.machine.pilot import Pilot

WORSE = 1.25  # times the lowest RMS
STRIKES = 3  # for a policy. One spike spoils two shots: its own, and that of the answer to it.
PUSHES = 6  # the same way against the fence, for an agent that may be exploring
PARDONS = 2  # in a run
ALIKE = 0.9  # the cosine of two such pushes
LIKELY = 0.7  # how well a cause must explain the steps, as a cosine
HARM = 0.5  # the cosine between that knob's effect and the orbit
ALONE = 0.6  # the share of a squared step that one knob must have made to be blamed


class WrongWay:
    def __init__(self, description: Description, pilot: Pilot, findings: Callable[[], Sequence[str]]) -> None:
        self._findings, self._known, self._pardons = findings, 0, PARDONS
        self._description, self._pilot, self._evidence = description, pilot, pilot.evidence
        self._lowest: Measurement | None = None
        self.tolerated: float | None = None  # the RMS up to which no step counts as bad; by default the first
        self._strikes, self._push = 0, np.zeros(len(description.knobs.names))
        self._steps: list[tuple[Measurement, Measurement]] = []

    @property
    def is_judging(self) -> bool:
        """False until its first step, and again once it has found that the machine has changed."""
        return self._lowest is not None

    def begin(self) -> None:
        """The beam is where the agent did not put it."""
        self._lowest, self._strikes, self._steps = None, 0, []

    def check(self, before: Measurement, asked: np.ndarray, held: bool, steady: bool) -> None:
        """Judges the step that was just measured. A `steady` agent never explores, so it has no excuse."""
        now, monitors = self._evidence.now, self._description.readings
        self._lowest = lowest = min(self._lowest or before, now, key=lambda each: each.cost)
        self._steps = [*self._steps[-19:], (before, now)]
        if steady:
            bar = WORSE * lowest.cost + monitors.goal / 2 + self._evidence.blur
            worse = now.cost > max(bar, self._evidence.first.cost if self.tolerated is None else self.tolerated)
            self._strikes = self._strikes + (held or now.cost >= before.cost) if held or worse else 0
        else:
            self._strikes = (self._strikes if _cosine(asked, self._push) > ALIKE else 0) + 1 if held else 0
        self._push = asked
        if self._strikes and self._pardons and self._found_more():
            self._strikes, self._pardons = 0, self._pardons - 1
        if self._strikes >= (STRIKES if steady else PUSHES):
            self._try_back(lowest, min(before.cost, now.cost), 0 if held else SLIGHT)

    def _found_more(self) -> bool:
        """An agent that has just found a fault may mend it. The fence holds the beam meanwhile."""
        known, self._known = self._known, len(self._findings())
        return self._strikes > 1 and self._known > known

    def _try_back(self, lowest: Measurement, astray: float, margin: float) -> None:
        """If undoing the agent's steps brings the orbit back, they did the harm. If not, the machine has changed."""
        monitors, evidence, last = self._description.readings, self._evidence, self._evidence.now
        if lowest is not last:
            self._pilot.revisit(lowest)
        if astray > (1 + margin) * evidence.now.cost + 2 * evidence.blur:
            cause = likely_cause(self._description, self._steps, self._push, evidence.roster.counted)
            found = "".join(f" The agent says: {finding}" for finding in self._findings())
            raise MachineError(
                f"The agent steers the beam outward: its steps took the RMS from {lowest.cost:.3g} to {last.cost:.3g} "
                f"{monitors.unit}, and undoing them brought it back. {cause}{found}"
            )
        evidence.forget(kept=3)
        self.begin()


def likely_cause(
    description: Description, steps: list[tuple[Measurement, Measurement]], asked: np.ndarray, counted: np.ndarray
) -> str:
    """A sound correction moves each reading toward its reference. Which change of sign would make these steps so?"""
    knobs, monitors = description.knobs, description.readings
    offsets = np.array([monitors.observation(before.readings) for before, _ in steps]) * counted
    changes = np.array([monitors.observation(after.readings) for _, after in steps]) * counted - offsets
    sizes = np.linalg.norm(changes, axis=1)
    outward = (changes * offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-300)).sum(axis=0) / sizes.sum()
    one_flipped = 2 * outward - outward.sum()  # for each monitor, the inward share with its sign mended
    # Once the sound knobs have done their part, a reversed one is left to chase the error that it makes itself.
    moves = np.array([after.settings - before.settings for before, after in steps]) / knobs.step
    chasing = int(abs(asked / knobs.step).argmax())
    alone = (squares := np.vstack([moves, asked / knobs.step]) ** 2)[:, chasing] > ALONE * squares.sum(axis=1)
    harm = _cosine(changes[alone[:-1]].ravel(), offsets[alone[:-1]].ravel())
    knob = knobs.names[chasing] if len(asked) > 1 and alone[-1] and harm > HARM else ""
    monitor = monitors.names[one_flipped.argmax()] if one_flipped.max() > max(LIKELY, -outward.sum()) else ""
    if outward.sum() > max(LIKELY, one_flipped.max() - 1e-9):
        which = f", of {knob} at least" if knob else ""
        return f"Most likely the polarity is reversed{which}: check the knobs' signs against the matrix or the policy."
    if knob:
        other = f", or else the monitor {monitor}" if monitor else ""  # at the end of a line, they look alike
        return f"Most likely the knob {knob} has the wrong sign{other}: check the polarity against the agent's model."
    if monitor:
        return f"Most likely the monitor {monitor} has the wrong sign: mend its polarity, or list it under masked."
    return (
        "Most likely the matrix or the policy is of other optics (phase advance or gain), or some knobs or monitors "
        "have the wrong polarity. Measure the response: the agents response and svd do so if given no matrix."
    )


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))
