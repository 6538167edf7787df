"""The set-points of knobs that only read back."""

import math
import time
from collections.abc import Callable, Mapping

from steersman.machine.link import LONGEST_POLL, SHORTEST_POLL, Reading, Twofold


class Inferred:
    """Each is taken to hold what was last written, unless it stays off that for `patience` seconds, and no nearer.

    Noise and an overshoot pass within that time, and somebody else's change does not.
    """

    def __init__(
        self, read: Callable[[list[str]], Mapping[str, float]], tolerances: Mapping[str, float], patience: float
    ) -> None:
        self._read, self._tolerances, self._patience = read, tolerances, patience
        self.names, self._held = frozenset(tolerances), dict[str, float]()

    def expect(self, values: Mapping[str, float]) -> None:
        self._held |= values

    def get(self, names: list[str]) -> dict[str, Twofold]:
        """Waits until each has arrived, or is given up."""
        found, deadlines = dict[str, Twofold](), dict[str, float]()
        nearest, start = dict.fromkeys(names, math.inf), time.monotonic()
        while nearest:
            asked = time.monotonic()
            for name, value in self._read(list(nearest)).items():
                gap, tolerance = abs(value - self._held.get(name, value)), self._tolerances[name]
                if not math.isfinite(value):
                    point = math.nan
                elif gap <= tolerance:
                    point = self._held.setdefault(name, value)
                elif gap < nearest[name] - tolerance:
                    nearest[name], deadlines[name] = gap, time.monotonic() + self._patience
                    continue
                elif asked > deadlines[name]:
                    point = self._held[name] = value
                else:
                    continue
                found[name] = Twofold(point, Reading(value, math.nan))
                del nearest[name]
            if nearest:
                time.sleep(min(max((time.monotonic() - start) / 10, SHORTEST_POLL), LONGEST_POLL))
        return found
