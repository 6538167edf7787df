"""The bindings that are in force. It notes which are read, so that the others can be reported."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from steersman.dopamine.catalog import CATALOG, WHY_UNUSED
from steersman.dopamine.catalog.entries import REQUIRED
from steersman.dopamine.gin_files import Binding, Reference
from steersman.errors import UsageError, unknown
from steersman.options import checked

T = TypeVar("T")
Options = dict[str, Any]  # of one of our agents


@dataclasses.dataclass
class Config:
    current: ClassVar["Config"]

    bindings: dict[tuple[str, str], Binding] = dataclasses.field(default_factory=dict)  # by configurable and parameter
    own: dict[str, str] = dataclasses.field(default_factory=dict)  # those of the user's configurables, as text
    idle_macros: list[Binding] = dataclasses.field(default_factory=list)
    read: set[tuple[str, str]] = dataclasses.field(default_factory=set)

    def report_unused(self) -> None:
        for binding in [*(found for key, found in self.bindings.items() if key not in self.read), *self.idle_macros]:
            why = WHY_UNUSED.get(binding.parameter, "this experiment does not read it")
            why = why if binding.parameter else "it defines a macro that nothing uses"
            warnings.warn(f"{binding.place}: {binding.key} has no effect: {why}.", stacklevel=3)


Config.current = Config()


class Arguments:
    """What one configurable is called with: the values `given` in Python, else its bindings, else its defaults."""

    def __init__(self, name: str, given: Mapping[str, Any] | None = None) -> None:
        self.name, self._config = name, Config.current
        self._given = {key: checked(key, value, self._declared(key)[0]) for key, value in (given or {}).items()}

    @classmethod
    def unless_none(cls, name: str, **given: Any) -> "Arguments":
        return cls(name, {parameter: value for parameter, value in given.items() if value is not None})

    def __contains__(self, parameter: str) -> bool:
        return parameter in CATALOG[self._owner(parameter)].parameters

    def __getitem__(self, parameter: str) -> Any:
        if parameter in self._given:
            return self._given[parameter]
        if binding := self.binding(parameter):
            self._config.read.add((self._owner(parameter), parameter))
            return binding.value
        if (default := self._declared(parameter)[1]) is REQUIRED:
            raise UsageError(f"{self.name}.{parameter} has no default. Bind it, in a gin file or with --gin_bindings.")
        return default

    def get(self, parameter: str, otherwise: Any = None) -> Any:
        """`otherwise` if it has no such parameter."""
        return self[parameter] if parameter in self else otherwise  # noqa: SIM401

    def peek(self, parameter: str) -> Any:
        """Its value. This does not count as reading it."""
        binding = self.binding(parameter)
        return self._given.get(parameter, binding.value if binding else self._declared(parameter)[1])

    def binding(self, parameter: str) -> Binding | None:
        """The binding that decides `parameter`. This does not count as reading it."""
        return None if parameter in self._given else self._config.bindings.get((self._owner(parameter), parameter))

    def in_python(self, parameter: str) -> Any:
        """The value that was given for `parameter`, or None."""
        return self._given.get(parameter)

    def is_set(self, parameter: str) -> bool:
        return parameter in self._given or self.binding(parameter) is not None

    def settle(self, parameter: str, value: Any) -> None:
        """`parameter` has `value` here whatever is bound. A binding that agrees needs no report."""
        if (binding := self.binding(parameter)) and binding.value == value:
            self._config.read.add((self._owner(parameter), parameter))

    def pick(self, parameter: str, table: Mapping[str, T], advice: str = "") -> T:
        """The row of `table` for the `@reference` that `parameter` holds."""
        value = self[parameter]
        if isinstance(value, Reference) and value.name in table:
            return table[value.name]
        choices = ", ".join(f"@{name}" for name in table if not name.islower() or all(map(str.islower, table)))
        shown = getattr(value, "__name__", repr(value))
        raise self.error(parameter, f"{self.name}.{parameter} cannot be {shown}. Choose from: {choices}. {advice}")

    def error(self, parameter: str, message: object) -> UsageError:
        """`message`, after the place where `parameter` was bound."""
        binding = self.binding(parameter)
        return UsageError((f"{binding.place}: {message}" if binding else str(message)).strip())

    def _owner(self, parameter: str) -> str:
        name = self.name
        while parameter not in CATALOG[name].parameters and CATALOG[name].parent:
            name = CATALOG[name].parent
        return name

    def _declared(self, parameter: str) -> tuple[Any, Any]:
        parameters = CATALOG[self._owner(parameter)].parameters
        if parameter not in parameters:
            raise unknown(f"{self.name} parameter", parameter, parameters)
        return parameters[parameter]


def bound(key: str) -> Any:
    """A field of a dataclass whose default is what the gin files give `configurable.parameter` when it is made."""
    name, parameter = key.split(".")
    return dataclasses.field(default_factory=lambda: Arguments(name)[parameter])
