"""What svd, micado and response share: bounds, weights, the RF frequency, and finding faulty devices.

One ring serves nearly all tests, so that each agent is compiled once.
"""

import json
import runpy

import jax
import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from lines import Line
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from toys import assert_same_run

import steersman
from steersman import UsageError
from steersman.agents.model_based.solver import Plan, bounded
from steersman.beam import read_matrix, write_matrix
from steersman.beam.optics import Response
from steersman.cli import app
from steersman.envs.room import Room
from steersman.envs.task import Devices

pytestmark = pytest.mark.heavy

AGENTS = ["svd", "response", "micado"]
MONITORS, KNOBS = tuple(f"M{at}" for at in range(30)), (*(f"C{at}" for at in range(15)), "RF")
SEEDS = st.integers(0, 2**32 - 1)


def ring_matrix():
    """Courant and Snyder's closed orbit, with a condition number of about 100. The last column is the dispersion."""
    rng, tune = np.random.default_rng(0), 2.3
    beta, phase = rng.uniform(3, 20, 45), np.sort(rng.uniform(0, 2 * np.pi * tune, 45))
    whole = np.sqrt(np.outer(beta, beta)) * np.cos(abs(phase[:, None] - phase) - np.pi * tune) / np.sin(np.pi * tune)
    seen = np.arange(45) % 3 > 0
    return np.column_stack([whole[seen][:, ::3] / 20, np.sqrt(beta[seen]) / 6])


RING = ring_matrix()
OPEN = 2 * np.ones(16)


class Ring(Line):
    """It reports where a knob met its limit, and `garble` spoils its readings. `truth` is the beam's own orbit."""

    def __init__(self, matrix=RING, noise=1e-3, garble=lambda readings: readings, low=-OPEN, high=OPEN, rf=""):
        super().__init__(matrix, noise=noise, goal=0, horizon=1000)
        self.guard, self.garble = lambda action: np.clip(action, low - self.settings, high - self.settings), garble
        self.devices = Devices(KNOBS, "mrad", (1,) * 16, MONITORS, "mm", (1,) * 30, (0,) * 30, rf=rf)

    def read(self):
        return self.garble(super().read())

    @property
    def truth(self):
        return self.matrix @ self.settings


def with_errors(seed, share=0.05):
    rng = np.random.default_rng(seed)
    return RING * rng.normal(1, share, (30, 1)) * rng.normal(1, share, 16)


def rms(orbit):
    return np.sqrt(np.mean(np.square(orbit)))


def correction(agent, orbit):
    return agent.predict(orbit, deterministic=True)[0]


def accusations(agent):
    return [finding for finding in agent.findings() if finding.startswith("The ")]


def greedy(matrix, orbit, count):
    """MICADO by brute force: a whole least-squares fit for each candidate."""

    def fit(chosen):
        kicks = np.zeros(matrix.shape[1])
        kicks[chosen] = np.linalg.lstsq(matrix[:, chosen], -orbit)[0]
        return kicks

    chosen = []
    for _ in range(count):
        trials = ([*chosen, knob] for knob in range(matrix.shape[1]) if knob not in chosen)
        chosen = min(trials, key=lambda trial: rms(orbit + matrix @ fit(trial)))
    return fit(chosen)


@given(SEEDS, st.sampled_from([1, 30, 800]))
def test_the_bounded_solver_agrees_with_scipy_at_any_conditioning(seed, condition):
    rng = np.random.default_rng(seed)
    matrix = np.geomspace(1, 1 / condition, 12)[:, None] * np.linalg.qr(rng.normal(size=(12, 12)))[0]
    wanted, low, high = 2 * rng.normal(size=12), -rng.uniform(0.01, 1, 12), rng.uniform(0, 1, 12).round()
    action = np.array(jax.jit(bounded)(Plan(wanted, matrix.T @ matrix), low, high))
    assert (low - 1e-6 <= action).all() and (action <= high + 1e-6).all()
    best = lsq_linear(matrix, matrix @ wanted, (low, high), method="bvls", tol=1e-14)
    assert np.linalg.norm(matrix @ (action - wanted)) <= 1.01 * np.linalg.norm(best.fun) + 1e-4


