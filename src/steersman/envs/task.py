"""The protocol of pure-JAX tasks, and the episode bookkeeping that both loops share."""

from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
from gymnasium.vector.utils import create_empty_array
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from steersman.envs.actions import ActionMap, member
from steersman.envs.masks import KEY, parts_of
from steersman.envs.spaces import leaves, to_frame
from steersman.errors import UsageError
from steersman.nodes import Node


class Outcome(NamedTuple):
    """What one step of a task leads to: the next `observation`, and the `reward`.

    Nothing follows an episode that is `terminated`, while one that is `truncated` was only cut off. `info` holds
    scalars, such as `is_success` and `beam_lost`.
    """

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any = False
    info: dict[str, ArrayLike] = {}  # noqa: RUF012 (never changed in place)


class Tuning(NamedTuple):
    """What the numbers mean where one reading is raised or lowered. The reward is sign · objective + offset.

    The observation has each knob's setting as a share of its range, the margins of so many `constraints` and then of
    the `losses`, which are under 0 past a limit, and the `context`. Whatever follows those is left unsaid.
    """

    objective: str  # "" if it has no name
    sign: int
    offset: float
    goal: float | None  # as a reward
    strides: tuple[float, ...]  # for each knob, the largest action that one shot may take
    constraints: int = 0
    losses: int = 0
    context: int = 0


class Devices(NamedTuple):
    """What a policy's numbers mean on a machine, whose `knobs` and `readings` are named in their order.

    An action a moves knob j by a·`step`[j], in `knob_unit`. Observation i is (reading i −
    `reference`[i])·`reading_scale`[i], of readings in `reading_unit`. A unit or the `plane` is "" where it is unknown.
    `rf` names the knob that is a ring's RF frequency, if one is: its unit is Hz, whatever `knob_unit` is. With a
    `tuning`, the readings begin with the knobs' own settings.
    """

    knobs: tuple[str, ...]
    knob_unit: str
    step: tuple[float, ...]
    readings: tuple[str, ...]
    reading_unit: str
    reading_scale: tuple[float, ...]
    reference: tuple[float, ...]
    plane: str = ""
    rf: str = ""
    tuning: Tuning | None = None

    def recorded(self) -> dict[str, Any]:
        """The fields by name, as files keep them."""
        record = {name: value for name, value in zip(self._fields, self, strict=True) if name != "tuning"}
        return record | {"tuning": self.tuning._asdict()} if self.tuning else record


class Task(Node):
    """An environment made of pure functions, so that the whole training loop compiles.

    A subclass is a frozen dataclass whose fields are traced. It also has a `horizon`: the number of steps after which
    an episode is truncated.
    """

    horizon: ClassVar[int]

    @property
    def observation_space(self) -> gymnasium.Space:
        """What `reset` and `step` give as observations. A subclass may set it as a plain attribute."""
        raise NotImplementedError

    @property
    def action_space(self) -> gymnasium.Space:
        """What `step` takes as actions. A subclass may set it as a plain attribute."""
        raise NotImplementedError

    def build(self) -> Self:
        """Called once the options are set: the place to check them together and to load data."""
        return self

    def devices(self) -> Devices | None:
        """The knobs and readings of the machine that this task stands for, if it steers one."""
        return None

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        """The hidden state and the observation at the start of an episode."""
        raise NotImplementedError

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, Outcome]:
        """The next hidden state and the outcome, given an `action` from `action_space`."""
        raise NotImplementedError

    def action_masks(self, state: Any) -> Array | None:
        """Whether each discrete action is allowed in this hidden state. None if all always are."""
        return None


class Episode(NamedTuple):
    """An episode under way. Its seed and its actions decide everything that happens in it."""

    seed: Array
    length: Array
    state: Any


def check_task(task: Task) -> Task:
    """`task`, if what its functions return has the right shapes. Nothing is compiled."""
    name = type(task).__name__
    if not hasattr(task, "horizon"):
        raise UsageError(f"{name} has no horizon. Set it to the number of steps after which an episode is truncated.")
    key, action = jax.random.key(0), member(create_empty_array(task.action_space), 0)
    state, first = jax.eval_shape(task.reset, key)
    _, outcome = jax.eval_shape(task.step, key, state, action)
    if KEY in outcome.info and not has_masks(task):
        raise UsageError(f"{name} gives an action mask in its info. Return it from action_masks(self, state) instead.")
    found = [(part, getattr(outcome, part), ()) for part in ("reward", "terminated", "truncated")]
    for observation in (first, outcome.observation):
        found += [(part, value, leaf.shape) for part, leaf, value in leaves(task.observation_space, observation)]
    for part, value, shape in found:
        if value.shape != shape:
            raise UsageError(f"The {part} of {name} has shape {value.shape}. Return one of shape {shape}.")
    return task


def has_masks(task: Task) -> bool:
    return type(task).action_masks is not Task.action_masks


def begin(task: Task, seed: Array) -> tuple[Episode, Any]:
    """The episode of a 32-bit unsigned `seed`, and its first observation."""
    state, observation = task.reset(jax.random.fold_in(jax.random.key(seed), 0))
    return Episode(seed, jnp.int32(0), state), observation


def advance(task: Task, episode: Episode, action: Array) -> tuple[Episode, Outcome]:
    """One step of `episode`, with the time limit applied."""
    length = episode.length + 1
    state, outcome = task.step(jax.random.fold_in(jax.random.key(episode.seed), length), episode.state, action)
    return Episode(episode.seed, length, state), outcome._replace(
        reward=jnp.asarray(outcome.reward, jnp.float32),
        terminated=jnp.asarray(outcome.terminated, bool),
        truncated=jnp.asarray(outcome.truncated, bool) | (length >= task.horizon),
    )


def begin_all(task: Task, seeds: Array) -> tuple[Episode, Array]:
    episodes, observations = jax.vmap(begin, (None, 0))(task, seeds)
    return episodes, to_frame(task.observation_space, observations, jnp, seeds.shape)


def allowed_in(task: Task, episodes: Episode, actions: ActionMap) -> Array:
    parts, copies = parts_of(actions.space, jax.vmap(task.action_masks)(episodes.state)), len(episodes.seed)
    masks = jnp.hstack([part.reshape(copies, -1) for part in parts]) if parts else jnp.ones((copies, actions.mask_size))
    if masks.shape[1:] != (actions.mask_size,):
        raise UsageError(f"action_masks gives shape {masks.shape[1:]}. Return {actions.mask_size} booleans.")
    return actions.allowed(masks.astype(bool))


def advance_all(task: Task, episodes: Episode, actions: Any) -> tuple[Episode, Outcome]:
    """Steps each episode by its action. The outcome has a frame, and only the single numbers of its info."""
    episodes, outcome = jax.vmap(advance, (None, 0, 0))(task, episodes, actions)
    frames = to_frame(task.observation_space, outcome.observation, jnp, episodes.seed.shape)
    reports = {name: value for name, value in outcome.info.items() if jnp.ndim(value) == 1}
    return episodes, outcome._replace(observation=frames, info=reports)
