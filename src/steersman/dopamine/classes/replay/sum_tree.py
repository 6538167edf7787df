"""The sum tree of our own buffer, with checks."""

from typing import Any

import numpy as np

from steersman.errors import UsageError
from steersman.options import Count, checked
from steersman.replay.standalone import host_trees


class SumTree:
    """`capacity` values of 0 or more, laid end to end. Each method takes one number or an array."""

    def __init__(self, capacity: int) -> None:
        self._capacity: int = checked("capacity", capacity, Count)
        self._trees, self.max_recorded_priority = host_trees.empty(self._capacity, with_min=False), 1.0

    @property
    def root(self) -> float:
        """The sum of all values."""
        return float(self._trees[host_trees.SUM, host_trees.ROOT])

    def set(self, indices: Any, values: Any) -> None:
        """Puts `values` at `indices`. Of the values for a repeated index, the first counts."""
        slots, masses = np.ravel(self._slots(indices)), np.ravel(values).astype(float)
        if slots.shape != masses.shape or not (np.isfinite(masses) & (masses >= 0)).all():
            raise UsageError(
                f"The values are {values}. Give a finite one of 0 or more for each of {len(slots)} places."
            )
        for slot, mass in zip(slots[::-1].tolist(), masses[::-1].tolist(), strict=True):
            host_trees.put(self._trees, slot, mass)
        self.max_recorded_priority = float(masses.max(initial=self.max_recorded_priority))

    def get(self, index: Any) -> Any:
        """The value at `index`."""
        return self._trees[host_trees.SUM, self._trees.shape[1] // 2 + self._slots(index)]

    def query(self, targets: Any) -> Any:
        """The index of the value that lies under each of the `targets`."""
        points = np.array(targets, float)
        if not ((points >= 0) & (points < self.root)).all():
            raise UsageError(f"The targets are {targets}. Give numbers from 0 to below the root, {self.root}.")
        return host_trees.find(self._trees, points.ravel()).reshape(points.shape)[()]

    def clear(self) -> None:
        """Sets every value to 0."""
        self._trees[:] = 0

    def to_state_dict(self) -> dict[str, Any]:
        """A copy of the nodes, and the largest value that was ever set."""
        return {"nodes": self._trees[host_trees.SUM, 1:].copy(), "max_recorded_priority": self.max_recorded_priority}

    def from_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes on the state of a tree of the same capacity."""
        if len(state_dict["nodes"]) != self._trees.shape[1] - 1:
            raise UsageError(f"This tree's capacity of {self._capacity} is not that of the saved one. Give the same.")
        self._trees[host_trees.SUM, 1:] = state_dict["nodes"]
        self.max_recorded_priority = state_dict["max_recorded_priority"]

    def _slots(self, indices: Any) -> np.ndarray:
        slots = np.asarray(indices)
        if slots.dtype.kind not in "iu" or not ((slots >= 0) & (slots < self._capacity)).all():
            raise UsageError(f"The indices are {indices}. Give whole numbers below the capacity, {self._capacity}.")
        return slots.astype(np.int64)
