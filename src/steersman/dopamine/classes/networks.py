"""Dopamine's networks for discrete actions. Each sees one state, and is built from the parts that our agents use."""

import functools
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from steersman.agents.c51 import Categorical
from steersman.agents.dqn import Expected
from steersman.agents.iqn import ImplicitQuantiles
from steersman.agents.policy_gradient import Actor, Critic
from steersman.agents.returns import QNetwork, Returns
from steersman.dopamine.classes.continuous_networks import (
    PPOActorCriticOutput,
    PPOActorOutput,
    PPOCriticOutput,
    needed,
)
from steersman.dopamine.config import bound
from steersman.envs.actions import Actions
from steersman.errors import UsageError
from steersman.networks.layers import INITIALIZERS, XAVIER, NoisyDense
from steersman.networks.torso import Torso


class DQNNetworkType(NamedTuple):
    """What a network gives that predicts only the mean of the return."""

    q_values: Array


class RainbowNetworkType(NamedTuple):
    """A distribution for each action: `logits`, shaped (actions, atoms), and their softmax, `probabilities`."""

    q_values: Array
    logits: Array
    probabilities: Array


class ImplicitQuantileNetworkType(NamedTuple):
    """`quantile_values` are the returns, shaped (levels, actions), at the levels `quantiles`, shaped (levels, 1)."""

    quantile_values: Array
    quantiles: Array


class PlainTorso(Torso):
    """With Flax's own dense layers: the gradient of ours is slow under the `vmap` that batches these networks."""

    def dense(self, size: int) -> nn.Dense:
        return nn.Dense(size, self._bias, kernel_init=INITIALIZERS.get(self._initializer, XAVIER))


NATURE = PlainTorso(network="nature", hidden_sizes=(512,), obs_axes=3)
FAN_IN = NATURE.replace(_initializer="fan-in")


def preprocess_atari_inputs(x: Array) -> Array:
    """As `preprocess_fn`: scales the pixels `x` from 0 to 255 into [0, 1]."""
    return jnp.asarray(x, jnp.float32) / 255


def identity_preprocess_fn(x: Array) -> Array:
    """As `preprocess_fn`: leaves the observation `x` as it is."""
    return x


class NatureDQNNetwork(nn.Module):
    """Three convolutions and a layer of 512, from an image to a `DQNNetworkType` (Mnih et al. 2015)."""

    num_actions: int
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array) -> DQNNetworkType:
        return _values(self, NATURE, _pixels(self, x))


class ImpalaDQNNetwork(nn.Module):
    """Impala's residual network, from an image to a `DQNNetworkType`. `nn_scale` multiplies its channels."""

    num_actions: int
    inputs_preprocessed: bool = False
    nn_scale: int = bound("ImpalaDQNNetwork.nn_scale")

    @nn.compact
    def __call__(self, x: Array) -> DQNNetworkType:
        return _values(self, NATURE.replace(network="impala", _width=self.nn_scale), _pixels(self, x))


class ClassicControlDQNNetwork(nn.Module):
    """Dense layers from a vector to a `DQNNetworkType`. Without bounds, the vector is not scaled."""

    num_actions: int
    num_layers: int = bound("ClassicControlDQNNetwork.num_layers")
    hidden_units: int = bound("ClassicControlDQNNetwork.hidden_units")
    min_vals: tuple[float, ...] | None = bound("ClassicControlDQNNetwork.min_vals")
    max_vals: tuple[float, ...] | None = bound("ClassicControlDQNNetwork.max_vals")
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array) -> DQNNetworkType:
        return _values(self, *_classic(self, x))


class JaxFourierDQNNetwork(nn.Module):
    """A `DQNNetworkType` that is linear in a Fourier basis, whose highest frequency is `fourier_basis_order`."""

    num_actions: int
    min_vals: tuple[float, ...] | None = bound("JaxFourierDQNNetwork.min_vals")
    max_vals: tuple[float, ...] | None = bound("JaxFourierDQNNetwork.max_vals")
    fourier_basis_order: int = bound("JaxFourierDQNNetwork.fourier_basis_order")

    @nn.compact
    def __call__(self, x: Array) -> DQNNetworkType:
        torso = PlainTorso(network="fourier", fourier_order=self.fourier_basis_order, hidden_sizes=(), _bias=False)
        return _values(self, torso, _within(self, x))


class RainbowNetwork(nn.Module):
    """C51's network, from an image and a support to a `RainbowNetworkType`."""

    num_actions: int
    num_atoms: int
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array, support: Array) -> RainbowNetworkType:
        return _on_support(_atoms(self, FAN_IN, _pixels(self, x)), support)


class ClassicControlRainbowNetwork(nn.Module):
    """Dense layers from a vector and a support to a `RainbowNetworkType`. Without bounds, the vector is not scaled."""

    num_actions: int
    num_atoms: int
    num_layers: int = bound("ClassicControlRainbowNetwork.num_layers")
    hidden_units: int = bound("ClassicControlRainbowNetwork.hidden_units")
    min_vals: tuple[float, ...] | None = bound("ClassicControlRainbowNetwork.min_vals")
    max_vals: tuple[float, ...] | None = bound("ClassicControlRainbowNetwork.max_vals")
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array, support: Array) -> RainbowNetworkType:
        return _on_support(_atoms(self, *_classic(self, x)), support)


