"""Holding an orbit or an objective under drift."""

import contextlib
import gc
import itertools
import json
import signal
import threading
import tracemalloc

import numpy as np
import pytest
import tomli_w
from machine.rig import rows_of
from numpy.testing import assert_allclose, assert_array_equal

import steersman
from steersman import UsageError
from steersman.machine import MachineEnv, MachineError, Stopped, restore
from steersman.machine.folder import Folder

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("clock")]

MATRIX = np.array([[2.0, 0, 0, 2], [1, 3, 0, 1], [-1, 1, 2, -1], [0, -2, 1, 0]])  # the last knob does as the first
USELESS = np.array([1, 0, 0, -1]) / 2**0.5
KNOBS, MONITORS, NOISE = ["K1", "K2", "K3", "K4"], ["M1", "M2", "M3", "M4"], 0.01
FILE = {
    "knobs": {"names": KNOBS, "unit": "mrad", "readback": "{name}", "low": -9, "high": 9, "step": 0.1},
    "readings": {"names": MONITORS, "unit": "mm", "reference": 0, "goal": 0.2, "abort": 5},
    "shots": {"settle": 0},
}
CHARGE = {"channel": "Q", "minimum": 0.5, "timeout": 1, "recovery": 5}


class Ring:
    """At each shot, stray kicks add `walk` at random and `ramp` steadily. `each_call` may switch the `beam` off."""

    def __init__(self, walk=0.0, ramp=0.0):
        self.rng, self.walk, self.ramp = np.random.default_rng(1), walk, ramp * np.array([1, -1, 0.5, 0])
        self.kicks, self.stray, self.beam = np.zeros(4), np.array([0.2, -0.1, 0.2, 0]), True
        self.errors, self.writes, self.each_call = [], [], lambda: None

    def get(self, channels):
        self.each_call()
        values = dict(zip(KNOBS, self.kicks, strict=True)) | {"Q": float(self.beam)}
        if "M1" in channels:
            self.stray = self.stray + self.ramp + self.walk * self.rng.normal(size=4)
            self.errors.append(np.mean((orbit := MATRIX @ (self.kicks + self.stray)) ** 2))
            values |= zip(MONITORS, self.rng.normal(orbit, NOISE) if self.beam else [np.nan] * 4, strict=True)
        return values

    def set(self, values):
        self.kicks = np.array([values.get(name, kick) for name, kick in zip(KNOBS, self.kicks, strict=True)])
        self.writes.append((self.beam, self.kicks))

    def rms(self, first=50):
        return np.sqrt(np.mean(self.errors[first:]))


def holding(folder, machine, shots=None, tables=FILE, **more):
    tables = tables | {"knobs": tables["knobs"] | {"tolerance": 1e-6}} | more
    (folder / "MACHINE.toml").write_text(tomli_w.dumps(tables))
    return MachineEnv(
        folder / "MACHINE.toml", machine=machine, write=True, out=folder / "run", feedback=True, shots=shots
    )


def steer(env, bias=0.0, matrix=MATRIX):
    """As a trained policy does, which need not be still where the orbit cannot tell."""
    env.expect("steady")
    with env, contextlib.suppress(Stopped):
        observation, _ = env.reset()
        while True:
            observation, _, solved, cut, _ = env.step(-np.linalg.pinv(matrix) @ observation / 0.1 + bias * USELESS)
            assert not solved
            if cut:
                observation, _ = env.reset()


def at_shot(env, number, act):
    env.watch(lambda row: row["shot"] == number and act())


def fully_corrected(ring, shots):
    for _ in range(shots):
        readings = ring.get(MONITORS)
        ring.kicks = ring.kicks - np.linalg.pinv(MATRIX) @ [readings[name] for name in MONITORS]
    return ring.rms()


@pytest.mark.parametrize("drift", [{"walk": 3e-4}, {"walk": 5e-3}, {"ramp": 5e-3}], ids=str)
@pytest.mark.parametrize("who", ["policy", "svd", "response"])
def test_it_holds_the_orbit_nearly_as_a_full_correction_after_each_shot_does(tmp_path, who, drift):
    env = holding(tmp_path, ring := Ring(**drift), 400)
    if who == "policy":
        steer(env)
    else:
        np.save(tmp_path / "R.npy", MATRIX)
        agent = steersman.Agent(who, env, matrix=tmp_path / "R.npy")
        with env, contextlib.suppress(Stopped):
            agent.learn(10**9)
    slack = 2 if drift == {"walk": 3e-4} else 1.5  # four monitors are slow to tell a creep from their noise
    assert ring.rms() < slack * fully_corrected(Ring(**drift), 400)
    assert (env.result.state, env.result.reached, env.result.shots > 397) == ("kept", True, True)
    assert_array_equal(list(json.loads((tmp_path / "run/summary.json").read_text())["settings"].values()), ring.kicks)


