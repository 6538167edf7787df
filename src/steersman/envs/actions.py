"""Between an action space and the rows that an algorithm chooses. `xp` is NumPy, or jax.numpy when compiled."""

import functools
import math
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from steersman.envs.spaces import LARGEST_BOUND, leaves, numbers
from steersman.errors import UsageError

ANY_KIND = ("discrete", "continuous", "factored")
MOST_COMBINATIONS = 4096  # of several choices, for an algorithm that weighs each combination
MOST_LEVELS = 64  # of an integer that a factored policy chooses; one with more is rounded from a Gaussian


class Actions(NamedTuple):
    """What an algorithm knows of its actions: `size` choices if they are `discrete`, else `size` numbers.

    Those lie in [−1, 1], but for the first of a factored action: each is a choice among one of the `counts`.
    """

    discrete: bool
    size: int
    counts: tuple[int, ...] = ()

    @property
    def kind(self) -> str:
        return "discrete" if self.discrete else "factored" if self.counts else "continuous"

    @property
    def choices(self) -> int:
        """The length of a mask. A factored action's has equal room for each of its choices."""
        return self.size if self.discrete else len(self.counts) * max(self.counts, default=0)


class ActionMap:
    """The `form` of a space that suits an algorithm that `handles` these kinds; if none does, the nearest."""

    def __init__(self, space: Space, handles: Collection[str] = ANY_KIND) -> None:
        self.space, self._leaves = space, [leaf for _, leaf, _ in leaves(space, name="action")]
        parts = [_components(leaf) for leaf in self._leaves] or [np.zeros((4, 0))]
        self.low, self.high, whole, ordered = np.concatenate(parts, axis=1)
        if not self.low.size:
            raise UsageError(f"The actions {space} hold no number. Give a space with at least one.")
        self.whole, counts = whole > 0, self.high - self.low + 1
        few = math.prod(counts.tolist()) <= MOST_COMBINATIONS
        one = isinstance(space, spaces.Discrete) or (len(counts) == 1 and whole.all() and few)
        joint = one or (whole.all() and few and "factored" not in handles)
        if joint and ("discrete" in handles or not ordered.all()):
            self._chosen, self.form = self.whole, Actions(discrete=True, size=int(counts.prod()))
        else:
            self._chosen = (ordered == 0) | (self.whole & (counts <= MOST_LEVELS) & ("factored" in handles))
            self.form = Actions(False, len(counts), tuple(int(count) for count in counts[self._chosen]))
        self._counts, self._order = counts[self._chosen].astype(int), np.argsort(~self._chosen, kind="stable")
        self._middle, self._reach = (self.low + self.high) / 2, (self.high - self.low + whole) / 2
        self._plain = isinstance(space, spaces.Box) and not whole.any()

    def __call__(self, rows: Any, xp: ModuleType = np) -> Any:
        """A batch of members of the space: an array, or a dict or a tuple of them."""
        if isinstance(space := self.space, spaces.Discrete):
            return _shaped(space, rows + space.start, xp)
        flat = self.flat(rows, xp)
        if self._plain:
            return _shaped(space, flat, xp)
        ends = np.cumsum([math.prod(leaf.shape) for leaf in self._leaves])
        parts = zip(self._leaves, xp.split(flat, ends[:-1], axis=1), strict=True)
        return _nested(space, (_shaped(leaf, part, xp) for leaf, part in parts))

    def each(self, rows: np.ndarray) -> Any:
        """A sequence with one member of the space for each row."""
        if type(space := self.space) is spaces.Discrete:  # what the rest comes to, in a third of the time
            return np.add(rows, space.start, dtype=space.dtype, casting="unsafe")
        batch = self(rows)
        return batch if isinstance(batch, np.ndarray) else [member(batch, row) for row in range(len(rows))]

    def flat(self, rows: Any, xp: ModuleType = np) -> Any:
        """The environment's numbers, part after part."""
        if self.form.discrete:
            table = self._combinations + self.low
            return table[rows] if xp is np else (rows[:, None] == np.arange(len(table))).astype(np.float32) @ table
        rows = rows[:, np.argsort(self._order)] if self.form.counts else rows
        values = self._middle + rows * self._reach
        if not self._plain:
            values = xp.where(self._chosen, self.low + rows, xp.where(self.whole, xp.floor(values + 0.5), values))
        return xp.minimum(xp.maximum(values, self.low), self.high)

    def rows(self, actions: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Members of the space, alone or in a `batch`, as the rows that an algorithm would have chosen."""
        parts = [
            numbers(value, (*batch, *leaf.shape), f"The {name}").reshape(math.prod(batch), -1)
            for name, leaf, value in leaves(self.space, actions, "action")
        ]
        flat, low, high = np.concatenate(parts, axis=1, dtype=float), self.low, self.high
        slack = 1e-6 * np.maximum(np.abs(low), np.abs(high)) * ~self.whole  # for a bound that went through float32
        if not np.all((low - slack <= flat) & (flat <= high + slack) & (~self.whole | (flat == np.floor(flat)))):
            raise UsageError(f"The action {actions} is not in {self.space}. Give it in the environment's own units.")
        if self.form.discrete:
            return np.ravel_multi_index(tuple((flat - low).astype(int).T), self._counts).astype(np.int32)
        scaled = (2 * flat - low - high) / np.where(self._reach > 0, 2 * self._reach, 1)
        return np.where(self._chosen, flat - low, scaled)[:, self._order].astype(np.float32)

    @property
    def mask_size(self) -> int:
        """An environment's mask has an entry for each value of each choice in turn."""
        return int(self._counts.sum())

    def allowed(self, masks: Any) -> Any:
        """A batch of an environment's masks, as booleans for the `form.choices`."""
        starts = np.cumsum(self._counts) - self._counts
        if self.form.discrete:
            return functools.reduce(lambda a, b: a & b, (masks[:, at] for at in (self._combinations + starts).T))
        levels = np.arange(self._counts.max())
        real = (levels < self._counts[:, None]).ravel()
        return masks[:, (starts[:, None] + levels).ravel() * real] & real

    def leaves_a_choice(self, allowed: Any) -> Any:
        """For each row of `allowed`, whether any action is left."""
        return allowed.reshape(len(allowed), len(self.form.counts) or 1, -1).any(axis=2).all(axis=1)

    @functools.cached_property
    def _combinations(self) -> np.ndarray:
        return np.indices(self._counts).reshape(len(self._counts), -1).T


def member(batch: Any, row: int) -> Any:
    """One of a batch of observations or actions."""
    if isinstance(batch, dict):
        return {key: member(part, row) for key, part in batch.items()}
    return tuple(member(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def _components(leaf: Any) -> np.ndarray:
    """For each number: its lowest and its highest value, whether it is whole, and whether its values have an order."""
    if isinstance(leaf, spaces.Box):
        low, high, whole, ordered = leaf.low, leaf.high, leaf.dtype.kind != "f", leaf.dtype.kind != "b"
        if not (leaf.is_bounded() and np.all(np.abs(np.array([low, high], float)) < LARGEST_BOUND)):
            raise UsageError(
                f"Actions are scaled to their bounds, but {leaf} is unbounded. Give the Box finite bounds."
            )
    elif isinstance(leaf, spaces.MultiBinary):
        low, high, whole, ordered = np.zeros(leaf.shape), np.ones(1), True, False
    else:
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        low, high, whole, ordered = leaf.start, leaf.start + (counts - 1), True, False
    return np.array(np.broadcast_arrays(low, high, whole, ordered), float).reshape(4, -1)


def _shaped(leaf: Any, flat: Any, xp: ModuleType) -> Any:
    compiled = np.float32 if leaf.dtype.kind == "f" else bool if leaf.dtype.kind == "b" else np.int32
    return flat.reshape(-1, *leaf.shape).astype(leaf.dtype if xp is np else compiled)


def _nested(space: Any, parts: Iterator[Any]) -> Any:
    """In the order of `leaves`."""
    if isinstance(space, spaces.Dict):
        found = {key: _nested(space[key], parts) for key in sorted(space.spaces, key=str)}
        return {key: found[key] for key in space.spaces}
    return tuple(_nested(part, parts) for part in space) if isinstance(space, spaces.Tuple) else next(parts)
