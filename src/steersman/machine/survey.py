"""Moving the knobs in a pattern that tells their responses apart."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from steersman.errors import UsageError
from steersman.machine.caution import FIRST_PROBE, GROWTH
from steersman.machine.description import Changes, Knobs
from steersman.machine.environment import MachineEnv
from steersman.machine.errors import MachineError
from steersman.machine.evidence import Measurement
from steersman.machine.fitting import model_of
from steersman.machine.guard import limited

TOGETHER = 15  # knobs at most, so that a drift has little time, and a run that is stopped has finished most
FEELERS = 2  # moves of all knobs at once, which tell how large the others may be
BEYOND = 4  # times the last feeler: the largest move
ROOM = 1 / 2  # of the way to the abort limit: how far all knobs at once may go
LINEAR = 1 / 8  # of the abort limit: the RMS by which a group may move the orbit
TRIAL = 3  # measurements that tell how linear the machine is: one way, the other, and back
STRAIGHT = 2e-3  # a share of the response that nonlinearity may have, however low the noise


class Survey(MachineEnv):
    """Without a `model`, each knob goes up and down on its own. With one, several move at once."""

    def __init__(self, file: Any, model: Any, **options: Any) -> None:
        super().__init__(file, **options)
        if self.description.aim:
            raise UsageError(f"A response matrix is of an orbit, but {file} has an [objective]. Give a file without.")
        knobs, pace = self.description.knobs, self.description.shots
        self.model = None if model is None else model_of(self.description, model)
        rng = np.random.default_rng(0)
        self._signs = rng.choice([-1, 1], len(knobs.names))  # of the first feeler
        self._patterns = patterns(knobs, 1 if model is None else TOGETHER, rng)
        self.shots_needed = measurements(self._patterns) * pace.average
        if self.shots_needed > pace.budget:
            fewer = measurements(patterns(knobs, TOGETHER, rng)) * pace.average
            other = f", or give a model, with which it takes {fewer}" * (fewer < self.shots_needed)
            raise UsageError(
                f"Measuring {len(knobs.names)} knobs takes {self.shots_needed} shots, and more if some are bad, but "
                f"the budget allows {pace.budget}. Raise budget under [shots] in {file}{other}."
            )
        # From one side to the other is one write, and must fit between the limits.
        self._reach = np.minimum(knobs.max_step, knobs.high - knobs.low) / 2 * (1 - 1e-6)

    @property
    def history(self) -> list[Measurement]:
        return self._shift.pilot.history if self._shift else []

    def first_change(self) -> Changes:
        """Takes one measurement, and writes nothing."""
        with (shift := self._open_shift()).guarded():
            start = shift.pilot.measure("reset").settings
            return self.description.knobs.changes(start, self._felt(start, self._first_sizes()))

    def carry_out(self) -> None:
        """Ends with the initial settings."""
        with (shift := self._open_shift()).guarded():
            pilot, knobs = shift.pilot, self.description.knobs
            pilot.measure("reset")
            for target in self._targets():
                pilot.shots.check_left(self.description.shots.average)
                before = shift.guard.settings
                pilot.write(
                    before + pilot.caution.safe(move := limited(knobs, before, target) - before) * move, "measure"
                )
                self._move = {"requested": target, "action": (shift.guard.settings - before) / knobs.step}
                pilot.measure("measure")
            shift.ending.restore()
        if self.result and self.result.state == "unrestored":
            raise MachineError("The knobs did not all go back.")

    def _targets(self) -> Iterator[np.ndarray]:
        knobs, start, sizes = self.description.knobs, self.history[0].settings, self._first_sizes()
        for count in range(FEELERS):  # every other knob turns round, in case neighbours have cancelled each other
            yield self._felt(start, sizes * (-1) ** (count * np.arange(len(sizes))))
            largest = self._largest()
            sizes = self._visible(np.minimum(largest / 2, GROWTH * sizes))
        largest = self._visible(np.minimum(largest, BEYOND * abs(self.history[-1].settings - start)))
        if tries_linearity(self._patterns):
            move = self._patterns[0] * largest * (knobs.inside(start - largest) & knobs.inside(start + largest))
            yield from (start + move, start - move, start)
            largest = self._visible(largest * np.where(np.equal(knobs.names, knobs.rf), 1, self._linear_share()))
        yield from (
            np.where(row, np.clip(start, knobs.low + largest, knobs.high - largest) + row * largest, start)
            for row in self._patterns
        )

    def _linear_share(self) -> float:
        """Of the trial's move, at which what sextupoles add is as small as the noise.

        That cancels between one knob's way up and down, but not within a group.
        """
        first, up, down, last = self.history[0], *self.history[-TRIAL:]
        alive = ~self._roster.masked
        if self.description.knobs.steps_between(up.settings + down.settings, 2 * first.settings):  # it was cut short
            return 1.0
        even, odd, noise = (
            float(np.median(abs(each[alive])))
            for each in (
                (up.readings + down.readings - first.readings - last.readings) / 2,
                (up.readings - down.readings) / 2,
                (last.readings - first.readings) / math.sqrt(2),
            )
        )
        return min(max(math.sqrt(noise / even), STRAIGHT * odd / even), 1) if even > 2 * noise else 1.0

    def _first_sizes(self) -> np.ndarray:
        return self._visible(FIRST_PROBE * self.description.knobs.step)

    def _visible(self, sizes: np.ndarray) -> np.ndarray:
        """At least what a read-back can confirm."""
        return np.minimum(np.maximum(sizes, 2 * self.description.knobs.tolerance), self._reach)

    def _felt(self, start: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        knobs, move = self.description.knobs, sizes * self._signs
        return start + np.where((knobs.low <= start + move) & (start + move <= knobs.high), move, -move)

    def _largest(self) -> np.ndarray:
        """The moves at which all knobs at once would still be safe, going by the last feeler and never by the model.

        So one knob that is far stronger than the others is safe too. Noise can only make them smaller.
        """
        knobs, monitors = self.description.knobs, self.description.readings
        first, last = self.history[0], self.history[-1]
        change = abs(last.readings - first.readings) / monitors.abort + 1e-300
        room = 1 - abs(first.readings - monitors.reference) / monitors.abort
        share = max(np.count_nonzero(self._patterns, axis=1)) / len(knobs.names)
        factor = min(ROOM * room.min() / change.max(), LINEAR / math.sqrt(share * np.mean(change**2) + 1e-300))
        limits = np.array(list(self.description.losses.values()))
        rise = np.max((last.losses - first.losses) / (limits - first.losses + 1e-300), initial=1e-300)
        factor = min(factor, ROOM / math.sqrt(rise))  # losses may grow with the square of the move
        at_limit = (first.settings - self._reach < knobs.low) | (first.settings + self._reach > knobs.high)
        return self._visible(min(factor, 1e9) * abs(last.settings - first.settings) / np.where(at_limit, 2, 1))


def tries_linearity(rows: np.ndarray) -> bool:
    """If that leaves fewer than two measurements for each knob."""
    return 1 + FEELERS + TRIAL + len(rows) < 2 * rows.shape[1]


def measurements(rows: np.ndarray) -> int:
    return 1 + FEELERS + TRIAL * tries_linearity(rows) + len(rows)


def patterns(knobs: Knobs, together: int, rng: np.random.Generator) -> np.ndarray:
    """A row for each measurement, with each knob's move within ±1. It is exactly 0 for those outside the group.

    A group of k knobs takes k + 1 rows of orthogonal cosines, so a single one goes up and down. A row of zeros follows
    each larger group, and the last: comparing those with the groups' means tells the noise and the drift.
    """
    magnets = [place for place, name in enumerate(knobs.names) if name != knobs.rf]
    groups = [*np.array_split(magnets, math.ceil(len(magnets) / together))] if magnets else []
    groups += [np.array([knobs.names.index(knobs.rf)])] if knobs.rf else []
    blocks = []
    for group, following in itertools.zip_longest(groups, groups[1:]):
        size = len(group)
        waves = np.cos(np.pi * np.outer(rng.permutation(size + 1) + 0.5, np.arange(1, size + 1)) / (size + 1))
        blocks.append(block := np.zeros((size + 1 + (size > 1 or following is None), len(knobs.names))))
        block[: size + 1, group] = (waves + 1e-12) / abs(waves + 1e-12).max(axis=0) * rng.choice([-1, 1], size)
    return np.vstack(blocks)