def test_a_machine_that_stands_still_is_left_alone(tmp_path):
    steer(holding(tmp_path, Ring(), 500))
    assert sum(row["why"] != "hold" for row in rows_of(tmp_path / "run/shots.csv")[50:]) < 10


def test_nothing_is_written_within_a_dead_band_that_is_given(tmp_path):
    steer(holding(tmp_path, Ring(ramp=1e-3), 400, feedback={"dead_band": 0.1}))
    rows = rows_of(tmp_path / "run/shots.csv")
    ends = [float(a["rms"]) for a, b in itertools.pairwise(rows) if a["why"] == "hold" != b["why"]]
    assert len(ends) > 4 and 0.1 <= min(ends) <= max(ends) < 0.13


def test_the_knobs_do_not_walk_where_the_orbit_cannot_tell(tmp_path):
    steer(holding(tmp_path, ring := Ring(walk=5e-3), 800), bias=0.05)
    assert len(ring.writes) > 600  # which would have walked 30 steps
    assert max(abs(kicks @ USELESS) for _, kicks in ring.writes) < 0.5


@pytest.mark.parametrize("charge", [{"charge": CHARGE}, {}], ids=["by the charge", "by the monitors"])
@pytest.mark.parametrize("first", range(200, 205))
def test_it_waits_through_a_long_trip_and_goes_on(tmp_path, clock, first, charge):
    env, trip = holding(tmp_path, ring := Ring(walk=5e-3), 700, **charge), []

    def beam():
        calls.append(env.controls.status.phase)
        trip.extend([clock.now + 60] if len(calls) == first else [])
        ring.beam = not (trip and clock.now < trip[0])
        if ring.beam and trip and len(calls) > first and len(ring.errors) > len(seen) + 40:
            env.controls.stop(keep=True)
        seen[:] = seen if ring.beam and trip else ring.errors

    ring.each_call, calls, seen = beam, [], []
    steer(env)
    dark = [at for at, (lit, _) in enumerate(ring.writes) if not lit]
    assert len(dark) <= 2 and "waiting" in calls and env.result.reached and "operator" in env.result.reason
    if dark:  # a write that no shot has shown is taken back
        lit = [row for row in rows_of(tmp_path / "run/shots.csv") if row["valid"] == "1"]
        before = lit[[row["why"] for row in lit].index("resume") - 1]
        assert_allclose(ring.writes[dark[-1]][1], [float(before[f"set:{name}"]) for name in KNOBS])


def test_writes_that_trip_the_beam_each_time_end_it(tmp_path):
    env = holding(tmp_path, ring := Ring(), charge=CHARGE)
    ring.each_call = lambda: vars(ring).update(beam=not ring.kicks.any())
    with pytest.raises(MachineError, match="just after each of the last 3 writes"):
        steer(env)
    assert (len(ring.writes), ring.kicks.any(), env.result.state) == (6, False, "kept")


@pytest.mark.parametrize("end", ["Ctrl-C", "SIGTERM", "keep", "somebody else", "the abort limit", "the polarity"])
def test_no_end_goes_back_to_initial_settings_that_drift_has_made_wrong(tmp_path, end):
    env, matrix = holding(tmp_path, ring := Ring(ramp=5e-3)), MATRIX.copy()
    acts = {
        "Ctrl-C": lambda: signal.raise_signal(signal.SIGINT),
        "SIGTERM": lambda: signal.raise_signal(signal.SIGTERM),
        "keep": lambda: env.controls.stop(keep=True),
        "somebody else": lambda: ring.set({"K1": ring.kicks[0] + 0.01}),
        "the abort limit": lambda: vars(ring).update(stray=ring.stray + 3),
        "the polarity": lambda: np.negative(matrix, out=matrix),
    }
    at_shot(env, 150, lambda: (good.append(ring.kicks), acts[end]()))
    good = []
    with contextlib.suppress(KeyboardInterrupt, SystemExit, MachineError):
        steer(env, matrix=matrix)
    assert abs(good[0]).max() > 0.5 and env.result.state == "kept"
    assert_allclose(ring.kicks, good[0], atol=0.11 if end in ("the abort limit", "the polarity") else 0.011)
    assert_allclose(list(json.loads((tmp_path / "run/summary.json").read_text())["settings"].values()), ring.kicks)
    assert env.result.reached == (end in ("Ctrl-C", "SIGTERM", "keep"))
    with MachineEnv(tmp_path / "MACHINE.toml", machine=ring, feedback=True, write=True, out=tmp_path / "next"):
        pass  # no claim is left


