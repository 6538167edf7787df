"""Proportional priorities (Schaul et al. 2016) in a sum tree that lives inside compiled code."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Scalar

from steersman.replay.constants import PRIORITY_FLOOR, TOP_DECAY

FAN_OUT = 16  # XLA pays per operation, so a wide and shallow tree beats a binary one


class SumTree(NamedTuple):
    """Its `levels` are rows of sibling nodes, from the root's children down to the leaves."""

    levels: tuple[Float[Array, "nodes fan_out"], ...]

    @classmethod
    def empty(cls, leaves: int) -> Self:
        """With room for so many `leaves`, all 0."""
        rows = [-(-leaves // FAN_OUT)]
        while rows[0] > 1:
            rows.insert(0, -(-rows[0] // FAN_OUT))
        return cls(tuple(jnp.zeros((count, FAN_OUT), jnp.float32) for count in rows))

    @property
    def total(self) -> Scalar:
        """The sum of the leaves."""
        return self.levels[0].sum()

    def get(self, slots: Int[Array, " batch"]) -> Float[Array, " batch"]:
        """The leaves at `slots`."""
        return self.levels[-1][slots // FAN_OUT, slots % FAN_OUT]

    def set(self, slots: Int[Array, " batch"], values: Float[Array, " batch"]) -> Self:
        """With `values` at `slots`. Parents are summed afresh, so that rounding errors never pile up."""
        levels: list[Array] = []
        for level in reversed(self.levels):
            slots, child = jnp.divmod(slots, FAN_OUT)  # alg: sum
            level = level.at[slots, child].set(values, mode="promise_in_bounds")  # alg: sum
            values = level[slots].sum(axis=1)  # alg: sum
            levels.insert(0, level)
        return self._replace(levels=tuple(levels))

    def find(self, masses: Float[Array, " batch"]) -> Int[Array, " batch"]:
        """The leaves that hold `masses` when all are laid end to end. Never an empty one, whatever the rounding."""
        earlier = np.triu(np.ones((FAN_OUT, FAN_OUT), np.float32), 1)
        slots = jnp.zeros(len(masses), jnp.int32)
        for level in self.levels:
            children = level[slots]  # alg: find
            starts = jnp.dot(children, earlier, precision="highest")  # alg: find
            reached = (children > 0) & (starts <= masses[:, None])  # alg: find
            slots = slots * FAN_OUT + jnp.where(reached, np.arange(FAN_OUT), 0).max(axis=1)  # alg: find
            masses = masses - jnp.where(reached, starts, 0).max(axis=1)  # alg: find
        return slots


class Priorities(NamedTuple):
    """Priorities as multiples of `unit`, the largest error of the first update.

    Steps stored before that update have priority 1, so they stand level with the task's errors, whatever their scale.
    """

    tree: SumTree
    top: Scalar
    unit: Scalar

    @classmethod
    def empty(cls, slots: int) -> Self:
        return cls(SumTree.empty(slots), top=jnp.float32(1), unit=jnp.float32(0))

    def add(self, slots: Int[Array, " batch"], alpha: float, new: Array | bool = True) -> Self:
        """The `new` slots get the top priority, and the others none."""
        return self._replace(tree=self.tree.set(slots, jnp.full(len(slots), self.top**alpha) * new))  # alg: new

    def update(self, slots: Int[Array, " batch"], errors: Float[Array, " batch"], alpha: float) -> Self:
        priorities = jnp.abs(errors) + PRIORITY_FLOOR  # alg: priority
        unit = jnp.where(self.unit > 0, self.unit, priorities.max())  # alg: calibrate
        top = jnp.maximum(TOP_DECAY * self.top, priorities.max() / unit)  # alg: top
        return type(self)(self.tree.set(slots, (priorities / unit) ** alpha), top, unit)  # alg: store
