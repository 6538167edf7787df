"""The errors that steersman raises on purpose, and the wording that they share."""

import difflib
import importlib
import operator
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any


class UsageError(ValueError):
    """A mistake that the user can mend. The message names the cause and the fix."""


class NonFiniteError(ArithmeticError):
    """A NaN or an infinity came from the environment or out of an update. The message names the step."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among the `known` ones, pointing to the nearest of them."""
    names, typed = {candidate.lower(): candidate for candidate in known}, str(name).lower()

    def likeness(candidate: str) -> tuple[float, int]:
        return difflib.SequenceMatcher(None, candidate, typed).ratio(), sum(map(operator.eq, candidate, typed))

    if near := difflib.get_close_matches(typed, names, cutoff=0.5):
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {names[max(near, key=likeness)]!r}?")
    if not names:
        return UsageError(f"Unknown {kind} {name!r}: there are none to choose from.")
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names.values())}.")


def differences(there: Mapping[str, Any], here: Mapping[str, Any]) -> list[str]:
    """In words, each setting in which a folder's run differs from the one that is to go on in it."""
    return [
        f"{name} is {there.get(name, 'unset')!r} there and {here.get(name, 'unset')!r} here"
        for name in {**there, **here}
        if there.get(name) != here.get(name)
    ]


def check_no_options(name: str, options: Any) -> None:
    """For the `reset` of the environments that `make` gives."""
    if options:
        raise UsageError(f"{name} takes no options at reset, but got {options!r}. Pass them to make().")


def import_named(kind: str, name: str) -> Any:
    """The user's own `kind` of thing that `name` stands for, as in "my_module:MyPanel"."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"Cannot import the {kind} {name}: {error}. Name it as module:attribute, of a module that is installed or "
            "in the current folder."
        ) from None


def import_extra(module: str, extra: str) -> Any:
    """A module that comes with an optional `extra`, or the error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise UsageError(f'This needs {module}. In the steersman checkout, run: pip install ".[{extra}]"') from None
