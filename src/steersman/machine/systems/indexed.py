"""One number for each channel, from a machine that may hold waveforms."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from steersman.machine.link import Answer, Machine, Reading, Twofold, Unset
from steersman.machine.waveforms import Misfit, split


class Indexed:
    """Asks once for each waveform, so that its elements are of one pulse. They share its time stamp and its alarm."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def get(self, channels: Sequence[str]) -> dict[str, Answer]:
        parts = {channel: split(channel) for channel in channels}
        answers = self._machine.get(list(dict.fromkeys(source for source, _ in parts.values())))
        return {
            channel: _picked(source, place, answer)
            for channel, (source, place) in parts.items()
            if (answer := answers.get(source)) is not None
        }

    def set(self, values: Mapping[str, float]) -> None:
        self._machine.set(values)

    def limits(self, channels: Sequence[str]) -> Mapping[str, tuple[float, float]]:
        return self._machine.limits(channels) if hasattr(self._machine, "limits") else {}


def _picked(source: str, place: int | None, answer: Answer) -> Answer:
    if isinstance(answer, Twofold):
        return Twofold(answer.written, _element(source, place, answer.read))
    if isinstance(answer, Reading):
        return _element(source, place, answer)
    return _number(source, place, answer)


def _element(source: str, place: int | None, reading: Reading) -> Reading:
    if isinstance(reading, Unset) and place is not None:  # it may well be empty
        return Unset(math.nan, reading.time)
    return type(reading)(_number(source, place, reading.value), reading.time)


def _number(source: str, place: int | None, value: Any) -> float:
    if value is None:
        return math.nan
    if isinstance(value, float) and (place is None or math.isnan(value)):  # one NaN stands for an invalid waveform too
        return value
    values = np.ravel(value)
    if place is None and len(values) != 1:
        raise Misfit(
            f"{source} holds {len(values)} values, not one. Name an element, as in {source}[{{0}}]. "
            f'Under [readings], channel = "{source}[{{index}}]" gives each monitor its own.'
        )
    if place is not None and place >= len(values):
        raise Misfit(
            f"{source} holds {len(values)} values, so it has no element {place}. Elements count from 0, and index is "
            "the place in names, masked ones included. List the names as the waveform has them, or shift the index, "
            f"as in {source}[{{index-1}}]."
        )
    try:
        return float(values[place or 0])
    except (TypeError, ValueError):
        raise ValueError(f"{source} holds {value!r}, which is no number") from None
