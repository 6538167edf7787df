"""The errors that steersman raises on purpose."""

import difflib
import importlib
import operator
from collections.abc import Iterable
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


def import_extra(module: str, extra: str) -> Any:
    """A module that comes with an optional `extra`, or the error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise UsageError(f'This needs {module}. In the steersman checkout, run: pip install ".[{extra}]"') from None