class QuantileNetwork(nn.Module):
    """QR-DQN's network, from an image to a `RainbowNetworkType` whose `logits` are the quantiles."""

    num_actions: int
    num_atoms: int
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array) -> RainbowNetworkType:
        quantiles = _atoms(self, FAN_IN, _pixels(self, x))
        return RainbowNetworkType(quantiles.mean(axis=-1), quantiles, nn.softmax(quantiles))


class ImplicitQuantileNetwork(nn.Module):
    """IQN's network, from an image to an `ImplicitQuantileNetworkType`.

    A call also takes `num_quantiles`, the number of levels to draw, and the key `rng` to draw them with.
    """

    num_actions: int
    quantile_embedding_dim: int
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array, num_quantiles: int, rng: PRNGKeyArray) -> ImplicitQuantileNetworkType:
        returns = ImplicitQuantiles(online_samples=num_quantiles, cosines=self.quantile_embedding_dim, _first_cosine=1)
        values, levels = _with_key(self, _network(self, returns, FAN_IN, parent=None), _pixels(self, x), rng)
        return ImplicitQuantileNetworkType(values.T, levels[0][:, None])


class FullRainbowNetwork(nn.Module):
    """Rainbow's network, from an image and a support to a `RainbowNetworkType`, or else a `DQNNetworkType`.

    A call also takes a `key`, without which its noise is always the same, and `eval_mode`, which turns the noise off.
    """

    num_actions: int
    num_atoms: int
    noisy: bool = True
    dueling: bool = True
    distributional: bool = True
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x: Array, support: Array, eval_mode: bool = False, key: PRNGKeyArray | None = None) -> Any:
        layer = functools.partial(NoisyDense, first_spread=0.1) if self.noisy else NATURE.dense
        network = QNetwork(
            Categorical(atoms=self.num_atoms), NATURE, layer, self.num_actions, self.dueling, parent=None
        )
        key = jax.random.key(0) if key is None else key
        logits = _with_key(self, network, _pixels(self, x), None if eval_mode else key)
        return _on_support(logits, support) if self.distributional else DQNNetworkType(logits.sum(axis=-1))


class PPODiscreteActorCriticNetwork(nn.Module):
    """PPO's actor and critic for images and discrete actions, on shared layers. A call takes a state and a key."""

    action_shape: tuple[int, ...]
    inputs_preprocessed: bool = False

    def setup(self) -> None:
        heads = NATURE.heads.replace(hidden_sizes=(), _initializer="orthogonal")
        self.shared = _Features(NATURE.replace(_initializer="orthogonal", _padding="VALID"))
        self.policy, self.value = Actor(heads, Actions(True, math.prod(self.action_shape))), Critic(heads)

    def __call__(self, state: Array, key: PRNGKeyArray) -> PPOActorCriticOutput:
        return PPOActorCriticOutput(self.actor(state, key), self.critic(state))

    def actor(self, state: Array, key: PRNGKeyArray | None = None, action: Array | None = None) -> PPOActorOutput:
        """Draws an action with `key`, unless it is given the `action` to judge."""
        policy: Any = self.policy(self.shared(_pixels(self, state)))
        action = policy.sample(needed(key)) if action is None else action
        return PPOActorOutput(action, policy.log_prob(action), policy.entropy())

    def critic(self, state: Array) -> PPOCriticOutput:
        """V(s)."""
        return PPOCriticOutput(self.value(self.shared(_pixels(self, state)))[None])


class _Features(nn.Module):
    torso: Torso

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self.torso(x, self.torso.dense)


def _pixels(module: Any, x: Array) -> Array:
    x = x.reshape(*x.shape[:2], -1)
    return x if module.inputs_preprocessed else preprocess_atari_inputs(x)


def _classic(module: Any, x: Array) -> tuple[Torso, Array]:
    as_it_is = module.inputs_preprocessed or (module.min_vals is None and module.max_vals is None)
    torso = PlainTorso(hidden_sizes=(module.hidden_units,) * module.num_layers)
    return torso, jnp.ravel(x).astype(jnp.float32) if as_it_is else _within(module, x)


def _within(module: Any, x: Array) -> Array:
    """Flat, with the module's bounds at ±1."""
    if module.min_vals is None or module.max_vals is None:
        raise UsageError(f"{type(module).__name__} scales its input by min_vals and max_vals. Give both.")
    low, high = jnp.array([module.min_vals, module.max_vals], jnp.float32)
    return (2 * jnp.ravel(x) - low - high) / (high - low)


def _network(module: Any, returns: Returns, torso: Torso, **place: Any) -> QNetwork:
    return QNetwork(returns, torso, torso.dense, module.num_actions, dueling=False, **place)


def _values(module: Any, torso: Torso, x: Array) -> DQNNetworkType:
    return DQNNetworkType(_network(module, Expected(), torso)(x, "online")[:, 0])


def _atoms(module: Any, torso: Torso, x: Array) -> Array:
    return _network(module, Categorical(atoms=module.num_atoms), torso)(x, "online")


def _on_support(logits: Array, support: Array) -> RainbowNetworkType:
    probabilities = nn.softmax(logits)
    return RainbowNetworkType(probabilities @ support, logits, probabilities)


def _with_key(module: nn.Module, network: QNetwork, x: Array, key: PRNGKeyArray | None) -> Any:
    """Our networks draw from a stream of Flax's, where Dopamine's take a key. Only `apply` can open a stream."""
    params = module.param("network", lambda first: network.init({"params": first, "sample": first}, x, "online"))
    return network.apply(params, x, "online", rngs={} if key is None else {"sample": key})
