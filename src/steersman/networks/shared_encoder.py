"""One CNN under an actor and its critics, which only the critics train (Yarats et al. 2021, arXiv:1910.01741)."""

import flax.linen as nn
from jaxtyping import Array

from steersman.networks.layers import dense
from steersman.networks.torso import Torso


class Encoder(nn.Module):
    torso: Torso

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        return self.torso.replace(_initializer="usual").encode(obs)


class Neck(nn.Module):
    """Narrows the encoder's features, for the actor or for the critics. The wider kind is that of Dopamine's CALE."""

    torso: Torso
    for_critic: bool

    @nn.compact
    def __call__(self, features: Array) -> Array:
        if self.torso.network == "sac-ae":
            return nn.tanh(nn.LayerNorm()(dense(50, nn.initializers.orthogonal())(features)))
        x = dense(512)(features)
        return nn.relu(nn.LayerNorm()(x) if self.for_critic else x)
