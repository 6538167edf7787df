"""Trees of arrays with their small leaves in one vector, since a compiled call pays for each array that passes."""

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

SMALL = 1024  # numbers; to copy more than these costs as much as an array of their own
PACKED_TYPES = tuple(map(np.dtype, (np.float32, np.int32, np.uint32, bool)))


class Packed(NamedTuple):
    words: Any  # the bits of the small leaves, as uint32
    large: list[Any]


class Packing:
    """Where each leaf lies. `packing_of` makes one object for equal trees, so that `jit` compares them at once."""

    def __init__(self, structure: Any, leaves: Sequence[tuple[tuple[int, ...], Any]]) -> None:
        self._leaves = leaves
        self._places: list[slice | int] = []  # among the words, or among the large leaves
        self.size = self.large = 0  # how many words there are, and how many large leaves
        for shape, dtype in leaves:
            if (size := math.prod(shape)) <= SMALL and dtype in PACKED_TYPES:
                self._places.append(slice(self.size, self.size + size))
                self.size += size
            else:
                self._places.append(self.large)
                self.large += 1
        self.numbers = structure.unflatten(range(len(leaves)))  # the tree, with the number of each leaf in its place

    def pack(self, leaves: Sequence[Any], xp: ModuleType = np, after: Sequence[Any] = ()) -> Packed:
        """The words begin with those of `after`."""
        words, large = [*after], []
        for leaf, place, (_, dtype) in zip(leaves, self._places, self._leaves, strict=True):
            if isinstance(place, int):
                large.append(leaf)
            else:
                flat = xp.asarray(leaf, dtype).ravel()
                words.append(flat.astype(np.uint32) if dtype.kind == "b" else flat.view(np.uint32))
        return Packed(xp.concatenate(words), large)

    def leaf(self, packed: Packed, number: int) -> Any:
        place, (shape, dtype) = self._places[number], self._leaves[number]
        if isinstance(place, int):
            return packed.large[place]
        words = packed.words[place].reshape(shape)
        return words.astype(bool) if dtype.kind == "b" else words.view(dtype)

    def column(self, rows: np.ndarray, number: int) -> np.ndarray:
        """A view, to write through, of one small leaf in each of the `rows` of words. Flags are 0 or 1."""
        shape, dtype = self._leaves[number]
        words = rows[:, self._places[number]].reshape(len(rows), *shape, copy=False)
        return words if dtype.kind == "b" else words.view(dtype)

    def unpack(self, packed: Packed) -> Any:
        return jax.tree.map(functools.partial(self.leaf, packed), self.numbers)


_shared = functools.lru_cache(maxsize=1024)(Packing)


def packing_of(tree: Any) -> Packing:
    """For trees like this one, of arrays or their shapes, which must have a small leaf."""
    leaves, structure = jax.tree.flatten(tree)
    return _shared(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
