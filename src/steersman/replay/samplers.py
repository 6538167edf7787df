"""Ways to choose which stored steps to learn from."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from steersman.replay.priorities import SumTree

__all__ = ["SumTree", "prioritized", "sequential", "uniform"]
POSITION_BITS = 12  # the other 20 are random, so under 0.4% of positions tie with another and keep their order


def uniform(key: PRNGKeyArray, size: ScalarLike, batch_size: int) -> Int[Array, " batch"]:
    """Positions below `size`, each equally likely, with replacement."""
    return jax.random.randint(key, (batch_size,), 0, size)  # alg: uniform


def sequential(start: ScalarLike, size: ScalarLike, batch_size: int) -> Int[Array, " batch"]:
    """Positions in order from `start`, wrapping round at `size`."""
    return (start + jnp.arange(batch_size)) % size


def shuffled(key: PRNGKeyArray, size: int) -> Int[Array, " size"]:
    """Each position below `size` once, in a random order."""
    if size > 2**POSITION_BITS:
        return jax.random.permutation(key, size)
    # That sorts pairs, and twice. Random bits above each position need one plain sort, which is far faster on a CPU.
    tagged = jax.random.bits(key, (size,), jnp.uint32) << POSITION_BITS | jnp.arange(size, dtype=jnp.uint32)
    return (jnp.sort(tagged) % 2**POSITION_BITS).astype(jnp.int32)


def prioritized(
    key: PRNGKeyArray, tree: SumTree, batch_size: int, beta: ScalarLike
) -> tuple[Int[Array, " batch"], Float[Array, " batch"]]:
    """Slots drawn in proportion to their leaves in `tree`, one from each equal share of the total, and their weights.

    The importance weights (N·P)^−`beta` are divided by the largest in the batch, which cancels N and the total.
    """
    shares = (jnp.arange(batch_size) + jax.random.uniform(key, (batch_size,))) / batch_size  # alg: draw
    slots = tree.find(shares * tree.total)  # alg: draw
    leaves = tree.get(slots)  # alg: weigh
    importance = (leaves.min() / leaves) ** beta  # alg: weigh
    # Always `slots`. Unless they depend on the weights, XLA copies the whole tree before it writes to them.
    return jnp.where(importance >= 0, slots, 0), importance
