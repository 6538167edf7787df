"""What the guard concludes from the beam. The right answers are the true orbits, which it never sees."""

import contextlib
import json

import numpy as np
import pytest
import tomli_w
from machine.rig import rows_of

from benchmarks.guard_check import LATTICES, Machine, drawn, tune
from steersman.machine import MachineEnv, MachineError, Stopped

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:The knobs have not been seen")]


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def steady(name, seed):
    """With the gains that the agent expects, and no drift."""
    machine = drawn(name, seed)
    machine.matrix, machine.drift, machine.noise = machine.lattice.matrix, 0, machine.lattice.goal / 25
    return machine


def opened(folder, machine, goal=None, budget=100, step=None, **options):
    lattice, (monitors, knobs) = machine.lattice, machine.matrix.shape
    reach = {"low": -100 * lattice.step, "high": 100 * lattice.step, "step": step or lattice.step, "tolerance": 1e-7}
    limits = {"reference": 0, "goal": goal or lattice.goal, "abort": lattice.abort}
    contents = {
        "knobs": {"names": [f"K{i}" for i in range(knobs)], "unit": "mrad", "readback": "{name}", **reach},
        "readings": {"names": [f"M{i}" for i in range(monitors)], "unit": "mm", **limits},
        "shots": {"budget": budget, "settle": 0, "horizon": budget},
    }
    (file := folder / "machine.toml").write_text(tomli_w.dumps(contents))
    return MachineEnv(file, out=folder / "run", write=True, machine=machine, **options)


def correct(env, machine, each_shot=lambda shot: None):
    """A plain pseudo-inverse, as another library's frozen policy would steer."""
    inverse = np.linalg.pinv(machine.lattice.matrix * machine.lattice.step, 1e-3)
    with env, contextlib.suppress(Stopped):
        observation, _ = env.reset()
        for shot in range(1000):
            each_shot(shot)
            observation, _, solved, cut, _ = env.step(-inverse @ observation)
            if solved:
                return
            if cut:
                observation, _ = env.reset()


@pytest.mark.parametrize("speed", [0.002, 0.01, 0.03])
@pytest.mark.parametrize("seed", range(3))
def test_a_run_that_holds_a_drifting_ring_ends_with_the_orbit_that_it_held(tmp_path, seed, speed):
    machine, held = steady("ring", seed), []
    drift = machine.matrix @ machine.rng.normal(size=40)
    machine.drift, machine.noise = speed * drift / rms(drift), 0.004
    correct(opened(tmp_path, machine, goal=1e-4), machine, lambda _: held.append(rms(machine.orbit)))
    assert rms(machine.orbit) < 1.5 * np.median(held[-20:]) < held[0]


def test_a_lucky_shot_is_not_returned_to_at_the_end(tmp_path):
    machine, readings = steady("tutorial", 0), []
    machine.garble = lambda values: readings.append(values) or values * (1e-3 if len(readings) == 2 else 1)
    correct(opened(tmp_path, machine, goal=1e-4, budget=40, step=0.02), machine)
    assert rms(machine.orbit) < rms(readings[1]) / 4
    assert json.loads((tmp_path / "run/summary.json").read_text())["last_rms"] < rms(readings[1]) / 4


def test_old_settings_that_are_still_the_best_are_returned_to(tmp_path):
    machine = steady("tutorial", 0)
    with opened(tmp_path, machine, goal=1e-4) as env:
        observation, _ = env.reset()
        for _ in range(5):
            observation, *_ = env.step(np.linalg.solve(machine.matrix * 0.1, -observation))
        best = rms(machine.orbit)
        for shot in range(30):
            env.step([0.3 if shot < 8 else 0.01 * (-1) ** shot, 0, 0, 0, 0, 0])
        assert rms(machine.orbit) > best + 0.5
    assert rms(machine.orbit) == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("polarity", "polarity is reversed"), ("monitor", "monitor M2 has the wrong sign"), ("phase", "other optics")],
)
def test_an_agent_that_steers_outward_is_stopped_early_and_the_cause_is_named(fault, cause, seed):
    beta, phase = np.tile([12.0, 5.0], 6), np.arange(12) * 0.8

    def optics(phase):
        return np.tril(np.sqrt(np.outer(beta[1::2], beta[::2])) * np.sin(phase[1::2, None] - phase[::2]))

    machine = Machine(LATTICES["tutorial"](None)._replace(matrix=optics(phase)), np.random.default_rng(seed))
    machine.matrix = {"polarity": -optics(phase), "monitor": optics(phase), "phase": optics(2.4 * phase)}[fault]
    machine.garble = lambda readings: readings * np.where((np.arange(6) == 2) & (fault == "monitor"), -1, 1)
    machine.error[2] = 2.0  # or its sign would not matter
    error, _, _, shots = tune(machine, "svd", seed)
    assert "steers the beam outward" in error and cause in error
    assert machine.peak < 0.8 and shots < 40 and not machine.settings.any()


