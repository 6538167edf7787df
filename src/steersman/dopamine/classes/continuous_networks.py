"""Dopamine's networks for continuous actions. Each sees one state."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from steersman.dopamine.config import bound
from steersman.errors import UsageError
from steersman.networks.distributions import Gaussian, Squashed
from steersman.networks.layers import INITIALIZERS, MLP, XAVIER

Activation = Callable[[Array], Array]
Limits = tuple[Any, Any] | None


class ActorOutput(NamedTuple):
    """What an `ActorNetwork` gives, in the environment's units. `mean_action` is the Gaussian's mean, squashed."""

    mean_action: Array
    sampled_action: Array
    log_probability: Array


class CriticOutput(NamedTuple):
    """The Q of SAC's twin critics: `q_value1` is the first one's, and `q_value2` the second one's."""

    q_value1: Array
    q_value2: Array


class ActorCriticOutput(NamedTuple):
    """What an `ActorCriticNetwork` gives."""

    actor: ActorOutput
    critic: CriticOutput


class PPOActorOutput(NamedTuple):
    """What PPO's actor gives. `entropy` is that of its policy in this state."""

    sampled_action: Array
    log_probability: Array
    entropy: Array


class PPOCriticOutput(NamedTuple):
    """What PPO's critic gives. Despite its name, `q_value` is V(s)."""

    q_value: Array


class PPOActorCriticOutput(NamedTuple):
    """What a call of either of PPO's actor-critic networks gives."""

    actor: PPOActorOutput
    critic: PPOCriticOutput


class ActorNetwork(nn.Module):
    """SAC's actor: a Gaussian, which tanh squashes into the `action_limits` if there are any."""

    action_shape: tuple[int, ...]
    num_layers: int = 2
    hidden_units: int = 256
    action_limits: Limits = None
    activation: Activation = nn.relu
    kernel_initializer: nn.initializers.Initializer = XAVIER

    @nn.compact
    def __call__(self, state: Array, key: PRNGKeyArray | None = None, action: Array | None = None) -> ActorOutput:
        outputs = _through(self, state, 2 * math.prod(self.action_shape), self.kernel_initializer)
        return _acted(self, Gaussian(*jnp.split(outputs, 2)), key, action)


class CriticNetwork(nn.Module):
    """One of SAC's critics: dense layers from a state and an action to their Q."""

    num_layers: int = 2
    hidden_units: int = 256
    activation: Activation = nn.relu
    kernel_initializer: nn.initializers.Initializer = XAVIER

    @nn.compact
    def __call__(self, state: Array, action: Array) -> Array:
        return _through(self, jnp.append(state, action), 1, self.kernel_initializer)


class ActorCriticNetwork(nn.Module):
    """SAC's actor and twin critics. A call takes a state and a key, and gives an `ActorCriticOutput`.

    Its critics value the mean action, or with `mean_action=False` the one that was drawn.
    """

    action_shape: tuple[int, ...]
    num_layers: int = bound("ActorCriticNetwork.num_layers")
    hidden_units: int = bound("ActorCriticNetwork.hidden_units")
    action_limits: Limits = None
    activation: Activation = nn.relu
    kernel_initializer: nn.initializers.Initializer = XAVIER

    def setup(self) -> None:
        sizes, style = (self.num_layers, self.hidden_units), (self.activation, self.kernel_initializer)
        self.policy = ActorNetwork(self.action_shape, *sizes, self.action_limits, *style)
        self.twins = [CriticNetwork(*sizes, *style) for _ in range(2)]

    def __call__(self, state: Array, key: PRNGKeyArray, mean_action: bool = True) -> ActorCriticOutput:
        acted = self.actor(state, key)
        return ActorCriticOutput(acted, self.critic(state, acted.mean_action if mean_action else acted.sampled_action))

    def actor(self, state: Array, key: PRNGKeyArray) -> ActorOutput:
        """What the actor alone gives."""
        return self.policy(state, key)

    def critic(self, state: Array, action: Array) -> CriticOutput:
        """The Q of each twin."""
        return CriticOutput(*(twin(state, action) for twin in self.twins))