@pytest.mark.filterwarnings("ignore:The knobs have not been seen")  # such steps are too small to show a monitor alive
def test_slow_steering_outward_is_stopped_and_undone(tmp_path):
    tables = FILE | {"knobs": FILE["knobs"] | {"max_step": 0.001}}
    with pytest.raises(MachineError, match="steers the beam outward"):
        steer(holding(tmp_path, ring := Ring(), tables=tables), matrix=-MATRIX)
    assert len(ring.writes) > 100 and ring.errors[-1] < 1.1 * ring.errors[0] and abs(ring.kicks).max() < 0.01


@pytest.mark.parametrize("end", ["keep", "Ctrl-C"])
def test_a_stop_leaves_no_probe_in(tmp_path, end):
    env = holding(tmp_path, ring := Ring())
    stop = (lambda: env.controls.stop(keep=True)) if end == "keep" else lambda: signal.raise_signal(signal.SIGINT)
    at_shot(env, 3, stop)
    with contextlib.suppress(KeyboardInterrupt), env:
        env.reset()
        while True:
            env.step([0, 0, 1, 0])
    assert max(abs(kicks).max() for _, kicks in ring.writes) > 0.1 and abs(ring.kicks).max() < 1e-9


def test_a_pause_during_a_trip_skips_no_recovery(tmp_path, clock):
    env, times = holding(tmp_path, ring := Ring(ramp=0.05), 40, charge=CHARGE), []

    def trip_and_pause():
        if env.controls.status.phase == "waiting" and not times:
            env.controls.pause(), env.controls.resume()
            ring.beam = True
            times.append(clock.now)

    ring.each_call = trip_and_pause
    at_shot(env, 10, lambda: vars(ring).update(beam=False))
    env.watch(lambda row: row["why"] == "resume" and times.append(clock.now))
    steer(env)
    assert times[1] - times[0] >= CHARGE["recovery"]


def test_a_pause_that_is_just_coming_does_not_keep_a_write_that_has_done_harm(tmp_path):
    env = holding(tmp_path, ring := Ring())

    def lose_the_beam():
        if ring.kicks.any():
            env.controls.pause()
        ring.stray[1] = 9 * ring.kicks.any()

    ring.each_call = lose_the_beam
    with pytest.raises(MachineError, match="abort limit"):
        steer(env)
    assert len(ring.writes) == 2 and not ring.kicks.any()


def test_the_logs_roll_over_and_the_run_can_still_be_undone(tmp_path):
    steer(holding(tmp_path, ring := Ring(walk=2e-3), 300, feedback={"log_size": 0.01, "logs_kept": 2}))
    logs = Folder(tmp_path / "run").logs("shots.csv")
    shots = [[int(row["shot"]) for row in rows_of(log)] for log in logs]
    assert len(logs) == 4 and all(log.stat().st_size < 11_000 for log in logs) and logs[0].name == "shots-000001.csv"
    assert shots[0][0] == 1 and [*itertools.chain(*shots[1:])] == list(range(shots[1][0], shots[-1][-1] + 1)) != []
    assert shots[1][0] > 200 and shots[-1][-1] > 297
    restore(tmp_path / "run", machine=ring)
    assert not ring.kicks.any()


