"""The protocol that every algorithm follows."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from steersman.core.feed import Clock, Feed, Report
from steersman.core.optimizer import Optimizer
from steersman.core.scaling import Scaling
from steersman.envs.actions import Actions
from steersman.errors import UsageError
from steersman.networks.distributions import FORBIDDEN
from steersman.networks.torso import Torso
from steersman.nodes import Node


class Choice(NamedTuple):
    """An `action`, the `carry` to remember until the episode's next one, and `extras` to store for the update."""

    action: Array
    carry: Any = None
    extras: Any = None


class Algorithm(Node):
    """Hyperparameters, and pure functions that know no environment, logger or `jit`.

    Observations and rewards arrive scaled. Continuous actions span [−1, 1], and discrete ones count from 0.
    `update` takes a batch; the other methods take one observation.
    """

    handles: ClassVar[tuple[str, ...]] = ("continuous", "discrete")
    joins_action: ClassVar[bool] = False  # whether a network takes the action in, before its hidden layers
    keeps_statistics: ClassVar[bool] = False  # whether its updates renew `Trained.statistics`

    actions: Actions = struct.field(pytree_node=False, default=Actions(discrete=False, size=1))
    needs: Feed = Feed()
    scaling: Scaling = Scaling()
    torso: Torso = Torso()
    optimizer: Optimizer = Optimizer()
    allowed: Array | None = struct.field(default=None, kw_only=True)  # the mask, in the methods of one observation

    @property
    def idle_options(self) -> tuple[str, ...]:
        """Those that have no effect with these `actions`."""
        return ()

    @property
    def off_policy(self) -> bool:
        """Whether it can learn from an action other than the one that it drew."""
        return self.needs.off_policy

    @property
    def masks_in_targets(self) -> bool:
        """Whether an update needs to know what was allowed after each step."""
        return self.off_policy

    def init(self, key: PRNGKeyArray, obs: Array) -> Any:
        """The state that learning changes: weights, targets, optimisers."""
        raise NotImplementedError

    def first_carry(self) -> Any:
        """The carry with which each episode starts."""
        return None

    @property
    def remembers(self) -> bool:
        """Whether the carry is a memory, a vector that starts as zeros and that playing needs too."""
        return False

    def perceive(self, state: Any, obs: Array, memory: Any) -> Array:
        """What `act`, `exploit` and the methods that answer questions take as their `obs`."""
        return obs

    def memorize(self, seen: Array, action: Array) -> Any:
        """The memory after an `action` was taken on `seen`, which `perceive` gave."""
        return None

    def act(self, state: Any, key: PRNGKeyArray, obs: Array, carry: Any, clock: Clock) -> Choice:
        """The action to take while learning, exploration included."""
        raise NotImplementedError

    def exploit(self, state: Any, obs: Array) -> Array:
        """The best action known."""
        raise NotImplementedError

    def update(self, state: Any, key: PRNGKeyArray, batch: Any, clock: Clock) -> tuple[Any, Report]:
        """Learns from one batch of the kind that `needs` serves."""
        raise NotImplementedError

    def value(self, state: Any, obs: Array) -> Array:
        """V(s)."""
        raise UsageError("This agent learns no state values.")

    def q_value(self, state: Any, obs: Array, action: Array) -> Array:
        """Q(s, a)."""
        raise UsageError("This agent learns no Q-values. Ask for value instead.")

    def probabilities(self, state: Any, obs: Array, clock: Clock) -> Array:
        """The chance that `act` takes each discrete action."""
        raise UsageError("This agent gives no action probabilities.")

    @property
    def has_readings(self) -> bool:
        """Whether `readings` is worth compiling. Only an algorithm with replay can have any."""
        return False

    def readings(self, state: Any, key: PRNGKeyArray, batch: Any) -> dict[str, Array]:
        """Numbers for the logs, by tag, that tell what goes on inside an update on `batch`."""
        return {}

    def check(self, copies: int) -> None:
        """Refuses settings that do not fit together."""


def uniform(key: PRNGKeyArray, actions: Actions, batch: tuple[int, ...] = ()) -> Array:
    if actions.discrete:
        return (jax.random.uniform(key, batch) * actions.size).astype(jnp.int32)
    return jax.random.uniform(key, (*batch, actions.size), minval=-1, maxval=1)


def among(allowed: Array | None, values: Array) -> Array:
    """`values`, with those of the actions not `allowed` far below any other. They stay finite, so 0 · them is 0."""
    return values if allowed is None else jnp.where(allowed, values, FORBIDDEN)