@given(SEEDS)
def test_svd_is_the_pseudo_inverse_for_a_small_clean_orbit(seed):
    orbit = 0.01 * np.random.default_rng(seed).normal(size=30)
    agent = steersman.Agent("svd", Ring(), matrix=RING)
    assert_allclose(correction(agent, orbit), -np.linalg.pinv(RING) @ orbit, atol=1e-4)


def test_a_cutoff_truncates_as_numpy_does_and_is_reported():
    agent, orbit = steersman.Agent("svd", Ring(), matrix=RING, cutoff=0.1), RING @ np.linspace(-0.3, 0.3, 16)
    assert_allclose(correction(agent, orbit), -np.linalg.pinv(RING, 0.1) @ orbit, atol=1e-5)
    dropped = 16 - np.linalg.matrix_rank(RING, rtol=0.1)
    assert agent.findings() == [f"Of the matrix's 16 singular directions, it drops the {dropped} weakest."]


def test_svd_leaves_a_direction_alone_that_the_noise_hides_and_says_so():
    left, values, right = np.linalg.svd(RING, full_matrices=False)
    matrix = left * [*values[:-1], 0.002 * values[0]] @ right
    quiet, noisy = (steersman.Agent("svd", Ring(matrix, noise), matrix=matrix).learn(30) for noise in (1e-4, 0.2))
    assert not quiet.findings() and "drops the 1 weakest" in noisy.findings()[0]
    shares = [-correction(agent, 0.1 * matrix @ right[-1]) @ right[-1] / 0.1 for agent in (quiet, noisy)]
    assert_allclose(shares, [1, 0], atol=0.01)


def test_svd_does_not_run_the_knobs_away_in_a_weak_direction_that_its_matrix_has_wrong():
    left, values, right = np.linalg.svd(RING, full_matrices=False)
    values[-1] = 0.01 * values[0]
    model, stray = left * values @ right, np.linalg.svd(RING)[0][:, -1]
    ring = Ring(model + values[-1] * np.outer(stray - 1.2 * left[:, -1], right[-1]), low=-99 * OPEN, high=99 * OPEN)
    ring.garble = lambda readings: readings + values[-1] * left[:, -1]
    agent = steersman.Agent("svd", ring, matrix=model).learn(100)
    pushed = np.array(ring.visited) @ right[-1]
    assert abs(pushed[5] - pushed[0]) > 3 and np.ptp(pushed[20:]) < 0.1 and not accusations(agent)


@given(SEEDS)
def test_micado_agrees_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    orbit = 0.01 * (RING @ rng.normal(size=16) + rng.normal(size=30))
    agent = steersman.Agent("micado", Ring(), matrix=RING, correctors=4)
    assert_allclose(correction(agent, orbit), greedy(RING, orbit, 4), atol=1e-4)


def test_micado_agrees_with_xsuite(require):
    orbit = 0.01 * RING @ np.random.default_rng(0).normal(size=16)
    theirs = require("xtrack.trajectory_correction")._get_correction(orbit, RING, n_micado=4)
    assert_allclose(correction(steersman.Agent("micado", Ring(), matrix=RING, correctors=4), orbit), theirs, atol=1e-4)


def test_micado_exports_and_resumes(tmp_path):
    agent = steersman.Agent("micado", Ring(), matrix=RING).learn(2)
    agent.save(tmp_path / "agent")
    app(f"export {tmp_path}/agent --format numpy --out {tmp_path}/p.py".split(), standalone_mode=False)
    policy, orbit = runpy.run_path(f"{tmp_path}/p.py")["Policy"](), np.float32(0.01 * RING @ np.cos(np.arange(16)))
    assert_allclose(correction(policy, orbit), greedy(RING, orbit, 10), atol=1e-4)
    assert_same_run(steersman.load(tmp_path / "agent", env=Ring()).learn(5), agent.learn(5))


@pytest.mark.parametrize("name", AGENTS)
def test_a_sound_ring_is_corrected_to_the_noise_and_no_device_is_accused(name):
    for seed in range(10):
        agent = steersman.Agent(name, ring := Ring(with_errors(seed, 0.1)), matrix=RING, seed=seed)
        assert not any(accusations(agent.learn(shots)) for shots in (2, 3, 15))
        assert rms(ring.truth) < 3e-3


