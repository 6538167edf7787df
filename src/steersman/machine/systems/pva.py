"""EPICS pvAccess through p4p, which finds its servers by the usual EPICS_PVA_* variables."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any

from steersman.errors import import_extra
from steersman.machine.link import Reading, Unset
from steersman.machine.systems.patience import Patience

INVALID = 3  # a severity, above which there is only UNDEFINED
# A record is processed as by Channel Access, and answers without waiting for its ramp.
PUT = "field()record[block=false,process=passive]"


class Pva:
    """Every call goes to the server, and fails after `timeout` seconds."""

    def __init__(self, timeout: float = 2.0) -> None:
        self._patience = Patience(timeout)
        self._context = import_extra("p4p.client.raw", "pva").Context("pva", useenv=True, nt=False)
        self._calls: dict[str, tuple[Any, Future]] = {}  # the last of each channel; p4p cancels one that is let go

    def get(self, channels: Sequence[str]) -> dict[str, Reading]:
        return {name: _reading(name, answer) for name, answer in self._read(channels).items()}

    def set(self, values: Mapping[str, float]) -> None:
        def put(name: str) -> Future:
            return self._begin(self._context.put, name, builder={"value": values[name]}, request=PUT, get=False)

        self._read(values)  # so that a missing channel does not leave a step half made
        try:
            self._patience.answers(values, put)
        finally:  # or p4p would send an unanswered write again whenever its server is back
            for operation, answer in map(self._calls.__getitem__, values):
                _settle(answer.set_result, None)  # its channel may be read again at once
                operation.close()

    def limits(self, channels: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The control limits, which for a record are DRVL and DRVH. Equal ones are none."""
        found = self._read(channels).items()
        limits = {name: (each.get("control.limitLow", 0), each.get("control.limitHigh", 0)) for name, each in found}
        return {name: (low, high) for name, (low, high) in limits.items() if low < high}

    def close(self) -> None:
        self._context.close()

    def _read(self, channels: Collection[str]) -> dict[str, Any]:
        return self._patience.answers(channels, functools.partial(self._begin, self._context.get))

    def _begin(self, call: Callable[..., Any], name: str, **options: Any) -> Future:
        def finish(result: Any) -> None:
            if isinstance(result, Exception):
                _settle(answer.set_exception, OSError(f"{name} answered: {result}"))
            else:
                _settle(answer.set_result, result)

        if name in self._calls and not self._calls[name][1].done():
            self._calls[name][0].close()
            self._context.disconnect(name)  # a new search, since the pauses of an old one grow to 30 s
        answer: Future = Future()
        self._calls[name] = call(name, finish, **options), answer
        return answer


def _settle(how: Callable[[Any], None], outcome: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # the first outcome stands
        how(outcome)


def _reading(name: str, answer: Any) -> Reading:
    """A server that gives no time stamps seems to stand still, since nothing shows that its values are new."""
    if (value := answer.get("value")) is None:
        raise ValueError(f"{name} has no field named value")
    stamp = answer.get("timeStamp.secondsPastEpoch", 0) + 1e-9 * answer.get("timeStamp.nanoseconds", 0)
    if answer.get("alarm.message") == "UDF":  # an IOC's status says only that the driver has a fault
        return Unset(value, stamp)
    return Reading(math.nan if answer.get("alarm.severity", 0) >= INVALID else value, stamp)
