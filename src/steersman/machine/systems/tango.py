"""Tango through PyTango, which finds its database by TANGO_HOST."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from steersman.errors import import_extra
from steersman.machine.link import Reading, Twofold
from steersman.machine.systems.patience import Patience

Work = Callable[[Any, dict[str, str]], Mapping[str, Any]]  # from a proxy and its attributes by channel, to results


class Tango:
    """Every call goes to the device, and fails after `timeout` seconds.

    Each device has a thread. Tango's own asynchronous calls may overtake one another, and block while they connect.
    """

    def __init__(self, timeout: float = 3.0) -> None:
        self._patience, self._tango = Patience(timeout), import_extra("tango", "tango")
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._proxies: dict[str, Any] = {}

    def get(self, channels: Sequence[str]) -> dict[str, Reading | Twofold]:
        return self._at_devices(channels, self._read)

    def set(self, values: Mapping[str, float]) -> None:
        def write(proxy: Any, attributes: dict[str, str]) -> dict[str, None]:
            for channel, attribute in attributes.items():
                real = self._tango.is_float_type(configs[channel].data_type)
                proxy.write_attribute(attribute, values[channel] if real else round(values[channel]))
            return {}

        configs = self._at_devices(values, self._open)  # so that a closed device does not leave a step half made
        self._at_devices(values, write)

    def limits(self, channels: Sequence[str]) -> dict[str, tuple[float, float]]:
        configs = self._at_devices(channels, self._writable).items()
        return {name: (_limit(each.min_value, -math.inf), _limit(each.max_value, math.inf)) for name, each in configs}

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown(wait=False, cancel_futures=True)

    def _at_devices(self, channels: Collection[str], work: Work) -> dict[str, Any]:
        groups: dict[str, dict[str, str]] = {}
        for channel in channels:
            device, attribute = _parts(channel)
            groups.setdefault(device, {})[channel] = attribute
        self._threads |= {device: ThreadPoolExecutor(1) for device in groups.keys() - self._threads.keys()}
        answers = self._patience.answers(
            groups, lambda device: self._threads[device].submit(self._at_device, device, groups[device], work)
        )
        return {channel: result for answer in answers.values() for channel, result in answer.items()}

    def _at_device(self, device: str, attributes: dict[str, str], work: Work) -> Mapping[str, Any]:
        try:
            if device not in self._proxies:
                proxy = self._tango.DeviceProxy(device, green_mode=self._tango.GreenMode.Synchronous)
                proxy.set_timeout_millis(math.ceil(2000 * self._patience.timeout))  # as long as a late answer counts
                proxy.set_source(self._tango.DevSource.DEV)  # the polling's cache would hide somebody else's change
                self._proxies[device] = proxy
            return work(self._proxies[device], attributes)
        except self._tango.DevFailed as error:
            raise OSError(f"{', '.join(attributes)}: {_cause(error.args)}") from error

    def _read(self, proxy: Any, attributes: dict[str, str]) -> dict[str, Reading | Twofold]:
        names, found = list(dict.fromkeys(attributes.values())), {}  # Tango refuses a name that comes twice
        for name, answer in zip(names, proxy.read_attributes(names), strict=True):
            if answer.has_failed:
                raise OSError(f"{proxy.dev_name()}/{name}: {_cause(answer.get_err_stack())}")
            invalid = answer.quality == self._tango.AttrQuality.ATTR_INVALID
            reading = Reading(math.nan if invalid else answer.value, answer.time.totime())
            found[name] = reading if answer.w_value is None else Twofold(answer.w_value, reading)
        return {channel: found[name] for channel, name in attributes.items()}

    def _writable(self, proxy: Any, attributes: dict[str, str]) -> dict[str, Any]:
        kinds = self._tango.AttrWriteType
        configs = {channel: proxy.get_attribute_config(name) for channel, name in attributes.items()}
        if fixed := [name for name, each in configs.items() if each.writable not in (kinds.WRITE, kinds.READ_WRITE)]:
            raise PermissionError(f"{', '.join(fixed)} can only be read. Give a writable attribute as a knob's channel")
        return configs

    def _open(self, proxy: Any, attributes: dict[str, str]) -> dict[str, Any]:
        configs = self._writable(proxy, attributes)
        if proxy.get_access_right() != self._tango.AccessControlType.ACCESS_WRITE:
            raise PermissionError(f"there is no write access to {proxy.dev_name()}")
        if proxy.is_dbase_used() and proxy.is_locked():  # only a database allows locks
            raise PermissionError(f"another client has locked {proxy.dev_name()}")
        return configs


def _parts(channel: str) -> tuple[str, str]:
    """The device, with its host and #dbase if it has them, and the attribute. Tango ignores their case."""
    path, mark, fragment = channel.lower().partition("#")
    device, _, attribute = path.rpartition("/")
    if not device or not attribute or device.removeprefix("tango://").count("/") == 1:
        raise ValueError(f"{channel} names no attribute of a device. Write it as domain/family/member/attribute")
    return device + mark + fragment, attribute


def _limit(text: str, otherwise: float) -> float:
    return otherwise if text == "Not specified" else float(text)


def _cause(stack: Sequence[Any]) -> str:
    return " ".join(stack[0].desc.split())
