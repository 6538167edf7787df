"""EPICS Channel Access through caproto, which finds its servers by the usual EPICS_CA_* variables."""

import concurrent.futures
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from steersman.errors import import_extra
from steersman.machine.link import Reading
from steersman.options import Positive, checked


class Epics:
    """Every call goes to the server, is sent once, and fails after `timeout` seconds."""

    def __init__(self, timeout: float = 2.0) -> None:
        self._timeout = checked("machine.timeout", timeout, Positive)
        self._ca = import_extra("caproto", "epics")
        self._context = import_extra("caproto.threading.client", "epics").Context(timeout=self._timeout)

    def get(self, channels: Sequence[str]) -> dict[str, Reading]:
        kind = self._ca.ChannelType.TIME_DOUBLE
        answers = self._ask(
            self._connected(channels), lambda pv, **how: pv.read(data_type=kind, **how), "did not answer"
        )
        return {name: self._reading(name, answer) for name, answer in answers.items()}

    def set(self, values: Mapping[str, float]) -> None:
        pvs, kind = self._connected(values), self._ca.ChannelType.DOUBLE
        if closed := [pv.name for pv in pvs if self._ca.AccessRights.WRITE not in pv.access_rights]:
            raise PermissionError(f"there is no write access to {', '.join(closed)}")
        # caproto shows no error replies, so a refusal looks like silence.
        self._ask(
            pvs, lambda pv, **how: pv.write([values[pv.name]], data_type=kind, **how), "refused or did not answer"
        )

    def close(self) -> None:
        self._context.disconnect(wait=False)

    def _connected(self, channels: Iterable[str]) -> list[Any]:
        """All are connected before any is used, so that a missing one does not leave a step half made."""
        pvs, deadline = self._context.get_pvs(*channels), time.monotonic() + self._timeout
        if not all(pv.connected for pv in pvs):
            self._context.broadcaster.search_now()  # or caproto would wait ever longer for a server that restarts
        if absent := [pv.name for pv in pvs if not pv.channel_ready.wait(max(0, deadline - time.monotonic()))]:
            raise ConnectionError(f"no connection to {', '.join(absent)}")
        return pvs

    def _ask(self, pvs: list[Any], send: Callable[..., None], silence: str) -> dict[str, Any]:
        """Sends all requests before waiting for any, so that the magnets move together."""
        answers: dict[str, concurrent.futures.Future] = {pv.name: concurrent.futures.Future() for pv in pvs}
        for pv in pvs:
            send(pv, wait=False, callback=answers[pv.name].set_result)
        concurrent.futures.wait(answers.values(), self._timeout)
        if silent := [name for name, answer in answers.items() if not answer.done()]:
            raise TimeoutError(f"{', '.join(silent)} {silence} within {self._timeout:g} s")
        for name, answer in answers.items():
            if not (status := answer.result().status).success:
                raise OSError(f"{name} answered {status.name}")
        return {name: answer.result() for name, answer in answers.items()}

    def _reading(self, name: str, answer: Any) -> Reading:
        if len(answer.data) != 1:
            raise ValueError(f"{name} holds {len(answer.data)} values, not one")
        notes = answer.metadata
        # A set-point that nobody has written since its server started is invalid only in name.
        invalid = notes.severity == self._ca.AlarmSeverity.INVALID_ALARM and notes.status != self._ca.AlarmStatus.UDF
        return Reading(math.nan if invalid else float(answer.data[0]), notes.timestamp)
