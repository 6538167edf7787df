"""Options: dataclass fields that users set by one flat name, checked against their annotations.

A dataclass may hold others as parts; their options join its own in one flat namespace.
"""

import dataclasses
import functools
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from steersman.errors import UsageError, unknown

T = TypeVar("T")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


# The outer limits are those of the 32-bit numbers that compiled code works with.
Real = Annotated[float, Field(allow_inf_nan=False, gt=-1e30, lt=1e30), BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Whole = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_number)]
EpisodeCount = Annotated[Whole, Field(le=100_000)]

NONZERO = "neither 0 nor empty"  # a condition for `only_if`


def option(
    default: T,
    meaning: str,
    *,
    traced: bool | None = None,
    changeable: bool | None = None,
    only_if: Mapping[str, Any] | None = None,
) -> T:
    """Declares a dataclass field as an option with a `default`. Lists and error messages show its `meaning`.

    A `traced` option is an input of the compiled code, so changing it compiles nothing; floats are by default. A
    `changeable` one may get a new value when an agent is loaded; traced ones may by default. `only_if` gives the value,
    or a tuple of values, that other options must have for this one to have any effect. Several parts may declare one
    name; they then share its value.
    """
    traced = isinstance(default, float) if traced is None else traced
    changeable = traced if changeable is None else changeable
    metadata = {"meaning": meaning, "only_if": only_if or {}, "changeable": changeable, "pytree_node": traced}
    return dataclasses.field(default=default, metadata=metadata)


def detail(default: T, meaning: str) -> T:
    """Declares a private option, whose name starts with "_": a fine point that it takes to repeat another's experiment.

    Presets and the translation of gin files set these. Lists and saved files show one only where it has been changed.
    """
    return option(default, meaning, traced=False)


def later(default: T, meaning: str) -> T:
    """Declares a task's option that a release lacked. It is recorded only if changed, so that older runs resume."""
    declared: Any = option(default, meaning)
    return dataclasses.field(default=default, metadata={**declared.metadata, "later": True})


def sealed(part: T) -> T:
    """Declares a part whose options users are not offered, because they would have no effect."""
    return dataclasses.field(default=part, metadata={"sealed": True})


class Option(NamedTuple):
    """One option, with the value that it has in some object."""

    name: str
    value: Any
    annotation: Any
    meaning: str
    only_if: Mapping[str, Any]
    changeable: bool
    dormant: bool  # a private option that has not been changed
    implied: bool  # a later option that has not been changed

    @property
    def choices(self) -> tuple[str, ...]:
        """The words that this option accepts."""
        kinds = (self.annotation, *typing.get_args(self.annotation))
        return tuple(word for kind in kinds if typing.get_origin(kind) is Literal for word in typing.get_args(kind))

    def check(self, value: Any) -> Any:
        """`value` in this option's type."""
        if self.choices and isinstance(value, str) and value not in self.choices and ":" not in value:
            raise unknown(self.name, value, self.choices)
        return checked(self.name, value, self.annotation, f" ({self.meaning})")


def checked(name: str, value: Any, annotation: Any, hint: str = "") -> Any:
    """`value` converted to the type `annotation`, or a UsageError that says what `name` should be."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    try:
        return _adapter(annotation).validate_python(value)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("valid tuple", "list, such as [1, 2]")
        raise UsageError(f"{name} cannot be {value!r}: {reason[0].lower()}{reason[1:]}{hint}.") from None


def options_of(whole: Any) -> dict[str, Option]:
    """Every option of a dataclass and its parts, by name."""
    declared = list(_walk(whole))
    values = {found.name: found.value for found in declared}
    options: dict[str, Option] = {}
    for found in declared:
        if found.name not in options or not unmet(found, values):
            options[found.name] = found
    return options


def unmet(found: Option, values: Mapping[str, Any]) -> str:
    """The conditions for `found` to have an effect that the other options' `values` do not meet, in words."""
    failed = ["it is changed"] if found.dormant else []
    for name, wanted in found.only_if.items():
        choices = wanted if isinstance(wanted, tuple) else (wanted,)
        if wanted == NONZERO and not values[name]:
            failed.append(f"{name} is {NONZERO}")
        elif wanted != NONZERO and values[name] not in choices:
            failed.append(f"{name}={' or '.join(map(repr, choices))}")
    return " and ".join(failed)


def settings_of(whole: Any) -> dict[str, Any]:
    """The value of every option that has an effect."""
    options = options_of(whole)
    values = {name: found.value for name, found in options.items()}
    return {
        name: value for name, value in values.items() if not (options[name].implied or unmet(options[name], values))
    }


def plain_fields(whole: Any) -> dict[str, Any]:
    """The fields of a dataclass that hold numbers, words or tuples of them: what a file can record of a user's own."""

    def plain(value: Any) -> bool:
        return all(map(plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)

    return {field.name: value for field in dataclasses.fields(whole) if plain(value := getattr(whole, field.name))}


def check_known(names: Iterable[str], options: Mapping[str, Option], owner: str) -> None:
    for name in names:
        if name not in options:
            raise unknown(f"{owner} option", name, [known for known in options if not known.startswith("_")])


def configure(whole: T, settings: Mapping[str, Any], owner: str, *, preset: Mapping[str, Any] | None = None) -> T:
    """A copy of `whole` with `preset` and then `settings` applied. `owner` names it in messages.

    A setting that would have no effect is refused. A preset may hold such values, since it serves several variants.
    """
    options = options_of(whole)
    values = {**(preset or {}), **settings}
    check_known(values, options, owner)
    whole = with_values(whole, {name: options[name].check(value) for name, value in values.items()})
    options = options_of(whole)
    values = {name: found.value for name, found in options.items()}
    for name in settings:
        if not options[name].dormant and (condition := unmet(options[name], values)):
            raise UsageError(f"{name} has no effect on {owner} unless {condition}. Leave it out, or change that too.")
    return whole


def with_values(whole: Any, values: Mapping[str, Any]) -> Any:
    """A copy of `whole` in which these options have these values, unchecked."""
    changes = {}
    for field in dataclasses.fields(whole):
        value = getattr(whole, field.name)
        if "meaning" in field.metadata:
            changes[field.name] = values.get(field.name, value)
        elif dataclasses.is_dataclass(value) and "sealed" not in field.metadata:
            changes[field.name] = with_values(value, values)
    return dataclasses.replace(whole, **changes)


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(annotation, config=pydantic.ConfigDict(arbitrary_types_allowed=True))


def _walk(whole: Any) -> Iterator[Option]:
    for field in dataclasses.fields(whole):
        value = getattr(whole, field.name)
        if "meaning" in field.metadata:
            notes = (field.metadata[note] for note in ("meaning", "only_if", "changeable"))
            dormant = field.name.startswith("_") and value == field.default
            implied = "later" in field.metadata and value == field.default
            yield Option._make((field.name, value, field.type, *notes, dormant, implied))
        elif dataclasses.is_dataclass(value) and "sealed" not in field.metadata:
            yield from _walk(value)
