"""DeepMind Control, against the suite's own environments."""

import sys
from unittest import mock

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from toys import SMALL, assert_same_run

import steersman
from steersman.envs.dmc import make_control


@pytest.fixture
def suite(require):
    require("dm_control")
    make_control("dmc/cartpole-balance")  # which chooses how to draw, before the suite is imported
    return require("dm_control.suite")


def test_a_missing_extra_is_one_line_with_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    monkeypatch.delitem(sys.modules, "dm_control.suite", raising=False)
    with pytest.raises(steersman.UsageError, match=r'^This needs dm_control.suite\..*pip install "\.\[dmc\]"$'):
        steersman.Agent("sac", "dmc/cheetah-run")


@pytest.mark.parametrize("kind", [AttributeError, ImportError, RuntimeError])
def test_a_renderer_that_does_not_load_is_one_line_with_the_packages(kind, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setattr("steersman.envs.dmc.import_extra", mock.Mock(side_effect=kind("No EGL.")))
    with pytest.raises(steersman.UsageError, match=r"^MuJoCo cannot draw with MUJOCO_GL='egl': No EGL\. .*libegl1.*$"):
        make_control("dmc/cheetah-run")


@pytest.mark.heavy
def test_a_screen_that_does_not_open_is_one_line_too(suite, require, monkeypatch):
    failing = mock.Mock(side_effect=require("mujoco").FatalError("gladLoadGL error"))
    monkeypatch.setattr(suite.cartpole.Physics, "render", failing)
    with pytest.raises(steersman.UsageError, match=r"^MuJoCo cannot draw .*gladLoadGL error\. .*libosmesa6.*$"):
        make_control("dmc/cartpole-balance", pixels=True)


@pytest.mark.heavy
def test_an_action_is_repeated_until_the_time_limit_which_is_no_terminal(suite):
    ours, theirs = make_control("dmc/cartpole-swingup", action_repeat=300), suite.load("cartpole", "swingup")
    ours.reset(seed=0), theirs.reset()
    with theirs.physics.reset_context():
        theirs.physics.set_state(ours._env.physics.get_state())
    for action, repeats in zip(np.float32([[0.5], [-1], [0.25], [1]]), (300, 300, 300, 100), strict=True):
        outcomes = [theirs.step(action) for _ in range(repeats)]
        observation, reward, *ends, _ = ours.step(action)
        np.testing.assert_allclose(observation, np.concatenate(list(outcomes[-1].observation.values())), rtol=1e-5)
        assert (reward, ends) == (pytest.approx(sum(each.reward for each in outcomes)), [False, repeats == 100])
    with pytest.raises(ResetNeeded):
        ours.step(action)


@pytest.mark.heavy
def test_a_seed_decides_the_pictures_whatever_came_before(suite):
    env = make_control("dmc/reacher-easy", pixels=True, screen_size=24, max_episode_steps=1)
    first, other, again = ([env.reset(seed=seed)[0], *env.step(np.ones(2))[:4]] for seed in (1, 2, 1))
    assert (first[0] in env.observation_space, first[0].shape, first[3:]) == (True, (24, 24, 3), [False, True])
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dmc/cheetah_run", {}, "Did you mean 'dmc/cheetah-run'"),
        ("dmc/cheetah-run", {"screen_size": 32}, "unless pixels=True"),
        ("dmc/cheetah-run", {"camera": 2}, "has 2 cameras"),
    ],
)
def test_bad_options_are_refused(name, options, message, suite):
    with pytest.raises(steersman.UsageError, match=message):
        make_control(name, **options)


@pytest.mark.heavy
def test_a_saved_agent_finds_its_task_again_and_resumes_in_mid_episode(suite, tmp_path):
    agent = steersman.Agent("sac", make_control("dmc/cartpole-balance", action_repeat=100), **SMALL, warmup_steps=5)
    agent.learn(13).save(tmp_path / "agent")
    assert_same_run(steersman.load(tmp_path / "agent").learn(9), agent.learn(9))
    assert agent.episodes["length"].tolist() == [10, 10]
