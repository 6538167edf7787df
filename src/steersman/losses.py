"""Losses and targets as pure functions of one sample. Batching and importance weights are applied outside.

`discount` is γᵏ after k steps, or 0 if the episode terminated. No gradient flows into a target.
"""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Scalar, ScalarLike

__all__ = [
    "categorical_projection",
    "clipped_surrogate",
    "cross_entropy",
    "gaussian_histogram",
    "generalized_advantages",
    "huber",
    "quantile_huber",
    "squared",
    "two_hot",
]


def squared(error: Array) -> Array:
    """½ error², whose gradient is the error itself."""
    return 0.5 * error**2  # alg: squared


def huber(error: Array, kappa: ScalarLike = 1.0) -> Array:
    """½ error² within ±`kappa` and linear beyond, so that the gradient is the error clipped to ±κ."""
    slope = stop_gradient(jnp.clip(error, jnp.negative(kappa), kappa))  # alg: huber
    return slope * (error - 0.5 * slope)  # alg: huber


def cross_entropy(logits: Float[Array, " atoms"], target: Float[Array, " atoms"]) -> Scalar:
    """−Σ `target` · ln softmax(`logits`), which stays finite when a probability underflows."""
    return -jnp.sum(stop_gradient(target) * jax.nn.log_softmax(logits))  # alg: cross-entropy


def two_hot(value: ScalarLike, support: Float[Array, " atoms"]) -> Float[Array, " atoms"]:
    """Shares a unit mass between the two atoms around `value`, keeping its mean. `support` is evenly spaced."""
    spacing = (support[-1] - support[0]) / (len(support) - 1)  # alg: place
    place = (jnp.clip(value, support[0], support[-1]) - support[0]) / spacing  # alg: place
    return jnp.maximum(0, 1 - jnp.abs(jnp.arange(len(support)) - place))  # alg: share


def gaussian_histogram(value: ScalarLike, support: Float[Array, " atoms"], ratio: ScalarLike) -> Float[Array, " atoms"]:
    """The mass of a Gaussian around `value` in the bin around each atom (Imani and White 2018). σ is `ratio` bins."""
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    edges = jnp.append(support - spacing / 2, support[-1] + spacing / 2)
    below = jax.lax.erf((edges - jnp.clip(value, support[0], support[-1])) / (2**0.5 * ratio * spacing))
    return jnp.diff(below) / (below[-1] - below[0])


def categorical_projection(
    next_probs: Float[Array, " atoms"], support: Float[Array, " atoms"], reward: ScalarLike, discount: ScalarLike
) -> Float[Array, " atoms"]:
    """The distribution of reward + discount · Z on the evenly spaced `support` (Bellemare et al. 2017, Algorithm 1).

    Z has the probabilities `next_probs`. Unlike the paper's listing, keeps mass that lands exactly on an atom.
    """
    moved = reward + discount * support  # alg: shift
    return next_probs @ jax.vmap(two_hot, (0, None))(moved, support)  # alg: project


def quantile_huber(
    quantiles: Float[Array, " n"], levels: Float[Array, " n"], targets: Float[Array, " m"], kappa: ScalarLike = 1.0
) -> Scalar:
    """Summed over the `quantiles` at `levels` τ, and averaged over the sampled `targets` (Dabney et al. 2018).

    As there, `kappa` = 0 stands for the absolute error, the only loss whose minimum is at the quantiles themselves.
    """
    errors = stop_gradient(targets)[None, :] - quantiles[:, None]  # alg: pairs
    tilt = jnp.abs(levels[:, None] - (errors < 0))  # alg: tilt
    costs = jnp.where(jnp.equal(kappa, 0), jnp.abs(errors), huber(errors, kappa))  # alg: size
    return jnp.sum(jnp.mean(tilt * costs, axis=1))  # alg: tilt


def generalized_advantages(
    td_errors: Float[Array, "time *copies"],
    discounts: Float[Array, "time *copies"],
    ended: Bool[Array, "time *copies"],
    gae_lambda: ScalarLike,
) -> Float[Array, "time *copies"]:
    """Âₜ = δₜ + γλ Âₜ₊₁, cut wherever an episode `ended` (Schulman et al. 2016). With λ = 1, Â + V is the return.

    δ are the `td_errors`, γ the `discounts` of each step, and λ is `gae_lambda`.
    """

    def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        td_error, fade = step
        advantage = td_error + fade * later  # alg: gae
        return advantage, advantage

    fades = jnp.where(ended, 0, gae_lambda * discounts)  # alg: gae-cut
    return jax.lax.scan(earlier, jnp.zeros_like(td_errors[0]), (td_errors, fades), reverse=True)[1]  # alg: gae


def clipped_surrogate(ratio: Array, advantage: Array, epsilon: ScalarLike) -> Array:
    """PPO's objective, to be maximised: `ratio` · `advantage`, with no gain from a ratio beyond 1 ± `epsilon`."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - epsilon, 1 + epsilon) * advantage)  # alg: surrogate
