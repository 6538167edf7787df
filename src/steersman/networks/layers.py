"""Layers and initialisers."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, PRNGKeyArray

Layer = Callable[[int], nn.Module]  # makes a layer with so many outputs
NOTES = "intermediates"  # the collection in which modules leave what side losses and logs need of their insides
Notes = dict[str, tuple[Any, ...]]
XAVIER = nn.initializers.xavier_uniform()
INITIALIZERS = {
    "xavier": XAVIER,
    "fan-in": nn.initializers.variance_scaling(3**-0.5, "fan_in", "uniform"),  # within ±3^¼ / √inputs
    "orthogonal": nn.initializers.orthogonal(2**0.5),
}


def uniform_within(bound: float) -> nn.initializers.Initializer:
    def draw(key: PRNGKeyArray, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
        return bound * jax.random.uniform(key, shape, dtype, -1, 1)

    return draw


def apply_with_notes(module: nn.Module, params: Any, *inputs: Any, **settings: Any) -> tuple[Any, Notes]:
    """The output, and by name what was left in `NOTES`, wherever in the module that was."""
    output, left = module.apply(params, *inputs, mutable=NOTES, **settings)
    notes: Notes = {}
    for path, values in flatten_dict(left).items():
        notes[path[-1]] = notes.get(path[-1], ()) + values
    return output, notes


def unit_vectors(x: Array, axis: int = -1) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis, keepdims=True) + 1e-12)


def dense(size: int, kernel_init: nn.initializers.Initializer = XAVIER, **settings: Any) -> nn.Dense:
    """Flax's dense layer with a faster gradient. Apply it to whole batches: under `vmap` that gradient is slow.

    It has `size` outputs, and `kernel_init` draws its weights. The `settings` go to `nn.Dense`.
    """
    return nn.Dense(size, kernel_init=kernel_init, dot_general=lambda x, w, *_, **__: matmul(x, w), **settings)


@jax.custom_vjp
def matmul(x: Float[Array, "*batch inputs"], w: Float[Array, "inputs outputs"]) -> Float[Array, "*batch outputs"]:
    return x @ w


def _matmul_gradient(inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = inputs
    # XLA's fast CPU kernels take no transposed left operand, so xᵀ is laid out in memory first.
    columns = jax.lax.optimization_barrier(x.reshape(-1, len(w)).T.ravel()).reshape(len(w), -1)
    return slope @ w.T, columns @ slope.reshape(columns.shape[1], w.shape[1])


matmul.defvjp(lambda x, w: (x @ w, (x, w)), _matmul_gradient)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """With a slope of 1 at 0. Biases start at 0, so with JAX's slope of 0 no layer would learn from an input of zeros.

    An observation that never varies is standardised to just that.
    """
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, _, x: jnp.where(x >= 0, tangent, 0))
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": relu, "tanh": nn.tanh, "silu": nn.silu}


def _held(vector: Array) -> Array:
    """The same numbers. Only a scatter stops XLA from working them out anew for each row of a batch."""
    return jnp.zeros_like(vector).at[jnp.arange(len(vector))].add(vector)


class NoisyDense(nn.Module):
    """A dense layer with learned, factorised noise on its weights (Fortunato et al. 2018).

    The noise is drawn from the "sample" stream once per call, for the whole batch. Without that stream there is none.
    """

    size: int
    first_spread: float = 0.5  # times 1 / √inputs

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs = x.shape[-1]
        mean, spread = uniform_within(inputs**-0.5), nn.initializers.constant(self.first_spread * inputs**-0.5)
        y = dense(self.size, mean, bias_init=mean, name="mean")(x)  # alg: noisy
        if self.has_rng("sample"):
            noise = jax.random.normal(self.make_rng("sample"), (inputs + self.size,))  # alg: noise
            noise = jnp.sign(noise) * jnp.sqrt(jnp.abs(noise))  # alg: noise
            before, after = jnp.split(_held(noise) if x.size > inputs else noise, [inputs])  # alg: noise
            y += after * dense(self.size, spread, bias_init=spread, name="spread")(before * x)  # alg: noisy
        return y


class MLP(nn.Module):
    """Layers, each followed by `activation`."""

    sizes: Sequence[int]
    activation: Callable[[Array], Array]
    layer: Layer

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for size in self.sizes:
            x = self.activation(self.layer(size)(x))
            self.sow(NOTES, "hidden", x)
        return x
