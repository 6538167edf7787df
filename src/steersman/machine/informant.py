"""What the guard may ask of the agent that steers. It imports JAX only once that is one of steersman's."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from steersman.machine.description import Knobs

if TYPE_CHECKING:
    from steersman.run.run import Run


class Informant:
    def __init__(self, knobs: Knobs) -> None:
        self._knobs = knobs
        self.run: Run | None = None
        self.told: np.ndarray | None = None  # the settings that another library's agent has said it trusts

    @property
    def name(self) -> str | None:
        return self.run.recipe.agent if self.run else None

    def findings(self) -> list[str]:
        return _answers().findings(self.run) if self.run else []

    def distrusted(self) -> np.ndarray | None:
        return _answers().distrusted(self.run) if self.run else None

    def trusted(self) -> np.ndarray | None:
        """The settings that its model would leave, if it has one."""
        if self.run is None or self.told is not None:
            return self.told
        shares, knobs = _answers().trusted_settings(self.run), self._knobs
        return None if shares is None else knobs.low + shares * (knobs.high - knobs.low)

    def is_ready(self) -> bool:
        """False while it is still measuring its matrix."""
        return not (self.run and _answers().is_probing(self.run))

    def correction(self, observation: np.ndarray, info: Mapping[str, Any]) -> np.ndarray | None:
        """The action by the matrix that it holds, if it does."""
        return _answers().correction(self.run, observation, info) if self.run else None

    def anew(self) -> None:
        """Tells it that the machine may have changed since its last shot."""
        if self.run:
            self.run.take_as_prior()


def _answers() -> ModuleType:
    from steersman.run import findings

    return findings
