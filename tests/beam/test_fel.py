import jax
import numpy as np
import pytest

from steersman.envs.registry import make
from steersman.envs.source import Source
from steersman.envs.task import begin

shots = jax.jit(jax.vmap(lambda task, *rest: task.step(*rest), (None, 0, 0, None)))


def shoot(task, settings, action=(0, 0, 0, 0)):
    settings = np.resize(np.float32(settings), (4000, 4))
    return shots(task, jax.random.split(jax.random.key(0), 4000), settings, np.float32(action))


def test_a_shot_worked_by_hand():
    # The settings become (0.5, 0.5, 0.5, 1), so the laser is off by 0.5·(0, 0, −0.0065, 0.0482).
    settings, outcome = shoot(make("fel").task, [0.5 - 1 / 12, 0.5 + 1 / 24, 0.5, 0.99], [3, -0.5, 0, 1])
    np.testing.assert_allclose([settings[0], outcome.observation[0]], [[0.5, 0.5, 0.5, 1]] * 2, atol=1e-6)
    assert (outcome.reward[0], outcome.terminated[0]) == (pytest.approx(0.83127 - 1, abs=1e-4), False)


def test_the_light_is_as_scarce_as_stated():
    outcome = shoot(make("fel").task, np.random.default_rng(0).uniform(size=(4000, 4)))[1]
    intensity = np.asarray(outcome.reward) + 1
    assert (np.mean(intensity == 0), np.mean(intensity < 0.1)) == pytest.approx((0.19, 0.49), abs=0.025)
    np.testing.assert_array_equal([outcome.terminated, outcome.info["is_success"]], [intensity > 0.95] * 2)


def test_starts_keep_a_step_from_the_walls():
    task = make("fel").task
    starts = jax.jit(jax.vmap(begin, (None, 0)))(task, np.arange(1000, dtype=np.uint32))[1]
    assert (starts.min(), starts.max(), task.horizon) == pytest.approx((1 / 12, 11 / 12, 10), abs=0.003)


def test_each_run_has_its_own_optimum():
    optima = np.array([Source.named("fel-drifting", {}).for_run(seed).task.optimum for seed in range(100)])
    assert (optima.min(), optima.max(), len(np.unique(optima))) == pytest.approx((0.4, 0.6, 400), abs=0.005)
    np.testing.assert_array_equal(Source.named("fel-drifting", {"run_seed": 7}).for_run(0).task.optimum, optima[7])


def test_the_drifting_task_shows_the_noisy_intensity_and_the_last_step():
    task = make("fel-drifting", run_seed=3).task
    change = np.array([1, 0, -0.5, 0]) / 12
    outcome = shoot(task, task.optimum - change, 12 * change)[1]
    seen = np.asarray(outcome.observation)
    np.testing.assert_allclose(seen.mean(0), [*task.optimum, 1, *change], atol=1e-3)
    np.testing.assert_allclose(seen[:, 4] - 1, outcome.reward, atol=1e-6)
    assert seen[:, 4].std() == pytest.approx(0.02, rel=0.05)
