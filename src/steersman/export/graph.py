"""A policy as a list of simple array operations, which each format spells in its own way."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

DTYPES = {"f": "float32", "i": "int64", "u": "int64", "b": "bool"}


class Value(NamedTuple):
    """An array that depends on the observation. It has a leading batch axis, which `shape` leaves out."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclasses.dataclass(eq=False)
class Known:
    """An array that does not depend on the observation, and has no batch axis."""

    array: Any
    learned: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.array)


Operand = Value | Known


class Step(NamedTuple):
    """Axes in `details` count the batch axis, and shapes leave it out."""

    operation: str
    inputs: tuple[str, ...]
    output: Value
    details: dict[str, Any]


class Graph:
    """From the observation to the action. A memory is a second input and a second output."""

    def __init__(self, *shapes: tuple[int, ...]) -> None:
        self.inputs = [Value(name, shape, "float32") for name, shape in zip(("x0", "m0"), shapes, strict=False)]
        self.outputs: list[Value] = []
        self.steps: list[Step] = []
        self.constants: dict[str, np.ndarray] = {}
        self.learned: set[str] = set()
        self._names: dict[Known, str] = {}
        self._reshaped: dict[str, Value] = {}

    def add(
        self, operation: str, inputs: list[Operand], shape: tuple[int, ...], dtype: str, /, **details: Any
    ) -> Value:
        output = Value(f"x{len(self.steps) + 1}", tuple(shape), dtype)
        self.steps.append(Step(operation, tuple(map(self._name, inputs)), output, details))
        return output

    def reshape(self, value: Value, shape: tuple[int, ...]) -> Value:
        """The batch axis takes up whatever `shape` has no room for."""
        source, shape = self._reshaped.get(value.name, value), tuple(map(int, shape))
        if shape in (value.shape, source.shape):
            return value if shape == value.shape else source
        reshaped = self.add("reshape", [source], shape, value.dtype, shape=(-1, *shape))
        self._reshaped[reshaped.name] = source
        return reshaped

    def transpose(self, value: Value, order: list[int]) -> Value:
        shape, long = tuple(value.shape[axis] for axis in order), [axis for axis in order if value.shape[axis] > 1]
        if long == sorted(long):
            return self.reshape(value, shape)
        return self.add("transpose", [value], shape, value.dtype, axes=(0, *(int(axis) + 1 for axis in order)))

    def end(self, outputs: list[Value]) -> None:
        """Drops all that the `outputs` do not need."""
        needed, kept = {output.name for output in outputs}, []
        for step in reversed(self.steps):
            if step.output.name in needed:
                needed.update(step.inputs)
                kept.append(step)
        self.outputs, self.steps = outputs, kept[::-1]
        self.constants = {name: array for name, array in self.constants.items() if name in needed}
        self.learned &= needed

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return operand.name
        if operand not in self._names:
            array = np.asarray(operand.array)
            learned = operand.learned and array.dtype.kind == "f"
            self._names[operand] = name = f"{'w' if learned else 'c'}{len(self._names)}"
            self.constants[name] = np.array(array, DTYPES[array.dtype.kind], order="C")
            self.learned.update([name] if learned else [])
        return self._names[operand]
