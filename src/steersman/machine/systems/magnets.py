"""What all simulated machines have: knobs that follow at once, and a beam that is always there."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from steersman.files import write_text
from steersman.machine.description import Description
from steersman.options import Real, checked


class Magnets:
    """They start at `nominal`, or as the file `state` has kept them. `steady` channels never change."""

    def __init__(
        self, description: Description, nominal: np.ndarray, state: str | None, steady: dict[str, float]
    ) -> None:
        self._knobs, self._settings, self._steady = description.knobs, description.knobs.by_name(nominal), steady
        self._state = None if state is None else description.path.parent / checked("machine.state", state, str)
        if self._state and self._state.exists():
            kept = checked(str(self._state), json.loads(self._state.read_bytes()), dict[str, Real])
            self._settings = {name: kept.get(name, value) for name, value in self._settings.items()}
        if description.charge:
            self._steady[description.charge.channel] = 2 * description.charge.minimum

    def get(self, channels: Sequence[str]) -> dict[str, float]:
        settings, values = list(self._settings.values()), dict(self._steady)
        values |= zip([*self._knobs.channels, *self._knobs.readbacks], 2 * settings, strict=True)
        if not values.keys() >= set(channels):
            values |= self._shot(np.array(settings))
        return {channel: values[channel] for channel in channels}

    def set(self, values: Mapping[str, float]) -> None:
        for channel, value in values.items():
            self._settings[self._knobs.names[self._knobs.channels.index(channel)]] = value
        if self._state:
            write_text(self._state, json.dumps(self._settings, indent=2))

    def _shot(self, settings: np.ndarray) -> Mapping[str, float]:
        raise NotImplementedError
