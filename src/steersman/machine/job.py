"""What a run on a machine is for: an orbit to steer, or an objective to climb. No job relaxes a limit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from steersman.machine.shots import Shot

if TYPE_CHECKING:
    from steersman.envs.source import Manner


class Turn(NamedTuple):
    """What a step led to, or how an episode begins."""

    observation: np.ndarray
    reward: float
    info: dict[str, Any]
    move: np.ndarray
    cut: bool  # whether the guard has moved on from there, which ends the episode


class Entry(NamedTuple):
    """A shot, as the log has it."""

    scores: dict[str, float]
    notes: dict[str, str]
    readings: dict[str, float]
    solved: bool
    cut: bool
    reserve: int


class Gain(NamedTuple):
    """The objective at the initial and at the last settings, as means of shots that were taken only to tell."""

    before: float
    after: float
    error: float  # of their difference: two standard errors
    shots: int  # at the last settings


class Verdict(NamedTuple):
    scores: dict[str, Any]  # for the summary
    reached: bool
    distrusted: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    gain: Gain | None = None


class Job(Protocol):
    ending: str  # where the knobs are after `finish`, in a sentence
    held: np.ndarray | None  # the last good settings of a feedback, to which a fault goes back

    @property
    def is_settled(self) -> bool:
        """Whether this is a feedback whose present settings are as good as those."""

    def reserve(self) -> int:
        """The shots that it would take to finish, even after one more step."""

    def begin(self, offset: np.ndarray | None) -> Turn:
        """Starts an episode where the knobs are, or at an `offset` from the best settings."""

    def resume(self, by_hand: bool) -> None:
        """Looks at the beam after a break, and drops whatever no longer holds."""

    def allowed(self, wanted: np.ndarray, manner: "Manner | None") -> np.ndarray:
        """Where a step toward `wanted` would go."""

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        """`written` is told of the agent's move, before the shot that shows it."""

    def entry(self, shot: Shot) -> Entry: ...

    def finish(self) -> bool:
        """Goes to the best settings. False if the initial ones are to come back instead."""

    def verdict(self) -> Verdict: ...
