"""The job of raising or lowering an objective within its constraints."""

import collections
import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from steersman.files import csv_cell
from steersman.machine.description import Description
from steersman.machine.errors import MachineError, Spent, Unseen
from steersman.machine.guard import limited
from steersman.machine.informant import Informant
from steersman.machine.job import Entry, Gain, Turn, Verdict
from steersman.machine.pilot import Pilot
from steersman.machine.shots import Shot
from steersman.machine.sights import OUTLYING, Sight, Sights

if TYPE_CHECKING:
    from steersman.envs.source import Manner

MOST_CHECKS, SHOTS_A_CHECK = 5, 15  # the measurements that check settings, and the budget that pays for each
OFTEN = 0.2  # of the shots
SHORT = 0.1  # of a step, on average: a way that ends further than this from its goal was cut short
SECOND_TRY = 3  # shots
DOUBTED_START = 3  # measurements of a start that seems to break a constraint, of which most must keep it


class Climbing:
    held: np.ndarray | None = None

    def __init__(self, description: Description, pilot: Pilot, agent: Informant) -> None:
        assert description.aim
        self._aim, self._knobs, self._pace = description.aim, description.knobs, description.shots
        self._pilot, self._link, self._guard, self._agent = pilot, pilot.link, pilot.guard, agent
        self._monitors, self._watched = description.readings, description.watched.readings
        self._sights = Sights(self._aim, self._knobs)
        self._checks = int(np.clip(self._pace.budget // (SHOTS_A_CHECK * self._pace.average), 1, MOST_CHECKS))
        self._trail = collections.deque[Sight](maxlen=self._pace.retries + 2)  # the latest good settings, to retrace
        self._before: list[Sight] = []  # at the initial settings
        self._checked: list[Sight] = []  # at the present ones, and not chosen for what they read
        self._context = dict.fromkeys(self._aim.context, math.nan)
        self._stepped_back, self._past, self._findings = False, 0, list[str]()
        self._gain: Gain | None = None
        self._by_hand: Sight | None = None
        self._steady = False  # whether the agent's last step was a fixed policy's
        self._stays = False  # for one step, so that one of our agents learns what the operator's settings give
        self.ending = "The machine stays at the settings that the model trusts most."

    @property
    def is_settled(self) -> bool:
        return False

    def reserve(self) -> int:
        """A step, the way to the best settings, their check, and a second try should they break a constraint."""
        if not (self._guard.has_written and self._trail):
            return self._pace.average
        spare = 1 + SECOND_TRY * (bool(self._aim.constraints) and self._checks > 1)
        return spare + self._knobs.steps_between(self._guard.settings, self._best) + self._checks * self._pace.average

    def begin(self, offset: np.ndarray | None) -> Turn:
        if not self._trail:
            self._start()
        elif offset is not None:
            goal = np.clip(self._best + offset, self._knobs.low, self._knobs.high)
            self._pilot.shots.check_left(self._knobs.steps_between(self._guard.settings, goal) + self.reserve() + 1)
            self._walk(goal, "missteer")
        elif not self._stepped_back:
            self._heeded(self._measure("reset"))
        self._stepped_back, solved = False, self._at_goal()
        return self._turn(self._trail[-1], solved, np.zeros(len(self._knobs.names)))

    def resume(self, by_hand: bool) -> None:
        if by_hand or not self._trail:
            self._trail.clear()
            self._before = self._before if self._guard.has_written else []
            self._start("resume")
            self._by_hand = self._trail[-1] if by_hand else None
        else:
            self._heeded(self._measure("resume"))
        self._stays, self._stepped_back = self._stays or by_hand, True

    def allowed(self, wanted: np.ndarray, manner: "Manner | None") -> np.ndarray:
        here = self._guard.settings
        if self._monitors.names:
            target = self._pilot.allowed(wanted, "blind" if manner else None)[0]
        else:
            target = limited(self._knobs, here, wanted)
        if not self._trail or np.array_equal(target, here):
            return target
        # A fixed policy would learn nothing from a broken constraint, and so would break it again.
        share = min(self._sights.safe(here, target - here, manner == "steady"), self._pilot.caution.safe(target - here))
        return target if share == 1 else here + share * (target - here)

    def step(self, wanted: np.ndarray, manner: "Manner | None", written: Callable[[np.ndarray], None]) -> Turn:
        start, self._steady = self._guard.settings, manner == "steady"
        stays, self._stays = self._stays and manner is not None, False
        self._pilot.write(start if stays else self.allowed(wanted, manner), "step")
        written(move := self._guard.settings - start)
        sight = self._measure("step")
        solved = self._heeded(sight) and self._at_goal()
        self._stepped_back = not sight.good or self._has_left(sight)
        return self._turn(sight, solved, move)._replace(cut=self._stepped_back)

    def entry(self, shot: Shot) -> Entry:
        readings = self._by_channel(shot.readings, shot.losses)
        cells = {f"reading:{channel}": value for channel, value in readings.items()}
        band = dict(zip(("expected_low", "expected_high"), self._sights.expected(self._guard.settings), strict=True))
        if shot.problem:
            return Entry({"objective": math.nan, "reward": math.nan} | band, {"broken": ""}, cells, False, False, 0)
        sight = Sight.of(self._aim, self._guard.settings, readings)
        scores = {"objective": sight.value, "reward": self._sights.reward(sight)} | band
        notes = {"broken": csv_cell(", ".join(map(str, sight.broken)))}
        return Entry(
            scores, notes, cells, sight.good and self._aim.meets_goal(sight.value), not sight.good, self.reserve()
        )

    def finish(self) -> bool:
        self._go_to_best(spared=self._before[0])
        if self._by_hand and self._beats_here(self._by_hand):
            self._findings.append("The settings that were made by hand have read better than the model's best.")
            return False
        if self._by_hand and not self._has_left(self._by_hand):
            self.ending = "The machine stays at the settings that were made by hand."
        if not (checked := [sight for sight in self._checked if not math.isnan(sight.value)]):
            self._findings.append(
                "No shots were left to check the last settings, so the gain is that of an earlier one."
            )
        gain = self._sights.gain(self._before, checked or [self._trail[-1]])
        if self._aim.sign * (gain.after - gain.before) < -gain.error:
            after, before = map(self._aim.told, (gain.after, gain.before))
            told = f"The last settings read {after}, which is worse than {before} at first."
            if self._sights.prefers(self._before[0], self._trail[-1]):
                self._findings.append(told)
                return False
            self._findings.append(f"{told} The other shots say otherwise, so that was an outlier or a drift.")
        self._gain = gain
        return True

    def verdict(self) -> Verdict:
        gain = self._gain
        if gain is None and self._trail and not self._guard.has_written:
            gain = self._sights.gain(self._before, self._before)
        scores = {"objective": self._aim.label, "gain": gain and gain._asdict(), "shots_past_a_constraint": self._past}
        reached = gain is not None and self._aim.meets_goal(gain.after) and (self._is_confirmed or not self._checked)
        shots, findings = self._pilot.shots.taken, list(self._findings)
        if self._past > max(OFTEN * shots, DOUBTED_START):
            findings.append(
                f"{self._past} of {shots} shots broke a constraint. If that is its noise, ease it or raise average."
            )
        return Verdict(scores, reached, findings=tuple(findings), gain=gain)

    @property
    def _best(self) -> np.ndarray:
        trusted = self._by_hand.settings if self._stays and self._by_hand else self._agent.trusted()
        return np.clip(self._sights.best if trusted is None else trusted, self._knobs.low, self._knobs.high)

    @property
    def _is_confirmed(self) -> bool:
        return 2 * sum(sight.good and self._aim.meets_goal(sight.value) for sight in self._checked) > len(self._checked)

    @property
    def _is_failing(self) -> bool:
        return 2 * sum(not sight.good for sight in self._checked) > len(self._checked)

    def _has_left(self, sight: Sight) -> bool:
        return self._knobs.steps_between(sight.settings, self._guard.settings) > 0

    def _go_to_best(self, spared: Sight | None = None) -> None:
        """The settings of `spared` are not tried in place of the model's, since the caller sees to those."""
        rival = max([*self._trail, *filter(None, [self._by_hand])], key=self._sights.reward)
        with contextlib.suppress(Spent):
            if self._has_left(self._trail[-1]):  # for a shot that was bad, or never taken
                self._pilot.write(self._trail[-1].settings, "back")
            if not self._ends_at(self._guard.settings if self._is_confirmed else self._best):
                self.ending = "The best settings broke a constraint, so the machine stays further from it."
                if not self._ends_at(self._sights.safer):
                    any(self._check(until_done=True) for _ in range(self._pace.retries))
            if spared is None or self._knobs.steps_between(spared.settings, rival.settings):
                self._try_instead(rival)
        if self._has_left(self._trail[-1]):
            self._pilot.write(self._trail[-1].settings, "back")

    def _try_instead(self, rival: Sight) -> None:
        """A model is slow to believe that the machine has changed, or that an operator has found better settings."""
        here, level = self._guard.settings, self._checked_level
        way = self._knobs.steps_between(here, rival.settings) + self._checks * self._pace.average
        if not self._beats_here(rival):
            return
        self._pilot.shots.check_left(2 * way)
        if self._ends_at(rival.settings) and self._checked_level > level:
            self.ending = "The machine stays at settings that have read better than the model's best."
        else:
            self._ends_at(here)

    def _beats_here(self, rival: Sight) -> bool:
        level = self._checked_level
        return self._has_left(rival) and self._aim.sign * rival.value > level + OUTLYING * self._sights.noise(level)

    @property
    def _checked_level(self) -> float:
        """Of the present settings, with its sign turned for an objective that is to be lowered."""
        values = [sight.value for sight in self._checked if sight.good] or [self._trail[-1].value]
        return self._aim.sign * float(np.median(values))

    def _ends_at(self, goal: np.ndarray) -> bool:
        """Goes there and checks it. False if the knobs had to step back."""
        if not self._walk(goal, "best"):
            return False
        if np.mean(abs(goal - self._guard.settings) / self._knobs.max_step) > SHORT:
            self.ending = "The machine stays as near to the model's best settings as its limits let it go."
        return self._check(until_done=True)

    def _start(self, why: str = "reset") -> None:
        sights = [self._measure(why)]
        while not sights[0].good and len(sights) < DOUBTED_START and self._pilot.shots.left >= self._pace.average:
            sights.append(self._measure(why))
        if 2 * sum(sight.good for sight in sights) <= len(sights):
            fault = next(sight for sight in reversed(sights) if not sight.good).fault(self._aim)
            advice = " Begin from settings at which all is well, or mend the file."
            raise MachineError(f"At the start, {fault}.{advice}" if why == "reset" else f"At these settings, {fault}.")
        self._trail.append(sights[-1])

    def _at_goal(self) -> bool:
        """One shot may be luck, so more are taken while most of them bear it out."""
        if not self._aim.meets_goal(self._trail[-1].value):
            return False
        with contextlib.suppress(Spent):
            self._check(until_done=False)
        return self._is_confirmed

    def _check(self, until_done: bool) -> bool:
        """Measures the present settings again. False if they turn out to break a constraint, and were left."""
        try:
            while len(self._checked) < self._checks + self._is_failing:  # one more, since a bad shot may be noise
                if self._checked and not (until_done or self._is_confirmed):
                    break
                sight = self._measure("check")  # which may begin the list anew
                self._checked.append(sight)
                if self._is_failing and len(self._checked) > 1:
                    break
        except Spent:
            if not self._is_failing:
                raise
        if failed := self._is_failing:
            self._checked = []
            self._retreat()
        return not failed

    def _walk(self, goal: np.ndarray, why: str) -> bool:
        """With a shot after each write. It ends early where the guard holds it back, and with False at a bad shot."""
        for _ in range(2 * self._knobs.steps_between(self._guard.settings, goal)):
            target = self.allowed(goal, "steady" if self._steady else None)
            if not self._knobs.steps_between(self._guard.settings, target):
                break
            self._pilot.shots.check_left(1)
            self._pilot.write(target, why)
            if not self._heeded(self._measure(why, 1)):
                return False
        return True

    def _heeded(self, sight: Sight) -> bool:
        """Whether it is good. If not, the knobs have stepped back."""
        if not sight.good:
            self._retreat()
            return False
        if self._knobs.steps_between(self._trail[-1].settings, sight.settings) == 0:
            self._trail.pop()
        self._trail.append(sight)
        if self._sights.is_constant:
            raise MachineError(
                f"The objective {self._aim.label} has been exactly {sight.value:g} at all settings so far, so nothing "
                "shows the way. Check that it is live, or start where there is some signal."
            )
        return True

    def _retreat(self) -> None:
        """Retraces the way, for as long as the shots stay bad. That is a fault if it goes on."""
        for _ in range(self._pace.retries + 1):
            if len(self._trail) > 1 and not self._has_left(self._trail[-1]):
                self._trail.pop()
            self._pilot.write(self._trail[-1].settings, "back")
            if (sight := self._measure("back", 1)).good:
                self._trail[-1] = sight
                return
        raise MachineError(f"Even at earlier settings, {sight.fault(self._aim)}. The machine may have changed.")

    def _measure(self, why: str, count: int | None = None, learnt: bool = True) -> Sight:
        if self._context:
            self._read_context()
        try:
            found = self._pilot.measure(why, count)
            readings = self._by_channel(found.raw, found.losses)
        except Unseen as fault:
            readings = self._without_numbers(fault)
        sight = Sight.of(self._aim, self._guard.settings, readings)
        if self._checked and self._has_left(self._checked[-1]):
            self._checked = []
        if not (self._guard.has_written or math.isnan(sight.value) or why == "hold"):
            self._before.append(sight)
        if learnt and (self._trail or sight.good):
            self._sights.add(sight)
        self._past += bool(sight.broken)
        return sight

    def _without_numbers(self, fault: Unseen) -> dict[str, float]:
        """A move may take a spot off its screen. That is a bad shot, unless it was so without any move."""
        signals = {place: why for place, why in fault.faults.items() if place >= len(self._monitors.names)}
        if signals != fault.faults or set(signals.values()) != {"it gives no number"}:
            raise fault
        lost = [self._watched.channels[place] for place in signals]
        if not self._trail or not self._has_left(self._trail[-1]):
            raise MachineError(
                f"{', '.join(lost)} reads NaN: its value is missing or invalid. Mend it, or start from settings at "
                "which it can be read."
            ) from None
        return {**self._trail[-1].readings, **self._context, **dict.fromkeys([*lost, *self._aim.inputs], math.nan)}

    def _read_context(self) -> None:
        """One that fails for a while keeps its last value."""
        for channel, value in zip(self._context, self._link.get_any([*self._context])[0].tolist(), strict=True):
            if math.isnan(value) and not self._trail:
                raise MachineError(f"The channel {channel} cannot be read. Mend it, or take it out of [context].")
            self._context[channel] = self._context[channel] if math.isnan(value) else value

    def _by_channel(self, readings: np.ndarray, losses: np.ndarray) -> dict[str, float]:
        losses_by_name = {bound.channel: loss for bound, loss in zip(self._aim.losses, losses.tolist(), strict=True)}
        return self._watched.by_name(readings) | losses_by_name | self._context

    def _turn(self, sight: Sight, solved: bool, move: np.ndarray) -> Turn:
        knobs, context = self._knobs, [sight.readings[channel] for channel in self._aim.context]
        shares = np.clip((sight.settings - knobs.low) / (knobs.high - knobs.low), 0, 1)
        info = {"objective": sight.value, "is_success": solved, "broken": tuple(map(str, sight.broken))}
        info |= {"settings": knobs.by_name(sight.settings), "readings": dict(sight.readings)}
        observation = np.hstack([shares, sight.margins, context]).astype(np.float32)
        return Turn(observation, self._sights.reward(sight), info, move, False)
