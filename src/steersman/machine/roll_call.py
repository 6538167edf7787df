"""Whether each monitor follows the beam. One that reads a quiet zero whatever happens looks like a perfect orbit."""

import contextlib
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steersman.machine.description import Description
from steersman.machine.errors import MachineError, Spent
from steersman.machine.evidence import Measurement
from steersman.machine.pilot import Pilot
from steersman.search.threads import one_thread

PROBES, MOST_PROBES = 3, 6  # since one may leave a sound monitor still by chance; and for a case that stays open
FAINT = 1 / 20  # of the motion of a usual monitor: less is no sign of life, however well it follows the knobs
SILENT = 0.65  # of the significance that shows a monitor to be alive
PLAIN, PLAIN_AT_FIRST = 12, 40  # times its noise, by which the others must move for a monitor's silence to count
STILL = 0.08  # of the motion of a usual monitor
FEW = 5  # measurements, which leave no room to tell a winding path from noise
PATIENCE = 5  # moves, after which a silent monitor is called without waiting for the goal
LEISURE = 20  # measurements, after which a call no longer holds up a correction
PLENTY = 1.5  # monitors for each knob, among which no bump can hide
CHANCE = 0.05  # that any of so many sound monitors is as quiet as one that is called


class Hearing(NamedTuple):
    significance: np.ndarray  # above 1, a reading follows the knobs
    noise: np.ndarray
    spans: np.ndarray


