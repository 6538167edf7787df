"""Algorithms that are told more about their environment than its spaces. `Recipe.algorithm` does the telling."""

from typing import Any, ClassVar, NamedTuple, Self

from flax import struct
from gymnasium import Space
from jaxtyping import Array

from steersman.core.algorithm import Algorithm
from steersman.envs.room import Room
from steersman.envs.source import Manner
from steersman.envs.task import Devices, Task
from steersman.errors import UsageError


class Surroundings(NamedTuple):
    observation_space: Space
    action_space: Space
    devices: Devices | None
    restored: bool  # whether a saved state will replace the one that `init` makes, so that no file need be read


class Informed(Algorithm):
    """Fits itself to its surroundings before `init`, and learns from the action that was applied, whoever chose it."""

    heeds_room: ClassVar[bool] = False  # if so, a `Run` keeps the field `room` of its state up to date

    room: Room | None = struct.field(default=None, kw_only=True)  # in `exploit`, where the environment is at hand

    def inform(self, surroundings: Surroundings) -> Self:
        raise NotImplementedError

    def begun(self, state: Any, obs: Array) -> Any:
        """`state`, having seen the first observation of an episode."""
        return state

    def as_prior(self, state: Any) -> Any:
        """`state`, once all that it has seen is of another run, on a machine that may differ."""
        return state

    @property
    def off_policy(self) -> bool:
        return True

    @property
    def keeps_lessons(self) -> bool:
        """Whether the shots of one episode are of any use to it in the next."""
        return True

    def manner(self, usual: Manner) -> Manner:
        """How it steers where other agents would do so in the `usual` way."""
        return usual


class Simulating(Algorithm):
    """Learns by running the pure-JAX task itself, which it finds in `task`.

    A new agent is refused on any other environment. A loaded one may have `task=None`, and then plays but refuses to
    learn: so only `update` may use the task, and neither `init`, `act` nor `exploit`.
    """

    task: Task | None = None

    def check_task(self, agent: str) -> None:
        if self.task is None:
            raise UsageError(
                f"{agent} learns by running a pure-JAX task itself, and has none. Give it one as its environment, by "
                "name or as a Task, with no wrapper. On any other it can still predict and evaluate, once trained."
            )


def heeds_room(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, Informed) and algorithm.heeds_room


def manner_of(algorithm: Algorithm, usual: Manner) -> Manner:
    """What a machine's guard should expect of it."""
    return algorithm.manner(usual) if isinstance(algorithm, Informed) else usual