class PPOActorNetwork(nn.Module):
    """A Gaussian whose spread does not depend on the state. Its entropy is that before any squashing."""

    action_shape: tuple[int, ...]
    num_layers: int = 2
    hidden_units: int = 64
    action_limits: Limits = None
    activation: Activation = nn.tanh

    @nn.compact
    def __call__(self, state: Array, key: PRNGKeyArray | None = None, action: Array | None = None) -> PPOActorOutput:
        size = math.prod(self.action_shape)
        mean = _through(self, state, size, INITIALIZERS["orthogonal"], nn.initializers.orthogonal(0.1))
        policy = Gaussian(mean, self.param("log_std", nn.initializers.zeros, (size,)))
        return PPOActorOutput(*_acted(self, policy, key, action)[1:], policy.entropy())


class PPOCriticNetwork(nn.Module):
    """PPO's critic: dense layers from a state to its value."""

    num_layers: int = 2
    hidden_units: int = 64
    activation: Activation = nn.tanh

    @nn.compact
    def __call__(self, state: Array) -> Array:
        return _through(self, state, 1, INITIALIZERS["orthogonal"], nn.initializers.orthogonal())


class PPOActorCriticNetwork(nn.Module):
    """PPO's actor and critic, which share no layer. A call takes a state and a key."""

    action_shape: tuple[int, ...]
    num_layers: int = bound("PPOActorCriticNetwork.num_layers")
    hidden_units: int = bound("PPOActorCriticNetwork.hidden_units")
    action_limits: Limits = None
    activation: Activation = nn.tanh

    def setup(self) -> None:
        sizes = self.num_layers, self.hidden_units
        self.policy = PPOActorNetwork(self.action_shape, *sizes, self.action_limits, self.activation)
        self.value = PPOCriticNetwork(*sizes, self.activation)

    def __call__(self, state: Array, key: PRNGKeyArray) -> PPOActorCriticOutput:
        return PPOActorCriticOutput(self.policy(state, key), self.critic(state))

    def actor(self, state: Array, key: PRNGKeyArray | None = None, action: Array | None = None) -> PPOActorOutput:
        """Draws an action with `key`, unless it is given the `action` to judge."""
        return self.policy(state, key, action)

    def critic(self, state: Array) -> PPOCriticOutput:
        """V(s)."""
        return PPOCriticOutput(self.value(state))


def needed(key: PRNGKeyArray | None) -> PRNGKeyArray:
    if key is None:
        raise UsageError("An actor needs a key to draw an action, or else the action. Give one of them.")
    return key


def _through(module: Any, x: Array, outputs: int, initializer: Any, last: Any = None) -> Array:
    layer = functools.partial(nn.Dense, kernel_init=initializer)
    hidden = MLP((module.hidden_units,) * module.num_layers, module.activation, layer)
    return nn.Dense(outputs, kernel_init=last or initializer)(hidden(jnp.ravel(x).astype(jnp.float32)))


def _acted(module: Any, gaussian: Gaussian, key: PRNGKeyArray | None, action: Array | None) -> ActorOutput:
    """The mode, `action` or else a sample, and the log-density there, all in the environment's units."""
    shape, squashed = module.action_shape, module.action_limits is not None
    policy: Any = Squashed(gaussian) if squashed else gaussian
    low, high = (jnp.broadcast_to(jnp.asarray(end), shape) for end in (module.action_limits if squashed else (-1, 1)))
    middle, reach = (high + low) / 2, (high - low) / 2
    if action is None and squashed:  # whose density stays exact where tanh rounds to ±1
        unit, density = gaussian.squashed_sample(needed(key))
    else:
        unit = policy.sample(needed(key)) if action is None else ((action.reshape(shape) - middle) / reach).ravel()
        density = policy.log_prob(unit)
    mode, chosen = (middle + reach * each.reshape(shape) for each in (policy.mode(), unit))
    return ActorOutput(mode, chosen, density - jnp.log(reach).sum())
