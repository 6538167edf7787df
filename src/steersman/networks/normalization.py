"""Normalisation inside a network, and the statistics that a network may keep beside its weights."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

STATISTICS = "batch_stats"  # Flax's name for the collection. A network learns them where it is applied as mutable.
Norm = Literal["none", "layer", "batch"]
Activation = Callable[[Array], Array]


class BatchRenorm(nn.Module):
    """Batch normalisation that, once its running statistics have settled, corrects toward them (Ioffe 2017).

    So a network that acts on one observation computes what it did in training.
    """

    momentum: float = 0.99
    settled_after: int = 100_000  # batches

    @nn.compact
    def __call__(self, x: Float[Array, "*batch units"]) -> Array:
        units, batch = x.shape[-1], tuple(range(x.ndim - 1))
        mean = self.variable(STATISTICS, "mean", jnp.zeros, units)
        variance = self.variable(STATISTICS, "variance", jnp.ones, units)
        batches = self.variable(STATISTICS, "batches", jnp.int32, 0)
        scale, bias = self.param("scale", nn.initializers.ones, units), self.param("bias", nn.initializers.zeros, units)
        spread = jnp.sqrt(variance.value + 1e-3)
        if self.is_initializing() or not self.is_mutable_collection(STATISTICS):
            return (x - mean.value) * (scale / spread) + bias  # alg: running
        own_mean, own_variance = x.mean(batch), x.var(batch)  # alg: batch
        own_spread, settled = jnp.sqrt(own_variance + 1e-3), batches.value >= self.settled_after  # alg: batch
        r = jax.lax.stop_gradient(jnp.where(settled, jnp.clip(own_spread / spread, 1 / 3, 3), 1))  # alg: correct
        shift = jnp.clip((own_mean - mean.value) / spread, -5, 5)  # alg: correct
        d = jax.lax.stop_gradient(jnp.where(settled, shift, 0))  # alg: correct
        mean.value = self.momentum * mean.value + (1 - self.momentum) * own_mean  # alg: track
        variance.value = self.momentum * variance.value + (1 - self.momentum) * own_variance  # alg: track
        batches.value = batches.value + 1
        return (x - own_mean) * (r * scale / own_spread) + (d * scale + bias)  # alg: batch


def normalized(norm: Norm, activation: Activation) -> Activation:
    """`activation` with a layer of that kind beside it, where PQN's and CrossQ's authors put theirs."""
    if norm == "layer":
        return lambda x: activation(_unfused(nn.LayerNorm()(_unfused(x))))  # alg: layer
    return (lambda x: BatchRenorm()(activation(x))) if norm == "batch" else activation


@jax.custom_jvp
def _unfused(x: Array) -> Array:
    """The same numbers. XLA would fuse the layers on both sides with the norm's sums, at a fifth of the speed."""
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=23)


_unfused.defjvps(lambda tangent, *_: tangent)


def call_own(module: nn.Module, x: Array) -> Any:
    """A user's module. By Flax's custom, one with statistics is told whether to learn them by its argument `train`."""
    if "train" not in inspect.signature(module.__call__).parameters:
        return module(x)
    return module(x, train=module.is_mutable_collection(STATISTICS) and not module.is_initializing())
