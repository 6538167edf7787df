"""Losses that spread tokens over the experts of a mixture (Riquelme et al. 2021, A.2), and readings of their use."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from steersman.networks.experts import ROUTED
from steersman.networks.layers import Notes
from steersman.networks.routing import PerExpert
from steersman.nodes import Node
from steersman.options import NonNegative, detail, option


class Balance(Node):
    """Each loss is over the tokens of one observation."""

    balance_importance: NonNegative = option(0.0, "the cost of experts with unequal sums of gates", only_if=ROUTED)
    balance_load: NonNegative = option(
        0.0, "the cost of experts with unequal chances to be chosen", only_if={"mixture": "top-k"}
    )
    _balance_entropy: NonNegative = detail(0.0, "the cost of unequal counts of tokens, which has no gradient")

    def losses(self, notes: Notes, key: PRNGKeyArray, k: int) -> dict[str, Scalar]:
        losses = {}
        for route in notes.get("routing", ()):
            losses["ImportanceLoss"] = self.balance_importance * unevenness(route.gates.sum(axis=-2)).mean()
            if self._balance_entropy:
                losses["EntropyLoss"] = self._balance_entropy * (1 - evenness(route.chosen.sum(axis=-2)).mean())
        for logits in notes.get("logits", ()):
            chances = chances_to_be_chosen(logits, jax.random.normal(key, logits.shape), k)
            losses["LoadLoss"] = self.balance_load * unevenness(chances.sum(axis=-2)).mean()
        return losses


def unevenness(shares: Float[Array, "*batch experts"]) -> Float[Array, "*batch"]:
    """The squared coefficient of variation."""
    return shares.var(axis=-1) / shares.mean(axis=-1) ** 2


def evenness(counts: Float[Array, "*batch experts"]) -> Float[Array, "*batch"]:
    """The entropy, as a share of the most that it could be."""
    entropy = jax.scipy.special.entr(counts / counts.sum(axis=-1, keepdims=True)).sum(axis=-1)
    return entropy / jnp.log(counts.shape[-1]) if counts.shape[-1] > 1 else jnp.ones_like(entropy)


def chances_to_be_chosen(logits: PerExpert, noise: PerExpert, k: int) -> PerExpert:
    """That a logit with new noise, of σ = 1 / experts, beats the k-th largest with this standard `noise`."""
    sigma = 1 / logits.shape[-1]
    bar = jax.lax.top_k(logits + sigma * noise, k)[0][..., -1:]
    return jax.scipy.stats.norm.cdf((logits - bar) / sigma)


def use_of_units(notes: Notes, slope: Any) -> dict[str, Scalar]:
    """Under Dopamine's tags. A hidden unit is dormant if it is 0 on the whole batch."""
    readings = {}
    awake = [jnp.any(x != 0, axis=tuple(range(x.ndim - 1))) for x in notes.get("hidden", ())]
    awake += [jnp.any(x != 0, axis=tuple(range(1, x.ndim - 1))).ravel() for x in notes.get("expert_hidden", ())]
    if awake:
        readings["Stats/dormant_percentage"] = 100 * jnp.mean(~jnp.concatenate(awake))
    for route in notes.get("routing", ()):
        gates, tokens = route.gates.mean(axis=(0, 1)), route.chosen.sum(axis=1).mean(axis=0)
        for expert in range(len(gates)):
            readings |= {f"Stats/expert{expert}gate": gates[expert], f"Stats/selected_expert{expert}": tokens[expert]}
    for path, leaf in jax.tree.leaves_with_path(slope):
        if path[-1].key == "router":
            readings["Stats/mean_abs_grad_router"] = jnp.abs(leaf).mean()
    return readings
