"""The ways to choose among the keys of stored items."""

import dataclasses
import heapq
import itertools
import warnings
from typing import Any

import numpy as np

from steersman.dopamine.classes.replay.sum_tree import SumTree
from steersman.dopamine.config import Arguments
from steersman.errors import UsageError
from steersman.options import Count, checked


@dataclasses.dataclass(frozen=True)
class SampleMetadata:
    """What a sampler has drawn."""

    keys: np.ndarray


@dataclasses.dataclass(frozen=True)
class PrioritizedSampleMetadata(SampleMetadata):
    """The keys that were drawn by priority, with the `probabilities` that each had in one draw."""

    probabilities: np.ndarray


class UniformSamplingDistribution:
    """Draws keys with equal chances, and with replacement."""

    def __init__(self, seed: Any) -> None:
        self._rng = np.random.default_rng(seed)
        self._key_by_index: list[int] = []
        self._index_by_key: dict[int, int] = {}  # in the order in which they came

    @property
    def size(self) -> int:
        """The number of keys that it holds."""
        return len(self._key_by_index)

    def add(self, key: int, **kwargs: Any) -> None:
        """Holds `key` from now on. The `kwargs` have no effect, and warn unless they are None."""
        if unused := [name for name, value in kwargs.items() if value is not None]:
            warnings.warn(f"{unused[0]} has no effect on a {type(self).__name__}.", stacklevel=2)
        if self._index_by_key.setdefault(key, self.size) == self.size:
            self._key_by_index.append(key)

    def update(self, keys: Any, *args: Any, **kwargs: Any) -> None:
        """Only warns, since there are no priorities for `args` or `kwargs` to change."""
        warnings.warn(f"update has no effect on a {type(self).__name__}.", stacklevel=2)

    def remove(self, key: int) -> None:
        """Forgets `key`. The last key moves into the gap."""
        gap, last = self._indices(key)[0], self._key_by_index[-1]
        self._key_by_index[gap], self._index_by_key[last] = last, gap
        del self._key_by_index[-1], self._index_by_key[key]

    def sample(self, size: int) -> SampleMetadata:
        """Draws keys, with replacement."""
        count = self._count(size)
        return SampleMetadata(self._keys(self._rng.integers(self.size, size=count)))

    def clear(self) -> None:
        """Forgets every key."""
        self._key_by_index, self._index_by_key = [], {}

    def to_state_dict(self) -> dict[str, Any]:
        """All that decides its next draws."""
        return {
            "key_by_index": np.array(self._key_by_index, int),
            "index_by_key": np.array(list(self._index_by_key.items()), int),
            "rng_state": self._rng.bit_generator.state,
        }

    def from_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Goes on from a saved state."""
        self._rng.bit_generator.state = state_dict["rng_state"]
        self._key_by_index = state_dict["key_by_index"].tolist()
        self._index_by_key = dict(state_dict["index_by_key"].tolist())

    def _count(self, size: int) -> int:
        if not self.size:
            raise UsageError("There is nothing to sample yet. Add more steps first.")
        return checked("size", size, Count)

    def _keys(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._key_by_index[index] for index in indices.tolist()])

    def _indices(self, keys: Any) -> list[int]:
        try:
            return [self._index_by_key[key] for key in np.ravel(keys).tolist()]
        except KeyError as error:
            raise UsageError(f"The key {error} is not held, or no longer. Update a sample before adding.") from None


class PrioritizedSamplingDistribution(UniformSamplingDistribution):
    """Draws keys in proportion to priority ** `priority_exponent` (1), or uniformly while all priorities are 0.

    It holds up to `max_capacity` keys (a million), which must be at least the buffer's. What is left at None comes from
    the gin files.
    """

    def __init__(self, seed: Any, *, priority_exponent: float | None = None, max_capacity: int | None = None) -> None:
        super().__init__(seed)
        given = Arguments.unless_none(
            "PrioritizedSamplingDistribution", priority_exponent=priority_exponent, max_capacity=max_capacity
        )
        self._priority_exponent, self._max_capacity = given["priority_exponent"], given["max_capacity"]
        self._sum_tree = SumTree(self._max_capacity)

    def add(self, key: int, *, priority: float | None) -> None:  # type: ignore[override]
        """Holds `key` with this `priority`. None counts as 0."""
        if (index := self._index_by_key.get(key, self.size)) == self._max_capacity:
            raise UsageError(f"The sampler is full at {self.size} keys. Give it the buffer's max_capacity.")
        self._sum_tree.set(index, self._masses(priority or 0.0))
        super().add(key)

    def update(self, keys: Any, *, priorities: Any) -> None:
        """Gives new `priorities`, of 0 or more, to keys that are held."""
        self._sum_tree.set(self._indices(keys), self._masses(priorities))

    def remove(self, key: int) -> None:
        gap, last = self._indices(key)[0], self.size - 1
        self._sum_tree.set([last, gap], [0, self._sum_tree.get(last)])
        super().remove(key)

    def sample(self, size: int) -> PrioritizedSampleMetadata:
        count, tree = self._count(size), self._sum_tree
        if not tree.root:
            return PrioritizedSampleMetadata(super().sample(count).keys, np.full(count, 1 / self.size))
        indices = tree.query(tree.root * self._rng.random(count))
        return PrioritizedSampleMetadata(self._keys(indices), tree.get(indices) / tree.root)

    def clear(self) -> None:
        super().clear()
        self._sum_tree.clear()

    def to_state_dict(self) -> dict[str, Any]:
        return super().to_state_dict() | {"sum_tree": self._sum_tree.to_state_dict()}

    def from_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._sum_tree.from_state_dict(state_dict["sum_tree"])
        super().from_state_dict(state_dict)

    def _masses(self, priorities: Any) -> np.ndarray:
        """What is not positive stays as it is, for the tree to take or to refuse."""
        masses = np.array(priorities, float)
        return np.power(masses, self._priority_exponent, out=masses, where=masses > 0)


class SequentialSamplingDistribution(UniformSamplingDistribution):
    """Gives the lowest keys, or without `sort_samples` those that came first."""

    def __init__(self, seed: Any, sort_samples: bool = True) -> None:
        super().__init__(seed)
        self._sort_samples: bool = checked("sort_samples", sort_samples, bool)

    def sample(self, size: int) -> SampleMetadata:
        """The first keys. Too few are an error."""
        if (count := self._count(size)) > self.size:
            raise UsageError(f"A sample of {count} in order needs as many items, but there are {self.size}. Add more.")
        keys = self._index_by_key
        first = heapq.nsmallest(count, keys) if self._sort_samples else itertools.islice(keys, count)
        return SampleMetadata(np.array(list(first)))