@pytest.mark.parametrize("name", AGENTS)
def test_the_others_make_up_for_a_corrector_at_its_limit(name):
    low, wanted = np.where(np.arange(16) == 3, -0.9, -OPEN), -1.5 * RING[:, 3]
    steersman.Agent(name, ring := Ring(low=low, garble=lambda readings: readings - wanted), matrix=RING).learn(30)
    assert rms(ring.truth - wanted) < 1.05 * rms(lsq_linear(RING, wanted, (low, OPEN)).fun)


def test_weights_choose_among_equal_corrections_as_a_weighted_pseudo_inverse_does():
    twins, weights = RING[:, np.arange(16) // 2], np.tile([2, 1, 0, 1], 4)
    agent = steersman.Agent("svd", Ring(), matrix=twins, corrector_weights=weights.tolist())
    orbit = twins @ np.linspace(-0.01, 0.02, 16)
    assert_allclose(correction(agent, orbit), -weights * (np.linalg.pinv(twins * weights, 1e-6) @ orbit), atol=1e-5)


@pytest.mark.parametrize(("name", "start"), [*((name, {"matrix": RING}) for name in AGENTS), ("svd", {})])
def test_a_corrector_of_weight_0_never_moves(name, start):
    steersman.Agent(name, ring := Ring(), corrector_weights={"C1*": 0}, **start).learn(35)
    assert np.flatnonzero(np.ptp(ring.visited, axis=0) == 0).tolist() == [1, 10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("weights", "message"), [([1, 2], "has 2 numbers"), ({"*": 0}, "all 0"), ({"Q1": 1}, "Q1"), ([-1] * 16, "0")]
)
def test_wrong_weights_are_refused(weights, message):
    with pytest.raises(UsageError, match=message):
        steersman.Agent("svd", Ring(), corrector_weights=weights)


@pytest.mark.parametrize("name", AGENTS)
def test_the_rf_frequency_alone_takes_a_momentum_error(name):
    agent = steersman.Agent(name, Ring(rf="RF"), matrix=RING)
    assert_allclose(correction(agent, 0.4 * RING[:, -1]), -0.4 * np.eye(16)[-1], atol=1e-4)
    agent = steersman.Agent(name, Ring(rf="RF"), matrix=RING, corrector_weights={"RF": 0})
    assert_allclose(
        correction(agent, RING @ (0.4 * np.eye(16)[-1] + 0.1 * np.eye(16)[2])), -0.1 * np.eye(16)[2], 0, 1e-4
    )


def spoilt(how, places=(7,)):
    rng = np.random.default_rng(0)
    failed = {"flipped": np.negative, "frozen": lambda _: 0.3, "noise": lambda _: rng.normal(0, 1e-3)}
    failed["offset"] = lambda readings: readings + 5
    return lambda readings: np.where(np.isin(np.arange(30), places), failed[how](readings), readings)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(
    ("how", "words"),
    [("flipped", "has the wrong sign"), ("frozen", "does not follow"), ("noise", "does not follow"), ("offset", "+5")],
)
def test_a_faulty_monitor_is_named_and_left_out(name, how, words):
    agent = steersman.Agent(name, ring := Ring(with_errors(0), garble=spoilt(how)), matrix=RING).learn(25)
    (accusation,) = accusations(agent)
    assert accusation.startswith("The monitor M7 ") and words in accusation
    assert np.flatnonzero(agent.distrusted()).tolist() == [7] and rms(ring.truth) < 3e-3


@pytest.mark.parametrize("name", AGENTS)
def test_a_reversed_corrector_is_named_and_driven_the_other_way(name):
    ring = Ring(with_errors(0) * np.where(np.arange(16) == 5, -1, 1))
    agent = steersman.Agent(name, ring, matrix=RING).learn(25)
    assert accusations(agent) == ["The corrector C5 has the wrong sign, so it is driven the other way."]
    assert rms(ring.truth) < 3e-3


@pytest.mark.parametrize(("distrust", "count"), [(0, 0), (0.1, 3), (0.2, 5)])
def test_no_more_monitors_are_masked_than_the_share(distrust, count):
    ring = Ring(garble=spoilt("frozen", dead := [2, 7, 13, 20, 26]))
    masked = np.flatnonzero(steersman.Agent("svd", ring, matrix=RING, distrust=distrust).learn(15).distrusted())
    assert len(masked) == count and {*masked} <= {*dead}


def test_a_monitor_that_dies_is_masked_and_taken_back_when_it_revives():
    agent = steersman.Agent("svd", ring := Ring(), matrix=RING).learn(5)
    ring.garble, ring.settings = spoilt("frozen"), ring.settings + 0.3
    assert agent.learn(6).distrusted()[7]
    ring.garble = lambda readings: readings
    assert not agent.learn(10).distrusted().any()


@pytest.mark.parametrize("event", ["spike", "kick", "rounding"])
def test_a_spike_a_stray_kick_and_rounded_readings_accuse_nothing(event):
    for seed in range(8):
        agent = steersman.Agent("svd", ring := Ring(with_errors(seed)), matrix=RING, seed=seed).learn(1 + seed)
        shot, stray = ring.shots + 1, (np.eye(30)[3 * seed] if event == "spike" else RING[:, seed]) / 2
        ring.garble = {
            "spike": lambda readings, ring=ring, shot=shot, stray=stray: readings + stray * (ring.shots == shot),
            "kick": lambda readings, stray=stray: readings + stray,
            "rounding": lambda readings: readings.round(2),
        }[event]
        assert not any(accusations(agent.learn(2)) for _ in range(5))


def test_a_room_tells_a_knob_at_its_limit_from_a_move_that_was_shrunk_as_a_whole():
    asked, room = np.array([0.8, -0.4, 0.2]), Room.open(1, 3)
    assert_allclose(room.after(asked, asked / 4)[:2], [[-1, -1, -1], [1, 1, 1]])
    assert_allclose((room := room.after(asked, asked * [0, 1, 1]))[:2], [[-1, -1, -1], [0, 1, 1]])
    assert_allclose(room.after(-asked, -asked).high, [0.8, 1, 1])


def tuned(folder, agent, *options, **machine):
    """The summary of `steersman tune` on the simulated ring."""
    write_matrix(folder / "R.csv", Response(RING, MONITORS, KNOBS, "mm", "mrad", rf="RF"))
    knobs = {"names": KNOBS, "unit": "mrad", "readback": "{name}", "rf": "RF", "low": -5, "high": 5, "step": 0.5}
    described = {
        "machine": {"system": "simulated", "matrix": "R.csv", "orbit": 0.5, "gain_error": 0.05, **machine},
        "knobs": {**knobs, "tolerance": 1e-4},
        "readings": {"names": MONITORS, "unit": "mm", "reference": 0, "goal": 0.01, "abort": 10},
        "shots": {"budget": 120, "settle": 0},
    }
    (file := folder / "ring.toml").write_text(tomli_w.dumps(described))
    command = ["tune", str(file), "--agent", agent, "--write", "--out", str(folder / "run"), *options]
    app(command, standalone_mode=False)
    return json.loads((folder / "run/summary.json").read_text())


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("device", ["M7", "C5"])
def test_tune_reaches_the_goal_and_names_a_flipped_device(name, device, tmp_path):
    summary = tuned(tmp_path, name, "--set", f"matrix={tmp_path}/R.csv", flipped=[device])
    assert summary["goal_reached"] and f" {device} has the wrong sign" in summary["findings"][0]


@pytest.mark.parametrize("name", ["svd", "response"])
def test_what_it_fitted_in_tune_is_saved_as_a_matrix(name, tmp_path):
    assert tuned(tmp_path, name, gain_error=0, noise=1e-5)["goal_reached"]
    saved = read_matrix(tmp_path / "run/response.csv")
    assert (saved.monitors, saved.correctors, saved.rf) == (MONITORS, KNOBS, "RF")
    assert rms(saved.values - RING) < {"svd": 0.001, "response": 0.2}[name] * rms(RING)


@pytest.mark.parametrize("name", ["svd", "response"])
def test_on_a_light_source_it_is_as_good_and_as_quick_as_the_pseudo_inverse(name, require):
    require("at")
    from benchmarks import rings

    theirs, ours = (rings.Ring("esrf", 0, rings.Errors()) for _ in range(2))
    rings.pseudo_inverse(theirs), rings.plain(name, ours)
    bar = rings.NEAR * np.mean(theirs.history[-10:])
    assert np.mean(ours.history[-10:]) < bar
    assert np.less(ours.history, bar).argmax() <= np.less(theirs.history, bar).argmax()