def test_its_memory_stays_flat(tmp_path):
    env, sizes = holding(tmp_path, ring := Ring(walk=1e-3), 900), []

    def weigh():
        ring.errors.clear(), ring.writes.clear(), gc.collect()
        sizes.append(tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/steersman/*")]))

    at_shot(env, 200, tracemalloc.start), at_shot(env, 450, weigh), at_shot(env, 890, weigh)
    try:
        steer(env)
    finally:
        tracemalloc.stop()
    assert sum(each.size_diff for each in sizes[1].compare_to(sizes[0], "filename")) < 100 * 440  # bytes a shot


def test_only_a_feedback_needs_no_budget(tmp_path):
    holding(tmp_path, ring := Ring())
    with pytest.raises(UsageError, match=r"MACHINE.toml: \[shots\] needs budget"):
        MachineEnv(tmp_path / "MACHINE.toml", machine=ring)
    with pytest.raises(UsageError, match="Give one of the two"):
        MachineEnv(tmp_path / "MACHINE.toml", machine=ring, feedback=True, missteer=True)


class Peak:
    """It is 3 steps wide, and its top moves by `drift` steps in a shot."""

    def __init__(self, drift):
        self.at, self.top, self.drift, self.beam = {"A": 0.0, "B": 0.0}, np.array([2.0, -2.0]), drift, True
        self.rng, self.heights = np.random.default_rng(2), []

    def get(self, channels):
        if "SIGNAL" not in channels:
            return self.at
        self.top = self.top + self.drift * np.array([0.6, 0.8])
        self.heights.append(np.exp(-np.sum((self.top - [*self.at.values()]) ** 2) / 18))
        return {"SIGNAL": self.rng.normal(self.beam * self.heights[-1], 0.01)}

    def set(self, values):
        self.at = self.at | values


def climb(env):
    agent = steersman.Agent("bayes", env)
    with env, contextlib.suppress(Stopped):
        agent.learn(10**9)


def held_peak(folder, peak, shots, **goal):
    knobs = {"names": ["A", "B"], "unit": "A", "readback": "{name}", "low": -30, "high": 30, "step": 1}
    objective = {"channel": "SIGNAL", "direction": "max", **goal}
    return holding(folder, peak, shots, {"knobs": knobs, "objective": objective, "shots": {"settle": 0}})


@pytest.mark.parametrize("goal", [{}, {"goal": 0.9}, {"goal": 2.0}], ids=str)
def test_it_follows_a_peak_and_mostly_rests_on_it(tmp_path, goal):
    climb(env := held_peak(tmp_path, peak := Peak(0.015), 350, **goal))
    assert np.mean(peak.heights[50:]) > 0.9 and peak.heights[-1] > 0.85  # left alone, it would end at a quarter
    assert np.mean([row["why"] == "hold" for row in rows_of(tmp_path / "run/shots.csv")]) > 0.55
    assert env.result.state == "kept" and env.result.gain.after == pytest.approx(peak.heights[-1], abs=0.06)


def test_it_does_not_search_in_the_dark(tmp_path):
    env, seen = held_peak(tmp_path, peak := Peak(0), 200), []
    at_shot(env, 100, lambda: (seen.append(peak.at), vars(peak).update(beam=False)))
    at_shot(env, 180, lambda: (seen.append(peak.at), vars(peak).update(beam=True)))
    climb(env)
    assert seen[0] == seen[1] == peak.at and peak.heights[-1] > 0.97


def test_a_trip_does_not_bring_back_settings_that_broke_a_constraint(tmp_path):
    class Dosed(Peak):
        def get(self, channels):
            dose = self.beam * (1 + self.at["A"] + 1e-3 * self.rng.normal())
            return super().get(channels) | {"DOSE": dose, "Q": float(self.beam)}

    knobs = {"names": ["A", "B"], "unit": "A", "readback": "{name}", "low": -30, "high": 30, "step": 1}
    tables = {"knobs": knobs, "objective": {"channel": "SIGNAL", "direction": "max"}, "shots": {"settle": 0}}
    env = holding(tmp_path, peak := Dosed(0), None, tables, constraints={"DOSE": {"below": 2.5}}, charge=CHARGE)
    env.watch(lambda row: row["broken"] and vars(peak).update(beam=False))
    env.watch(lambda row: row["problem"] and threading.Timer(0.05, env.controls.stop, kwargs={"keep": True}).start())
    with env:
        env.reset()
        while True:
            if env.step([1, 0])[3]:
                env.reset()
    assert [row["set:A"] for row in rows_of(tmp_path / "run/writes.csv")] == ["1.0", "2.0", "1.0"]
