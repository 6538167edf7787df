"""What goes into replay, what is kept there, and how that is saved."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from flax import struct

from steersman.dopamine.states import imported, path_of
from steersman.errors import UsageError


class TransitionElement(NamedTuple):
    """An `observation`, the `action` taken on it and its `reward`.

    `is_terminal` tells that the action terminated the episode, and `episode_end` alone that it was cut off there.
    """

    observation: Any
    action: Any
    reward: float
    is_terminal: bool
    episode_end: bool = False


class ReplayElement(struct.PyTreeNode):
    """Its target is `reward` + γⁿ · V(`next_state`), or `reward` alone if it `is_terminal`.

    `state` is the stack of frames, along a last axis, that `action` was taken on. `reward` is the discounted sum over
    the n steps. `TransitionAccumulator` sets `episode_end` to the same as `is_terminal`.
    """

    state: Any
    action: Any
    reward: Any
    next_state: Any
    is_terminal: Any
    episode_end: Any

    @property
    def is_compressed(self) -> bool:
        """Whether it is packed."""
        return isinstance(self.state, bytes)

    def pack(self) -> Self:
        """A copy with both states compressed into bytes."""
        return self.replace(state=_packed(self.state), next_state=_packed(self.next_state))

    def unpack(self) -> Self:
        """The inverse of `pack`."""
        return self.replace(state=_unpacked(self.state), next_state=_unpacked(self.next_state))


def to_columns(elements: Sequence[Any]) -> dict[str, Any]:
    """Named tuples or dataclasses as a few arrays, since a file could not hold one for each of a million."""
    if not elements:
        return {}
    kind = type(elements[0])
    if imported(path_of(kind)) is not kind or not (names := _fields(kind)):
        raise UsageError(f"A {kind.__name__} cannot be saved. Make it a dataclass, at the top of a module.")
    columns = {name: _column([getattr(element, name) for element in elements]) for name in names}
    return {"kind": path_of(kind), "columns": columns}


def from_columns(saved: dict[str, Any]) -> Iterator[Any]:
    """Calls no constructor, so that a file can make no code run."""
    if not saved:
        return
    kind, names = imported(saved["kind"]), list(saved["columns"])
    if kind is None or _fields(kind) != names:
        raise UsageError(f"The checkpoint holds a {saved['kind']}. Import its module first, as it was when saved.")
    for row in zip(*map(_values, saved["columns"].values()), strict=True):
        if issubclass(kind, tuple):
            yield tuple.__new__(kind, row)
            continue
        element = object.__new__(kind)
        for name, value in zip(names, row, strict=True):
            object.__setattr__(element, name, value)
        yield element


def _fields(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def _column(values: list[Any]) -> Any:
    if all(isinstance(value, bytes) for value in values):
        return {"joined": b"".join(values), "ends": np.cumsum([0, *map(len, values)])}
    if all(isinstance(value, int | float) or hasattr(value, "dtype") for value in values):
        return np.array(values) if len(set(map(np.shape, values))) == 1 else values
    return values


def _values(column: Any) -> Any:
    if isinstance(column, dict):
        return (column["joined"][start:end] for start, end in itertools.pairwise(column["ends"]))
    # A row that is a view would keep all the others in memory.
    return (row.copy() for row in column) if isinstance(column, np.ndarray) else column


def _packed(array: Any) -> bytes:
    array = np.asarray(array)
    return f"{array.dtype.str} {' '.join(map(str, array.shape))}\n".encode() + zlib.compress(array.tobytes(), 1)


def _unpacked(packed: bytes) -> np.ndarray:
    header, _, content = packed.partition(b"\n")
    dtype, *shape = header.decode().split()
    return np.frombuffer(zlib.decompress(content), dtype).reshape(tuple(map(int, shape)))
