"""The critics of DDPG, TD3, SAC and CrossQ: one network for Q(s, a), or twins."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steersman.networks.layers import uniform_within
from steersman.networks.normalization import STATISTICS
from steersman.networks.torso import Torso


class Critic(nn.Module):
    """Takes a continuous action in. Without one, it gives the Q of each of the `choices`."""

    torso: Torso
    choices: int = 0

    @nn.compact
    def __call__(self, obs: Array, action: Array | None) -> Array:
        inputs = self.torso.encode(obs)
        inputs = inputs if action is None else jnp.concatenate([inputs, action], axis=-1)
        q = self.torso.output(self.choices or 1, uniform_within(0.003))(self.torso.hidden(inputs, self.torso.dense))
        return q if self.choices else q[..., 0]


def init_critics(torso: Torso, count: int, key: PRNGKeyArray, obs: Array, action: Any, choices: int = 0) -> Any:
    return jax.vmap(Critic(torso, choices).init, (0, None, None))(jax.random.split(key, count), obs, action)


def q_values(torso: Torso, params: Any, obs: Array, action: Any, choices: int = 0) -> Float[Array, "critics *batch"]:
    q = _each(Critic(torso, choices).apply, params, obs, None if choices else action)
    return jnp.sum(q * jax.nn.one_hot(action, choices), axis=-1) if choices and action is not None else q


def q_values_in_training(torso: Torso, params: Any, obs: Array, action: Array) -> tuple[Array, Any]:
    """Normalised by the statistics of this batch. Also the running statistics, moved toward those."""
    return _each(functools.partial(Critic(torso).apply, mutable=STATISTICS), params, obs, action)


def _each(apply: Callable[..., Any], params: Any, *inputs: Any) -> Any:
    count = len(jax.tree.leaves(params)[0])
    inputs = jax.tree.map(lambda x: jnp.stack([x] * count), inputs)  # cheaper than the transposes that sharing costs
    return jax.vmap(apply)(params, *inputs)
