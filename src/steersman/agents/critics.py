"""The critics of DDPG, TD3 and SAC: one network for Q(s, a), or twins."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steersman.networks.layers import uniform_within
from steersman.networks.torso import Torso


class Critic(nn.Module):
    torso: Torso

    @nn.compact
    def __call__(self, obs: Array, action: Array) -> Array:
        inputs = jnp.concatenate([self.torso.encode(obs), action], axis=-1)
        return self.torso.output(1, uniform_within(0.003))(self.torso.hidden(inputs, self.torso.dense))[..., 0]


def init_critics(torso: Torso, count: int, key: PRNGKeyArray, obs: Array, action: Array) -> Any:
    return jax.vmap(Critic(torso).init, (0, None, None))(jax.random.split(key, count), obs, action)


def q_values(torso: Torso, params: Any, obs: Array, action: Array) -> Float[Array, "critics *batch"]:
    count = len(jax.tree.leaves(params)[0])
    inputs = (jnp.stack([x] * count) for x in (obs, action))  # cheaper than the transposes that sharing them costs
    return jax.vmap(Critic(torso).apply)(params, *inputs)  # type: ignore[return-value]
