"""What an agent has learnt at one moment, to ask questions of and to play with."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import Space

from steersman.core.feed import Clock
from steersman.core.informed import heeds_room
from steersman.core.learner import Learner, Learnt, push
from steersman.envs import spaces
from steersman.envs.actions import ActionMap, member
from steersman.envs.answers import Starts, Steps
from steersman.envs.masks import allowed_by, given_masks
from steersman.envs.room import APPLIED, Room
from steersman.envs.task import Devices
from steersman.errors import NonFiniteError, UsageError
from steersman.run import questions

Memory = np.ndarray | None


class Sight(NamedTuple):
    """What a batch of decisions rests on."""

    stacks: np.ndarray
    memory: Memory  # of an agent that remembers


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Frozen: further learning does not change it. Each method takes one raw observation or a batch.

    `memory` is what the last call returned. It holds the frame stack or the recurrent state, and is None without them.
    """

    learner: Learner
    learnt: Learnt
    clock: Clock
    observation_space: Space
    action_map: ActionMap
    devices: Devices | None
    reads_masks: bool  # from an environment that it plays in
    learnt_with_masks: bool

    @property
    def action_space(self) -> Space:
        return self.action_map.space

    def __call__(
        self, observation: Any, memory: Memory = None, episode_start: Any = None, action_masks: Any = None
    ) -> tuple[Any, Memory]:
        """The best action known, and the memory for the next call."""
        sight, batch = self._sight(observation, memory, episode_start)
        return self._act(questions.play, sight, batch, self._allowed(action_masks, batch))

    def explore(
        self, observation: Any, memory: Memory, episode_start: Any, count: int, action_masks: Any = None
    ) -> tuple[Any, Memory]:
        """An action as in training. `count` decides the random numbers."""
        sight, batch = self._sight(observation, memory, episode_start)
        allowed = self._allowed(action_masks, batch)
        return self._act(questions.explore, sight, batch, allowed, self.clock, np.uint32(count))

    def value(self, observation: Any, memory: Memory = None, action_masks: Any = None) -> np.ndarray:
        sight, batch = self._sight(observation, memory)
        return self._ask(questions.value, sight, batch, self._allowed(action_masks, batch))

    def q_value(self, observation: Any, action: Any = None, memory: Memory = None) -> np.ndarray:
        sight, batch = self._sight(observation, memory)
        if action is None:
            self._require_discrete("q_value without an action")
            return self._ask(questions.all_q_values, sight, batch)
        return self._ask(questions.q_value, sight, batch, self.action_map.rows(action, batch))

    def return_distribution(self, observation: Any, memory: Memory = None) -> tuple[np.ndarray, np.ndarray]:
        returns, chances = np.moveaxis(self._ask(questions.distribution, *self._sight(observation, memory)), -1, 0)
        return returns, chances

    def action_probabilities(self, observation: Any, memory: Memory = None, action_masks: Any = None) -> np.ndarray:
        self._require_discrete("action_probabilities")
        sight, batch = self._sight(observation, memory)
        return self._ask(questions.probabilities, sight, batch, self._allowed(action_masks, batch), self.clock)

    def blank(self, count: int) -> Sight:
        """As before an episode."""
        frame, algorithm = spaces.blank_frame(self.observation_space), self.learner.algorithm
        stacks = np.zeros((count, algorithm.needs.frame_stack, *frame.shape), frame.dtype)
        return Sight(stacks, np.zeros((count, *self._memory_shape), np.float32) if algorithm.remembers else None)

    def best_rows(self, sight: Sight, allowed: np.ndarray | None) -> tuple[np.ndarray, Memory]:
        return _finite(questions.play(self.learner, self.learnt, *sight, allowed))

    def best_rows_within(self, stacks: np.ndarray, rooms: list[Room]) -> np.ndarray:
        room = Room(*map(np.stack, zip(*rooms, strict=True)))
        return _finite(questions.exploit_within(self.learner, self.learnt, stacks, room))

    @functools.cached_property
    def _memory_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(self.learner.algorithm.first_carry).shape

    def _allowed(self, masks: Any, batch: tuple) -> np.ndarray | None:
        if masks is None and self.learnt_with_masks:
            warnings.warn(
                "This agent learnt with action masks, so it knows nothing of the forbidden actions and may prefer one. "
                "Give action_masks=, or train with use_action_masks=False.",
                stacklevel=4,
            )
        return given_masks(self.action_map, masks, batch)

    def _sight(self, observation: Any, memory: Memory, episode_start: Any = None) -> tuple[Sight, tuple]:
        """Also the shape of the batch, which is () for one observation."""
        space, batch = self.observation_space, spaces.batch_shape(self.observation_space, observation)
        if not np.isfinite(frames := spaces.to_frame(space, observation, np, batch)).all():
            raise NonFiniteError(f"The {spaces.non_finite_part(space, observation)} is NaN or infinite.")
        frames = frames if batch else frames[None]
        stacks, recurrent = self.blank(len(frames))
        earlier = stacks if recurrent is None else recurrent
        if memory is not None:
            if np.shape(memory) != earlier.shape:
                raise UsageError(f"state has shape {np.shape(memory)}. Pass None, or what the last predict returned.")
            if np.size(episode_start) not in (1, len(frames)):
                raise UsageError(f"episode_start has shape {np.shape(episode_start)}. Give one for each observation.")
            goes_on = ~np.broadcast_to(np.ravel(episode_start).astype(bool), len(frames))
            earlier[goes_on] = np.asarray(memory)[goes_on]
        return Sight(push(stacks, frames, np), recurrent), batch

    def _ask(self, question: Callable[..., Any], sight: Sight, batch: tuple, *more: Any) -> np.ndarray:
        rows = _finite(question(self.learner, self.learnt, *sight, *more))
        return rows if batch else rows[0]

    def _act(self, question: Callable[..., Any], sight: Sight, batch: tuple, *more: Any) -> tuple[Any, Memory]:
        rows, memory = _finite(question(self.learner, self.learnt, *sight, *more))
        actions = self.action_map(rows)
        return actions if batch else member(actions, 0), sight.stacks if sight.stacks.shape[1] > 1 else memory

    def _require_discrete(self, question: str) -> None:
        if not self.action_map.form.discrete:
            raise UsageError(f"{question} needs discrete actions, but these are {self.action_space}.")


