"""Choosing devices by name."""

import fnmatch
import re
from collections.abc import Sequence

from steersman.errors import UsageError


def matching(option: str, patterns: Sequence[str], names: Sequence[str], kind: str) -> list[int]:
    """The places of the `names` that are or match any of the shell `patterns`, in any case. Each must match some.

    A name that ends in :x or :y also goes by the rest of it, so that a pattern can mean one plane or both.
    """
    found: set[int] = set()
    spellings = [(name, re.sub(":[xy]$", "", name)) for name in names]
    for pattern in patterns:
        wanted = re.compile(fnmatch.translate(pattern), re.IGNORECASE)
        places = [at for at, both in enumerate(spellings) if pattern in both]
        places = places or [at for at, both in enumerate(spellings) if any(map(wanted.match, both))]
        if not places:
            raise UsageError(
                f"{option}: {pattern!r} matches none of the {kind}, which are {listed(names)}. "
                "A pattern must match a whole name; * stands for any letters."
            )
        found.update(places)
    return sorted(found)


def chosen(option: str, patterns: Sequence[str], names: Sequence[str], kind: str) -> list[int]:
    """Like `matching`, but no pattern means all, and one that begins with ! leaves names out."""
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    unwanted = set(matching(option, [pattern[1:] for pattern in patterns if pattern.startswith("!")], names, kind))
    if places := [at for at in matching(option, wanted, names, kind) if at not in unwanted]:
        return places
    raise UsageError(f"{option} leaves none of the {kind}. Leave fewer out.")


def numbered(kind: str, count: int) -> tuple[str, ...]:
    """The names of monitors or correctors that a file does not name: M1, M2, … or C1, C2, …"""
    return tuple(f"{kind[0].upper()}{place + 1}" for place in range(count))


def listed(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names if len(names) <= most else [*names[: most - 2], "…", names[-1]])
