"""The names of a waveform's elements, such as ORBIT[{7}].

The braces mark the number as ours. Plain brackets are part of many names, and of EPICS's own array filters.
"""

import functools
import re

from steersman.errors import UsageError
from steersman.machine.errors import MachineError

ELEMENT = re.compile(r"(.+)\[\{([0-9]+)\}\]")
PATTERN = re.compile(r"(.+)\[\{ *(?:([0-9]+) *\* *)?index *(?:([+-]) *([0-9]+) *)?\}\]")
ATTEMPT = re.compile(r"\{index\}|\[\{.*\}\]$")


class Misfit(MachineError):
    """A channel answers, but not with what the machine file takes it for."""


def placed(pattern: str, index: int) -> str:
    """The channel that a pattern gives the device at that place of `names`."""
    if found := PATTERN.fullmatch(pattern):
        waveform, stride, sign, shift = found.groups()
        if (place := int(stride or 1) * index + (int(sign + shift) if shift else 0)) < 0:
            raise UsageError(f"{pattern} gives element {place} where index is {index}. The first element is 0.")
        return f"{waveform}[{{{place}}}]"
    if ATTEMPT.search(pattern) and not ELEMENT.fullmatch(pattern):
        raise UsageError(
            f"{pattern} names no element of a waveform. End it as in X[{{index}}], X[{{2*index+1}}] or X[{{7}}]."
        )
    return pattern


@functools.cache
def split(channel: str) -> tuple[str, int | None]:
    """What the control system is asked for, and which element of that is meant, if any."""
    found = ELEMENT.fullmatch(channel)
    return (found[1], int(found[2])) if found else (channel, None)
