import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from hypothesis import given
from hypothesis import strategies as st

from steersman.beam.optics import Response
from steersman.beam.steering import Steering
from steersman.envs.registry import make
from steersman.envs.source import Source
from steersman.envs.task import advance, begin
from steersman.errors import UsageError

SEEDS = np.arange(2000, dtype=np.uint32)
starts = jax.jit(jax.vmap(begin, (None, 0)))
step = jax.jit(Steering.step)


def toy(matrix=((1, 0), (2, 1)), **options):
    response = Response(np.array(matrix), ("first", "second"), ("one", "two"), "mm")
    return Steering(beamline=lambda plane: response, **options).build()


def shoot(task, settings, action):
    return step(task, jax.random.key(0), np.float32(settings), np.float32(action))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def solved_by(task, seed, actions):
    _, outcomes = jax.lax.scan(functools.partial(advance, task), begin(task, seed)[0], actions)
    return outcomes.terminated[jnp.argmax(outcomes.terminated | outcomes.truncated)]


def rms(orbits):
    return np.sqrt(np.mean(np.square(orbits), axis=-1))


def test_a_shot_worked_by_hand():
    # The action is clipped to (1, −1), so u = (1, −2), the kicks are (1.25, −3) and the readings (1.25, −0.5).
    settings, outcome = shoot(toy(trim=0.5, nonlinearity=0.25, reference=(0.25, 0.5)), [0.5, -1.5], [7, -1])
    np.testing.assert_allclose(settings, [1, -2])
    np.testing.assert_allclose(outcome.observation, [1, -1])
    assert (outcome.reward, outcome.info["rms"]) == (-1, 1)


@pytest.mark.parametrize(
    ("reading", "solved", "lost"), [(0.28, True, False), (0.29, False, False), (2.9, False, False), (-3.1, False, True)]
)
def test_success_terminates_and_a_lost_beam_truncates(reading, solved, lost):
    _, outcome = shoot(toy(), [0, reading], [0, 0])
    assert (outcome.terminated, outcome.truncated) == (solved, lost)
    assert (outcome.info["is_success"], outcome.info["beam_lost"]) == (solved, lost)


def test_the_horizon_truncates_without_a_loss():
    env = make("awake", horizon=3)
    env.reset(seed=0)
    shots = [env.step(np.zeros(10)) for _ in range(3)]
    assert [shot[2:4] for shot in shots] == [(False, False), (False, False), (False, True)]
    assert not shots[-1][4]["beam_lost"]


def test_noise_is_fresh_at_each_shot_and_monitor():
    env = make("awake-noisy", horizon=1000)
    env.reset(seed=0)
    readings = np.array([env.step(np.zeros(10))[0] for _ in range(1000)])
    np.testing.assert_allclose(np.cov(readings.T) / 0.06**2, np.eye(10), atol=0.15)


@given(st.floats(0.1, 1), st.floats(0, 0.1), st.floats(0, 0.3), st.sampled_from([1e-3, 1.0, 1e3]))
def test_starts_are_unsolved_and_within_ten_thresholds(threshold, noise, nonlinearity, units):
    task = make("awake", threshold=threshold, noise=noise, nonlinearity=nonlinearity, units=units).task
    orbits = starts(task, SEEDS[:100])[1] / units
    assert rms(orbits).min() > threshold * 0.9999
    assert np.abs(orbits).max() < threshold * 10.001


@pytest.mark.parametrize(("start", "kurtosis", "variance"), [("uniform", 1.8, 0.12), ("normal", 3, 0.36)])
def test_starts_have_the_stated_distribution(start, kurtosis, variance):
    # Only the second corrector decides whether a start is valid, so the first one is left as drawn.
    settings = np.asarray(starts(toy([[0, 0], [0, 1]], start=start, spread=0.6), SEEDS)[0].state[:, 0])
    assert settings.mean() == pytest.approx(0, abs=0.04)
    assert settings.var() == pytest.approx(variance, rel=0.1)
    assert np.mean(settings**4) / settings.var() ** 2 == pytest.approx(kurtosis, rel=0.1)


def test_the_search_for_a_start_ends_even_if_the_checks_were_skipped():
    task = make("awake").task.replace(threshold=1e6)
    assert 0 < rms(jax.jit(begin)(task, np.uint32(0))[1]) < 10


@pytest.mark.parametrize(("name", "published"), [("awake", 0.68), ("awake-nonlinear", 0.46), ("linac4", 0.07)])
def test_a_random_policy_solves_the_published_share(name, published, request):
    if name == "linac4":
        request.getfixturevalue("linac4_data")
    task = make(name).task
    actions = np.random.default_rng(0).uniform(-1, 1, (len(SEEDS), task.horizon, *task.action_space.shape))
    assert np.mean(np.asarray(solved_by(task, SEEDS, actions))) == pytest.approx(published, abs=0.03)


