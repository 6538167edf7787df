"""How tokens reach the slots of experts, and how the experts' answers return to them. Leading axes are a batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Links = Float[Array, "*batch tokens experts slots"]
PerExpert = Float[Array, "*batch tokens experts"]


class Routing(NamedTuple):
    dispatch: Links  # each token's weight in a slot's input
    combine: Links  # each slot's weight in a token's output
    gates: PerExpert  # how much a token wants each expert; they sum to 1
    chosen: PerExpert  # 1 for the experts that it wants most, whether or not they have room


def soft(logits: Links) -> Routing:
    """Each slot takes a mean of all tokens, and each token a mean of all slots (Puigcerver et al. 2024)."""
    dispatch = jax.nn.softmax(logits, axis=-3)  # alg: dispatch
    combine = jax.nn.softmax(logits, axis=(-2, -1))  # alg: combine
    gates = combine.sum(axis=-1)
    return Routing(dispatch, combine, gates, jax.nn.one_hot(gates.argmax(axis=-1), gates.shape[-1]))


def top_k(logits: PerExpert, k: int, slots: int) -> Routing:
    """Each token goes to its `k` best experts, and takes their answers times its gates (Riquelme et al. 2021).

    The tokens queue in order with their first choices, then with their second. An expert drops those beyond `slots`.
    """
    gates, experts = jax.nn.softmax(logits), logits.shape[-1]
    choices = jax.nn.one_hot(jax.lax.top_k(logits, k)[1].swapaxes(-1, -2), experts)  # (*batch, k, tokens, experts)
    ahead = jnp.cumsum(choices.reshape(*logits.shape[:-2], -1, experts), axis=-2).reshape(choices.shape) - 1
    chosen, place = choices.sum(axis=-3), (choices * ahead).sum(axis=-3)
    dispatch = chosen[..., None] * (place[..., None] == jnp.arange(slots))
    return Routing(dispatch, dispatch * gates[..., None], gates, chosen)
