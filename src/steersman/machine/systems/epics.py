"""EPICS Channel Access through caproto, which finds its servers by the usual EPICS_CA_* variables."""

import math
import time
from collections.abc import Collection, Mapping, Sequence, Set
from concurrent.futures import Future
from typing import Any

from steersman.errors import import_extra
from steersman.machine.link import Reading, Unset
from steersman.machine.systems.patience import Patience


class Epics:
    """Every call goes to the server, is sent once, and fails after `timeout` seconds, or twice that to connect."""

    def __init__(self, timeout: float = 2.0) -> None:
        self._patience = Patience(timeout)
        self._ca = import_extra("caproto", "epics")
        self._client = import_extra("caproto.threading.client", "epics")
        self._pvs: dict[str, Any] = {}
        self._missed, self._spared_until = set[str](), -math.inf  # the channels that have failed to connect in time

    def get(self, channels: Sequence[str]) -> dict[str, Reading]:
        answers = self._read(channels, self._ca.ChannelType.TIME_DOUBLE)
        return {name: self._reading(answer) for name, answer in answers.items()}

    def set(self, values: Mapping[str, float]) -> None:
        pvs, kind = self._connected(values), self._ca.ChannelType.DOUBLE
        if closed := [pv.name for pv in pvs if self._ca.AccessRights.WRITE not in pv.access_rights]:
            raise PermissionError(f"there is no write access to {', '.join(closed)}")
        # No completion is asked for: a second such put to a ramping record would block all channels of its server.
        for pv in pvs:
            pv.write([values[pv.name]], data_type=kind, wait=False, notify=False)

    def limits(self, channels: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The control limits, which are DRVL and DRVH. A record with equal ones has none."""
        notes = {name: each.metadata for name, each in self._read(channels, self._ca.ChannelType.CTRL_DOUBLE).items()}
        limits = {name: (each.lower_ctrl_limit, each.upper_ctrl_limit) for name, each in notes.items()}
        return {name: (low, high) for name, (low, high) in limits.items() if low < high}

    def close(self) -> None:
        _disconnect(self._contexts())

    def _contexts(self) -> Set[Any]:
        return {pv.context for pv in self._pvs.values()}

    def _connected(self, channels: Collection[str]) -> list[Any]:
        """All are connected before any is used, so that a missing one does not leave a step half made."""
        lacking = [name for name in channels if name not in self._pvs or not self._pvs[name].connected]
        # Those that have just been waited for are not again, or a dead server would cost a timeout for each channel.
        if due := [name for name in lacking if name not in self._missed or time.monotonic() > self._spared_until]:
            self._connect(due)
            # caproto drops a server whose greeting overtakes its own, which any pause of this process can bring about.
            if ungreeted := [name for name in due if _is_ungreeted(self._pvs[name])]:
                self._connect(ungreeted)
        pvs = [self._pvs[name] for name in channels]
        if absent := [pv.name for pv in pvs if not pv.connected]:
            raise ConnectionError(f"no connection to {', '.join(absent)}")
        return pvs

    def _connect(self, channels: Sequence[str]) -> None:
        """Searches in a new context, since an old one may never search again.

        caproto gives up a channel that a gateway drops or fails to make, and all searches once a server that has
        answered one refuses the connection.
        """
        before, deadline = self._contexts(), time.monotonic() + self._patience.timeout
        pvs = self._client.Context(timeout=self._patience.timeout).get_pvs(*channels)
        self._pvs |= {pv.name: pv for pv in pvs}
        _disconnect(before - self._contexts())
        missed = {pv.name for pv in pvs if not pv.channel_ready.wait(max(0, deadline - time.monotonic()))}
        self._missed = self._missed.difference(channels) | missed
        if missed:
            self._spared_until = time.monotonic() + self._patience.timeout

    def _read(self, channels: Sequence[str], kind: Any) -> dict[str, Any]:
        def ask(name: str) -> Future:
            answer: Future = Future()
            self._pvs[name].read(data_type=kind, wait=False, callback=answer.set_result)
            return answer

        self._connected(channels)
        answers = self._patience.answers(channels, ask)
        for name, answer in answers.items():
            if not answer.status.success:
                raise OSError(f"{name} answered {answer.status.name}")
        return answers

    def _reading(self, answer: Any) -> Reading:
        notes, value = answer.metadata, float(answer.data[0]) if len(answer.data) == 1 else answer.data
        if notes.status == self._ca.AlarmStatus.UDF:
            return Unset(value, notes.timestamp)
        return Reading(math.nan if notes.severity == self._ca.AlarmSeverity.INVALID_ALARM else value, notes.timestamp)


def _is_ungreeted(pv: Any) -> bool:
    return pv.name in pv.context.broadcaster.search_results and pv.circuit_manager is None


def _disconnect(contexts: Collection[Any]) -> None:
    for context in contexts:  # unless it is stopped and woken first, each searching thread is awaited for up to 5 s
        context.broadcaster.disconnect(wait=False)
        context.broadcaster.search_now()
    for context in contexts:
        context.disconnect(wait=False)
