"""How experience reaches an algorithm: the records that pass, and the protocol of what it `needs`."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, Scalar, ScalarLike
from pydantic import Field

from steersman.nodes import Node
from steersman.options import Count, Share, option


class Clock(NamedTuple):
    """The `steps` and `episodes` of a run so far, over all copies of its environment. Schedules read this alone."""

    steps: Scalar
    episodes: Scalar

    def line(self, first: float, last: float, steps: ScalarLike) -> Scalar:
        """A value that moves from `first` to `last` over so many `steps`, and then stays."""
        return first + jnp.clip(self.steps / steps, 0, 1) * (last - first)


def anneal_steps(only_if: Mapping[str, Any] | None = None) -> int:
    """Declares the option that all straight-line schedules share."""
    return option(100_000, "steps over which ε, β and the step size anneal", traced=True, only_if=only_if)


class Step(NamedTuple):
    """One step of every copy of the environment. Observations are raw stacks of frames: (copies, stack, *frame)."""

    obs: Array
    action: Array
    extras: Any
    reward: Array
    next_obs: Array
    terminated: Array
    ended: Array
    allowed: Array | None = None
    next_allowed: Array | None = None
    idle: Array | None = None  # the copies that only began anew in this step, as some vector environments do


class Future(NamedTuple):
    """The steps from a transition on, shaped (batch, steps, ...): each one's action, and what was observed after it."""

    action: Array
    obs: Array
    valid: Array  # false beyond the end of the episode, or of what has been stored


class Batch(NamedTuple):
    """Transitions drawn from replay. After k ≤ n steps, `discount` is γᵏ, or 0 if the episode terminated.

    `reward` is the discounted sum, and `weight` the importance weight. `future` has the steps that follow, for SPR.
    """

    obs: Array
    action: Array
    reward: Array
    discount: Array
    next_obs: Array
    weight: Array
    future: Future | None = None
    allowed: Array | None = None  # the actions that the environment allowed, if it has masks
    next_allowed: Array | None = None


class Trajectory(NamedTuple):
    """Consecutive steps, scaled as they were when taken. `discount` is γ, or 0 where an episode terminated.

    `extras` are those of each `Choice`, and `reward` is that step's. `ended` marks the last step of any episode.
    """

    obs: Array
    action: Array
    extras: Any
    reward: Array
    discount: Array
    next_obs: Array
    ended: Array
    valid: Array  # false in the rows that pad an episode
    allowed: Array | None = None
    next_allowed: Array | None = None


class Report(NamedTuple):
    """An update's `loss`, and what else it says. `errors` has one entry per transition, and sets its priority."""

    loss: Scalar
    errors: Array | None = None
    metrics: Mapping[str, Any] = {}  # for callbacks and collectors

    def plus(self, **metrics: ArrayLike) -> "Report":
        """With further `metrics`. Of an array, the mean is kept."""
        return self._replace(metrics={**self.metrics, **metrics})


Prepare = Callable[[Any], Any]  # turns the raw observations and rewards of a record into those that networks see
Exploit = Callable[[Any, Array], Array]  # the best actions of the state that an `Update` takes, for raw observations
Update = Callable[[Any, PRNGKeyArray, Any, Clock], tuple[Any, Report]]


class Feed(Node):
    """Stores steps, and decides when an algorithm learns from which of them."""

    off_policy: ClassVar[bool] = False
    teaches_at_ends: ClassVar[bool] = False  # of episodes, however many `quiet_rows` are left

    gamma: Share = option(0.99, "discount per step")
    frame_stack: Annotated[Count, Field(le=64)] = option(1, "latest observations that the agent sees together")

    @property
    def spans_steps(self) -> bool:
        """Whether what is learnt from one step depends on those around it."""
        return True

    @property
    def short_runs(self) -> bool:
        """Whether it is meant for so few steps that compiling takes longer than all of them."""
        return False

    def empty(self, example: Step, prepare: Prepare) -> Any:
        """A store for steps shaped like `example`."""
        raise NotImplementedError

    def with_masks(self, store: Any, choices: int) -> Any:
        """`store` with room for action masks. In the steps that it has, all was allowed."""
        return store

    def restart(self, store: Any, frame: Array, fresh: Array) -> Any:
        """Notes that the `fresh` copies begin anew at `frame`, whether or not their last episode came to an end."""
        raise NotImplementedError

    def add(self, store: Any, step: Step, prepare: Prepare) -> Any:
        raise NotImplementedError

    def teach(
        self, store: Any, state: Any, update: Update, prepare: Prepare, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Any, Any, Scalar]:
        """Runs the updates that are due. Returns the store, the algorithm's state and the sum of the losses."""
        raise NotImplementedError

    def can_wait(self, copies: int) -> bool:
        """Whether most steps bring no update, and acting never looks into the store. They are then added in batches."""
        return False

    def quiet_rows(self, store: Any, clock: Clock) -> Scalar:
        """If it `can_wait`: at least so many more steps of each copy will bring no update."""
        raise NotImplementedError

    def imagining(self, store: Any, update: Update, exploit: Exploit, prepare: Prepare) -> Update:
        """`update`, with any steps that this feed makes up added to its batches."""
        return update

    def probing(self, store: Any, action: Array, best: Callable[[], Array]) -> Array:
        """The exploring `action`, or one that strays from the `best` in a more useful way."""
        return action

    def strides(self, store: Any, clock: Clock, before: Any) -> Array | None:
        """The share of each action's range that the algorithm is to use, if this feed can tell."""
        return None

    def warming_up(self, clock: Clock) -> Scalar | None:
        """Whether actions are still drawn uniformly at random; None if they never are."""
        return None

    def check(self, copies: int) -> None:
        """Refuses settings that do not fit together."""


def when(condition: Scalar, change: Callable[[Any], Any], state: Any) -> Any:
    """`change(state)` if `condition` holds, else `state`. Unlike `lax.cond`, never copies the arrays in `state`."""
    start: Any = (condition, state)
    return jax.lax.while_loop(lambda loop: loop[0], lambda loop: (False, change(loop[1])), start)[1]
