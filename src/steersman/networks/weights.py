"""The weights of a network, packed into one vector."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

# To copy more weights than these out of the vector costs more than their own operations do. Checkpoints depend on it.
LARGE = 2**14


class Weights(struct.PyTreeNode):
    """Adam, clipping and target updates then cost one operation each, not one per layer: that halves the compile."""

    vector: Float[Array, " weights"]
    layout: Any = struct.field(pytree_node=False)
    shapes: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)
    large: tuple[Array, ...] = ()  # the arrays that stay out of the vector

    @classmethod
    def pack(cls, params: Any) -> Self:
        arrays, layout = jax.tree.flatten(params)
        small = [array.ravel() for array in arrays if array.size <= LARGE]
        large = tuple(array for array in arrays if array.size > LARGE)
        return cls(jnp.concatenate(small or [jnp.zeros(0)]), layout, tuple(array.shape for array in arrays), large)

    @property
    def params(self) -> Any:
        """The tree of arrays that was packed."""
        sizes = [math.prod(shape) for shape in self.shapes]
        small = iter(jnp.split(self.vector, np.cumsum([size for size in sizes if size <= LARGE], dtype=int)[:-1]))
        large = iter(self.large)
        parts = [next(small if size <= LARGE else large) for size in sizes]
        return jax.tree.unflatten(self.layout, map(jnp.reshape, parts, self.shapes))

    @property
    def arrays(self) -> Any:
        """What an optimiser moves: the vector, with the large arrays if there are any."""
        return (self.vector, *self.large) if self.large else self.vector

    def moved(self, step_size: Any, direction: Any) -> Self:
        """Against a `direction` that is shaped like `arrays`."""
        vector, *large = jax.tree.leaves(jax.tree.map(lambda w, d: w - step_size * d, self.arrays, direction))
        return self.replace(vector=vector, large=tuple(large))