def test_another_librarys_policy_of_the_wrong_polarity_is_stopped_too(tmp_path):
    machine = steady("tutorial", 1)
    machine.matrix = -machine.matrix
    with pytest.raises(MachineError, match="polarity is reversed"):
        correct(opened(tmp_path, machine), machine)
    assert machine.peak < 0.8 and not machine.settings.any()


def test_a_sudden_change_of_the_machine_is_corrected_and_not_blamed_on_the_agent(tmp_path):
    machine = steady("tutorial", 2)

    def jolt(shot):
        machine.error += (shot in (10, 11, 12)) * machine.matrix @ np.full(6, 0.15)

    env = opened(tmp_path, machine, goal=1e-4, budget=40)
    env.expect("steady")
    correct(env, machine, jolt)
    assert rms(machine.orbit) < 0.1


@pytest.mark.parametrize("who", ["svd", "response"])
@pytest.mark.parametrize("place", [0, 1, 3, 5])
def test_a_monitor_that_ignores_the_beam_is_named_and_vouches_for_nothing(who, place):
    machine = steady("tutorial", place)
    machine.garble = lambda readings: np.where(np.arange(6) == place, machine.rng.normal(0.05, 0.02), readings)
    error, reached, *_ = tune(machine, who, place)
    assert f"M{place} does not follow the beam" in error and not reached and not machine.settings.any()


@pytest.mark.parametrize("value", [0.05, -0.15, 2.2])
@pytest.mark.parametrize("when", [3, 8])
def test_a_monitor_that_dies_in_a_run_is_named(tmp_path, when, value):
    machine = steady("tutorial", 4)

    def die(shot):
        if shot == when:
            machine.garble = lambda readings: np.where(np.arange(6) == 3, machine.rng.normal(value, 0.02), readings)

    env = opened(tmp_path, machine, goal=0.1, step=0.02)
    env.expect("steady")
    with pytest.raises(MachineError, match="M3 does not follow the beam"):
        correct(env, machine, die)
    assert machine.peak < 0.8


def test_a_sound_monitor_before_every_knob_stops_nothing():
    lattice = LATTICES["tutorial"](None)
    machine = Machine(lattice._replace(matrix=np.vstack([np.zeros(6), lattice.matrix])), np.random.default_rng(0))
    error, reached, *_ = tune(machine, "response", 0)
    assert (error, reached) == ("", True) and rms(machine.orbit) < 1.2 * lattice.goal


@pytest.mark.parametrize("who", ["response", "svd, no matrix"])
def test_probes_start_small_whatever_the_step(who):
    for seed in range(8):
        machine = Machine(LATTICES["tutorial"](None)._replace(step=0.5, abort=5.0), np.random.default_rng(seed))
        error, reached, *_ = tune(machine, who, seed)
        assert (error, reached) == ("", True) and machine.peak < 1


@pytest.mark.parametrize("who", ["response", "svd"])
def test_sound_noisy_machines_are_not_stopped(who):
    assert [tune(drawn(name, seed), who, seed)[0] for name in ("tutorial", "awake") for seed in range(6)] == [""] * 12


def test_the_way_to_the_best_settings_stops_short_of_a_limit_that_has_come_into_it(tmp_path):
    machine, ahead = steady("tutorial", 0), np.array([0.3, 0, 0, 0, 0, 0])
    machine.error *= 0.1
    with opened(tmp_path, machine, goal=1e-4, step=0.05) as env:
        env.reset()
        for _ in range(15):
            env.step(ahead)
        machine.error, machine.peak = machine.error - 5 * machine.matrix @ machine.settings, 0  # steered anew upstream
        machine.error += 3.5 * machine.matrix @ machine.settings
        env.reset()
        kept = rms(machine.orbit)
    assert machine.peak < 0.8 and rms(machine.orbit) < 1.1 * kept
    assert "best" in {row["why"] for row in rows_of(tmp_path / "run/shots.csv")}