class RollCall:
    """Most monitors show by the agent's own steps that they are alive. Knobs are moved only for those in doubt."""

    def __init__(self, description: Description, pilot: Pilot) -> None:
        self._knobs, self._monitors = description.knobs, description.readings
        self._pilot, self._evidence = pilot, pilot.evidence
        self._heard = np.zeros(len(self._monitors.names), bool)
        self._unchecked = self._heard.copy()  # in doubt at the goal, and not cleared yet
        self.passed_over = self._heard.copy()  # in doubt at the goal, which was met without them
        self._presses = 0  # calls of a stubborn monitor, which come ever more seldom
        self._still = self._monitors.upstream.copy()  # which no knob moves
        self._called = 0  # the number of the measurement after the last probe
        self._rng = np.random.default_rng(0)
        self.quiet = False  # once a feedback has its orbit, only a monitor that holds that up is worth a probe

    @property
    def _excused(self) -> np.ndarray:
        return self._still | ~self._evidence.roster.counted

    def detour(self, target: np.ndarray) -> np.ndarray | None:
        """Settings on the way to `target` that move every reading, if a correction's first step has left one in doubt.

        A sound correction does not move a reading that is right already. One shot here saves two at the goal.
        """
        here = self._evidence.now.settings
        moves = np.count_nonzero(self._evidence.moves.any(axis=1))
        if moves != 1 or not (doubted := self._doubted()).any():
            return None
        if self._evidence.roster.spare and self._can_spare(np.zeros_like(doubted)):
            return None
        half = (target - here) / 2
        onward = np.where(self._evidence.moves.sum(axis=0)[0] < 0, -1, 1)  # which widens the first knob's range
        aside = self._sized(self._signs(doubted, onward) * (self._knobs.max_step - abs(half)) * 0.999, 1)
        move = np.clip(here + half + aside, self._knobs.low, self._knobs.high) - here
        return here + move * min(self._pilot.caution.safe(move), self._pilot.caution.fenced(move))

    def check_on_the_way(self, steady: bool) -> None:
        """An agent may build a bump at a dead monitor, which no other shows. A steady one does if that reads off."""
        if len(self._evidence.moves) < PATIENCE:
            return
        monitors, readings = self._monitors, np.array([each.readings for each in self._evidence.measurements])
        doubted = self._stubborn(readings[-PATIENCE - 1 :]) & steady
        if (
            not self._called
            and self._evidence.roster.spare
            and self._can_spare(unheard := self._doubted() & ~self._heard)
        ):
            if self._evidence.now.number >= LEISURE and unheard.any():
                doubted |= unheard & self._oddly_quiet()
        elif not self._called and np.count_nonzero(self._heard) <= min(len(self._knobs.names), len(self._heard) - 1):
            pushed = steady & (abs(readings[-1] - monitors.reference) > monitors.goal / 2)
            spans = np.ptp(readings, axis=0)
            still = (spans < (usual := np.median(spans)) / 8) & (usual > 2 * monitors.goal)
            doubted |= self._doubted() & ~self._heard & (pushed | still & ~self._leading(~self._heard))
        with contextlib.suppress(Spent):
            self._call(doubted)

    def _stubborn(self, readings: np.ndarray) -> np.ndarray:
        """The one reading that holds the RMS up and stands still while the knobs march on."""
        monitors, squares = self._monitors, self._monitors.observation(readings[-1]) ** 2
        squares *= self._evidence.roster.counted
        marching = abs(self._evidence.moves[-PATIENCE:].sum(axis=0) * self._knobs.step) > self._knobs.max_step
        still = np.ptp(readings, axis=0) < np.minimum(monitors.goal, abs(readings[-1] - monitors.reference) / 4)
        due = self._evidence.now.number - self._called >= PATIENCE * 2**self._presses
        stubborn = (squares > squares.sum() / 2) & still & ~self._excused & (due and marching.any())
        self._presses += int(stubborn.any())
        return stubborn

    def check_goal(self) -> None:
        """If the orbit seems to meet the goal, makes sure that it does. A dead monitor is masked, or a fault."""
        if self._evidence.now.score.reached:
            doubted, self.passed_over = self._doubted(), np.zeros_like(self._heard)
            if doubted.any() and self._can_spare(doubted) and self._met(self._evidence.now, doubted):
                self.passed_over = doubted & ~self._heard & ~self._evidence.jumped & ~self._oddly_quiet()
            self._unchecked = doubted & ~self.passed_over
            try:
                self._call(self._unchecked)
            except Spent:
                names = self._monitors.listed(self._unchecked)
                warnings.warn(f"No shots are left to check that the beam moves the reading of {names}.", stacklevel=1)
            else:
                self._unchecked = np.zeros_like(self._heard)

    def vouches_for(self, measurement: Measurement) -> bool:
        """Whether it meets the goal, by monitors that are known to follow the beam."""
        return measurement.score.reached and self._met(measurement, self.passed_over) and not self._unchecked.any()

    def _met(self, measurement: Measurement, without: np.ndarray) -> bool:
        monitors = self._monitors
        counted = (~self._excused | monitors.upstream) & self._evidence.roster.counted & ~without
        offsets, weights = monitors.observation(measurement.readings)[counted], monitors.weight[counted]
        return bool(offsets @ offsets < monitors.goal**2 * (weights @ weights))

    def _can_spare(self, doubted: np.ndarray) -> bool:
        """Among a ring's hundreds, a correction always leaves a few sound monitors still. They are not worth shots."""
        roster = self._evidence.roster
        few = np.count_nonzero(doubted | roster.distrusted) <= roster.spare
        return bool(few and np.count_nonzero(~doubted & ~self._excused) >= PLENTY * len(self._knobs.names))

    @one_thread()
    def _oddly_quiet(self) -> np.ndarray:
        """Those with less of a share in the orbit's main motions than chance explains."""
        changes = np.diff([each.readings for each in self._evidence.measurements], axis=0)
        shares = np.linalg.svd(changes, full_matrices=False)[2][:FEW] ** 2 * (count := changes.shape[1])
        halves = np.arange(1, len(shares) + 1)[:, None] / 2
        chances = (np.cumsum(shares, axis=0) / 2) ** halves / np.vectorize(math.gamma)(halves + 1)  # χ², near 0
        return count * chances.min(axis=0) < CHANCE

    def _doubted(self) -> np.ndarray:
        evidence, monitors = self._evidence, self._monitors
        if self.quiet or evidence.forecast is None:  # nothing has moved
            return np.zeros_like(self._heard)
        self._heard |= self._hearing(evidence.measurements).significance > 1
        latest = np.array([each.readings for each in reversed(evidence.measurements) if each.number >= self._called])
        spans = np.maximum.accumulate(latest) - np.minimum.accumulate(latest)
        usual = np.median(spans[2:], axis=1, keepdims=True)
        fell_silent = ((usual > 2 * monitors.goal) & (spans[2:] < STILL * usual)).any(axis=0)
        fell_silent &= np.ptp(latest, axis=0) > 2 * monitors.goal
        blank = monitors.coarse & (evidence.now.readings == 0) & (evidence.now.number > self._called)
        return (~self._heard | fell_silent | evidence.jumped | blank) & ~self._excused

    def _call(self, doubted: np.ndarray) -> None:
        """Probes until the `doubted` monitors have answered, and masks or raises for those that should have."""
        evidence, knobs = self._evidence, self._knobs.names
        leading = self._leading(doubted & ~self._heard) & doubted
        if np.count_nonzero(~leading & ~self._excused) >= len(knobs):  # the others alone pin every knob down
            self._excuse(leading)
        if not (doubted := doubted & ~self._excused).any():
            return
        start, writes, plain = evidence.now.number, 1, 0.0
        for count in range(1, MOST_PROBES + 1):
            self._probe(self._signs(doubted, self._rng.choice([-1, 1])), writes, plain)
            probed = self._hearing([each for each in evidence.measurements if each.number >= start], pooled=True)
            overall = np.where(self._heard, 0, self._hearing(evidence.measurements).significance)
            faint = probed.spans < FAINT * (usual := probed.spans.mean())
            weak = self._weak(leading, probed)
            significance = np.where(faint & ~weak, 0, np.maximum(probed.significance, overall))
            if not (doubted := doubted & (significance <= 1)).any():
                break
            silent = doubted & ((significance < SILENT) | faint)
            if count == MOST_PROBES or (count >= PROBES and not (doubted & ~silent & ~weak).any()):
                self._judge(silent, leading, probed)
                break
            # The beam at a dead monitor is unseen, so probes grow only for as long as they are too small to tell.
            plain = float(self._plain(leading, probed)[doubted].max())
            if count < PROBES and usual < 2 * plain:
                writes *= 2
        self._excuse(doubted & leading)
        self._heard |= ~self._excused & ((significance > 1) | doubted)
        evidence.jumped[:], self._called = False, evidence.now.number

    def _judge(self, silent: np.ndarray, leading: np.ndarray, probed: Hearing) -> None:
        monitors, usual = self._monitors, probed.spans.mean()
        travel = np.ptp([each.settings for each in self._evidence.measurements], axis=0) / self._knobs.step
        if silent.any() and (probed.significance < SILENT).all() and travel.max() >= 2:
            raise MachineError(
                f"No reading follows the knobs: not {monitors.listed(silent)}, nor any other. Check that there is "
                "beam, and that the channels are those of this line and plane."
            )
        dead = silent & (usual > self._plain(leading, probed))
        if (sure := dead & ~self._weak(leading, probed)).any():
            dead = sure
        elif not (dead.any() and self._needs(dead, np.median(probed.noise))):
            return
        reason = (
            f"does not follow the beam: it moved by {probed.spans[dead].max():.2g} {monitors.unit} while a usual one "
            f"moved by {usual:.2g}"
        )
        if objection := self._evidence.roster.objection(dead):
            raise MachineError(
                f"The reading of {monitors.listed(dead)} {reason}. If a monitor is broken, list it under masked; if it "
                f"lies before every knob, set upstream for it. {objection}"
            )
        self._evidence.mask(dead, f"its reading {reason}")

    def _weak(self, leading: np.ndarray, probed: Hearing) -> np.ndarray:
        """A line's first monitors may all be barely moved."""
        return leading | self._leading(probed.spans < probed.spans.mean() / 5)

    def _plain(self, leading: np.ndarray, probed: Hearing) -> np.ndarray:
        """How far a usual monitor must move for the silence of each to count."""
        return np.where(self._weak(leading, probed), PLAIN_AT_FIRST, PLAIN) * probed.noise

    def _needs(self, silent: np.ndarray, noise: float) -> bool:
        """Whether the other monitors are too few for the knobs. A line may end with knobs that no monitor sees."""
        last = np.arange(len(self._knobs.names)) >= np.count_nonzero(~silent & ~self._excused)
        return bool(last.any() and abs(self._probe(last, 1) - self._evidence.now.readings).max() > 8 * noise)

    def _probe(self, signs: np.ndarray, writes: int, plain: float = 0.0) -> np.ndarray:
        """The readings some way off, from where it comes back."""
        pilot, base, move = self._pilot, self._evidence.now.settings, writes * signs * self._knobs.max_step * 0.999
        move = self._sized(np.where(self._knobs.inside(base + move), move, -move), writes, plain)
        pilot.shots.check_left(2 * (self._knobs.steps_between(base, base + move) + pilot.reserve() - 1))
        readings = pilot.go_to(base + move, "check", "check").readings
        pilot.go_to(base, "check", "check")
        return readings

    def _sized(self, move: np.ndarray, writes: int, plain: float = 0.0) -> np.ndarray:
        """No more of a probe than it takes to tell. It nears the abort limit only as far as being `plain` needs."""
        if change := self._evidence.change(move):
            eighth = self._monitors.abort.mean() / 8
            most = eighth if self._evidence.roster.masked.any() else np.clip(2 * plain, eighth, 2 * eighth)
            wanted = min(6 * writes * self._monitors.goal, most)
            return move * min(1, wanted / (np.sqrt(np.mean(change.mean**2 + change.spread**2)) + 1e-300))
        return move

    def _signs(self, doubted: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Random, unless only the first monitors are in doubt: the first knobs alone reach those, and best in step."""
        if (doubted & ~self._leading(doubted)).any():
            return self._rng.choice([-1, 1], len(self._knobs.names))
        return first * (np.arange(len(self._knobs.names)) <= np.flatnonzero(doubted).max())

    def _leading(self, chosen: np.ndarray) -> np.ndarray:
        """Those that come before all others, and so may lie before every knob."""
        return np.logical_and.accumulate(chosen | self._excused)

    def _excuse(self, silent: np.ndarray) -> None:
        if (silent := silent & ~self._excused).any():
            self._still |= silent
            warnings.warn(
                f"The knobs have not been seen to move the reading of {self._monitors.listed(silent)}, so the goal "
                "must be met without it too. If it lies before every knob, set upstream for it.",
                stacklevel=1,
            )

    def _hearing(self, measurements: Sequence[Measurement], pooled: bool = False) -> Hearing:
        settings, readings = [each.settings for each in measurements], [each.readings for each in measurements]
        return hearing(np.array(settings) / self._knobs.step, np.array(readings), self._monitors.goal, pooled)


@one_thread()
def hearing(settings: np.ndarray, readings: np.ndarray, goal: float, pooled: bool) -> Hearing:
    """Tests each reading against the main motions of the knobs, and the first also against the first knob alone.

    A few shots cannot tell the noise, so a guess at it counts as one more. If `pooled`, it is at least the others'.
    """
    count, spans = len(readings), np.ptp(readings, axis=0)
    settings, readings = settings - settings.mean(axis=0), readings - readings.mean(axis=0)
    whole = np.sum(readings**2, axis=0)

    def against(knobs: np.ndarray, guess: float) -> tuple[np.ndarray, np.ndarray]:
        motions, sizes, _ = np.linalg.svd(knobs, full_matrices=False)
        used = min(int(np.sum(sizes > 1e-6 * sizes[0])), max(1, (count - 1) // 2))
        explained = np.sum((motions[:, :used].T @ readings) ** 2, axis=0)
        left = np.maximum(whole - explained, 0)
        guess = max(guess, np.sqrt(left.mean() / max(count - 1 - used, 1)) * pooled)
        noise = np.sqrt((left + guess**2) / (count - used))
        return np.sqrt(explained) / ((3 + np.sqrt(used)) * noise), noise

    guess = max(goal / 12, np.median(spans) / 80)
    significance, noise = against(settings, goal / 25 if pooled else guess)
    significance[0] = max(significance[0], against(settings[:, :1], goal / 20)[0][0])  # it is often barely moved
    wide = np.sqrt(whole / count) > max(goal, np.median(np.sqrt(whole / count)) / 2)
    wide |= (count <= FEW) & (spans > 5 * guess) & (not pooled)
    return Hearing(np.where(wide, np.inf, significance), noise, spans)