def _finite(answer: Any) -> Any:
    answer = jax.tree.map(np.array, answer)
    if not all(np.isfinite(part).all() for part in jax.tree.leaves(answer)):
        raise NonFiniteError("The network's output is NaN or infinite: the agent has diverged.")
    return answer


class Playing:
    """A policy as an `Actor`."""

    def __init__(self, policy: Policy, copies: int = 1) -> None:
        blank, self._memory = policy.blank(copies)
        self.fresh, self.stacks, self._next_memory = np.ones(copies, bool), blank, self._memory
        self._policy, self._allowed = policy, np.ones((copies, policy.action_map.form.choices), bool)

        @functools.lru_cache(64)  # a policy that is stuck sees the same few observations again and again
        def best(stacks: bytes, masks: bytes) -> np.ndarray:
            allowed = None if all(masks) else np.frombuffer(masks, bool).reshape(copies, -1)
            return policy.best_rows(Sight(np.frombuffer(stacks, blank.dtype).reshape(blank.shape), None), allowed)[0]

        self._best = best
        self._rooms = [policy.learnt.state.room.opened()] * copies if heeds_room(policy.learner.algorithm) else []

    @property
    def state(self) -> Memory:
        """What `Policy` would have returned with the last `actions`."""
        state = self.stacks if self.stacks.shape[1] > 1 else self._next_memory
        return None if state is None else state.copy()

    def begin(self, starts: Starts) -> None:
        self._forget(starts.copies)
        self.fresh[starts.copies] = False
        self.stacks[starts.copies, -1], self._allowed[starts.copies] = starts.frames, self._masks(starts.infos)
        for copy, info in zip(starts.copies, starts.infos, strict=True) if self._rooms else ():
            self._rooms[copy] = self._rooms[copy].opened().told(info, self._policy.action_map)

    def actions(self) -> Any:
        if self._rooms:
            self._asked = self._policy.best_rows_within(self.stacks, self._rooms)
        elif self._memory is not None:
            allowed = None if self._allowed.all() else self._allowed
            self._asked, self._next_memory = self._policy.best_rows(Sight(self.stacks, self._memory), allowed)
        else:
            self._asked = self._best(self.stacks.tobytes(), self._allowed.tobytes())
        return self._policy.action_map.each(self._asked)

    def observe(self, steps: Steps) -> None:
        for copy, room in enumerate(self._rooms):
            actions, info = self._policy.action_map, steps.infos[copy]
            if (applied := info.get(APPLIED)) is not None:
                room = room.after(self._asked[copy], actions.rows(applied)[0])
            self._rooms[copy] = room.told(info, actions)
        self._memory, self._allowed[:] = self._next_memory, self._masks(steps.infos, steps.ended)
        self._forget(list(steps.lives_lost))
        self.stacks, self.fresh = push(self.stacks, steps.frames, np), np.array(steps.ended)

    def _forget(self, copies: Any) -> None:
        self.stacks[copies] = 0
        if self._memory is not None:
            self._memory[copies] = 0

    def _masks(self, infos: Any, ended: Any = None) -> np.ndarray | bool:
        allowed = allowed_by(self._policy.action_map, infos, ended) if self._policy.reads_masks else None
        return True if allowed is None else allowed
