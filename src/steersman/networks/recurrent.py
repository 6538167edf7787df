"""A gated recurrent unit (Cho et al. 2014) after a torso."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from steersman.networks.torso import Torso


class GRU(nn.Module):
    """A memory is the unit's state and then the last action. What is seen is its new state and the torso's features."""

    torso: Torso
    size: int
    span: int  # the most steps for which a number of the state lasts, at first

    @nn.compact
    def __call__(
        self, obs: Array, memory: Float[Array, "time *batch memory"], ended: Bool[Array, "time *batch"]
    ) -> Float[Array, "time *batch seen"]:
        """Begins with the first step's state. Of the later memories it reads only the actions."""
        features = self.torso(obs, self.torso.dense)
        inputs = jnp.concatenate([features, memory[..., self.size :]], axis=-1)
        drives = self.torso.dense(3 * self.size)(inputs)
        weights = self.param("kernel", nn.initializers.orthogonal(), (self.size, 3 * self.size))
        lasting = self.param("lasting", self._log_lifetimes)

        def step(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            drive, echo = jnp.split(row[0], 3, axis=-1), jnp.split(state @ weights, 3, axis=-1)  # alg: cell
            keep, recall = nn.sigmoid(drive[0] + echo[0] + lasting), nn.sigmoid(drive[1] + echo[1])  # alg: cell
            state = keep * state + (1 - keep) * jnp.tanh(drive[2] + recall * echo[2])  # alg: cell
            return jnp.where(row[1][..., None], 0, state), state  # alg: forget

        first = memory[0, ..., : self.size]
        if len(obs) == 1:  # without a loop, so that it can be exported
            states = step(first, (drives[0], ended[0]))[1][None]
        else:
            states = jax.lax.scan(step, first, (drives, ended))[1]  # alg: unroll
        return jnp.concatenate([states, features], axis=-1)

    @nn.nowrap
    def _log_lifetimes(self, key: PRNGKeyArray) -> Array:
        """With the usual bias of 0, state and gradients would halve at each step (Tallec and Ollivier 2018)."""
        return jax.random.uniform(key, (self.size,), minval=-1, maxval=jnp.log(self.span))