def test_units_scale_the_numbers_and_leave_the_physics():
    plain, scaled = make("awake-nonlinear"), make("awake-nonlinear", units=1000)
    np.testing.assert_allclose(scaled.reset(seed=3)[0], 1000 * plain.reset(seed=3)[0], atol=1e-3)
    ends = set()
    for action in np.random.default_rng(0).uniform(-1, 1, (200, 10)):
        one, other = plain.step(action), scaled.step(action)
        np.testing.assert_allclose(np.r_[other[:2]], 1000 * np.r_[one[:2]], atol=2e-3)
        assert (other[2:4], other[4]["rms"]) == (one[2:4], -other[1])
        ends.add(one[2:4])
        if any(one[2:4]):
            plain.reset(), scaled.reset()
    assert len(ends) >= 3
    assert (plain.task.unit, plain.task.goal, scaled.task.unit, scaled.task.goal) == ("cm", 0.2, "0.001 cm", 200)


def test_dof_keeps_the_top_left_block():
    whole, cut = make("awake", plane="y").task, make("awake", plane="y", dof=3).task
    np.testing.assert_array_equal(cut.matrix, whole.matrix[:3, :3])
    assert cut.monitors == ("BPM.430039", "BPM.430103", "BPM.430129")


def test_plane_y_of_linac4_has_a_corrector_fewer(linac4_data):
    env = make("linac4", plane="y")
    env.reset(seed=0)
    assert env.step(np.zeros(15))[0].shape == (16,)
    with pytest.raises(UsageError, match="at most 15"):
        make("linac4", plane="y", dof=16)


def test_a_reference_moves_the_goal_and_not_the_starts():
    task = toy(reference=(0.3, 0.3))
    episodes, orbits = starts(task, SEEDS[:100])
    np.testing.assert_allclose(orbits, episodes.state @ np.array([[1, 2], [0, 1]]) - 0.3, atol=1e-5)
    assert rms(orbits).min() >= 0.2
    assert shoot(task, [0, 0], [0.3, -0.3])[1].terminated
    assert not shoot(task, [0, 0], [0, 0])[1].terminated


@pytest.mark.parametrize("weak", [0, 1e-6])
def test_a_reference_out_of_reach_is_refused(weak):
    toy([[1, 0], [0, weak]], reference=(0, 0.28))
    with pytest.raises(UsageError, match=r"cannot reach.*0\.354 off"):
        toy([[1, 0], [0, weak]], reference=(0, 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 100}, "Lower the threshold"),
        ({"dof": 1}, "solved already"),
        ({"threshold": 1e-4}, "Raise the threshold"),
        ({"noise": 50}, "lower noise"),
        ({"reference": [0, 0]}, "each of the 10 monitors, but has 2"),
        ({"reference": [np.nan] * 10}, "reference cannot be"),
        ({"reference": [100] * 10}, "cannot reach"),
        ({"dof": 11}, "at most 10"),
        ({"dof": 0}, "dof cannot be 0"),
        ({"noise": -1}, "noise cannot be"),
        ({"units": 0}, "units cannot be"),
        ({"horizon": 0}, "horizon cannot be"),
        ({"plane": "z"}, "x, y"),
        ({"nosie": 0.1}, "Did you mean 'noise'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        make("awake", **options)


def test_variants_share_compiled_code():
    traces = []
    counted = jax.jit(lambda task: traces.append(task) or begin(task, np.uint32(0)))
    for env in make("awake"), make("awake-noisy"), make("awake-nonlinear", horizon=5, trim=2, threshold=1, units=10):
        counted(env.task)
    assert len(traces) == 1


def test_devices_say_what_the_numbers_mean():
    env = make("awake", dof=3, trim=0.5, threshold=0.05, units=10, reference=(0.01, 0, 0))
    knobs, readings = ("MCAWA.430029", "MCAWA.430040", "MCAWA.430104"), ("BPM.430039", "BPM.430103", "BPM.430129")
    expected = knobs, "urad", (150,) * 3, readings, "cm", (10,) * 3, (0.01, 0, 0), "x", "", None
    assert Source.of(env).devices == expected
    assert env.task.matrix[0, 0] == pytest.approx(0.9103 * 0.3, rel=1e-3)  # mm per 300 µrad
    assert Source.of(wrappers.RecordEpisodeStatistics(env)).devices == env.devices
    assert Source.of(wrappers.RescaleAction(env, np.float32(0), np.float32(1))).devices is None
    assert Source.of("Pendulum-v1").devices is None
