"""gp-mpc and ae-dyna, and their models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lines import SKEW, Line
from scipy.stats import multivariate_normal
from toys import Aim, assert_same_run

import steersman
from steersman.agents.model_based.processes import Dynamics, Rewards, reward_misfit
from steersman.agents.model_based.shots import Shots

pytestmark = pytest.mark.heavy

RNG = np.random.default_rng(0)
OBS, ACTIONS = RNG.normal(size=(20, 3)), RNG.uniform(-1, 1, (20, 2))
DYNA = {"warmup_steps": 60, "round_steps": 20, "model_updates": 1000, "hidden_sizes": [16], "epoch_updates": 100}


def shots_of(next_obs, reward):
    """Twenty, in a ring of 24."""
    columns = (OBS, ACTIONS, reward, next_obs, np.zeros(20, bool))
    return Shots(*(jnp.array(np.concatenate([c, np.zeros_like(c[:4])])) for c in columns), total=jnp.int32(20))


def test_the_dynamics_find_a_linear_response_and_do_not_pretend_to_predict_noise():
    next_obs = np.column_stack([(OBS + ACTIONS @ SKEW.T)[:, :2], RNG.normal(size=20)])
    dynamics, predicted = jax.jit(Dynamics.fit)(shots_of(next_obs, np.zeros(20)))
    ahead = jax.jit(Dynamics.next_obs)(dynamics, np.float32([[9, 9, 0]]), np.float32([[1, -1]]))
    np.testing.assert_allclose(ahead[0, :2], [11, 11], atol=0.01)
    np.testing.assert_allclose(predicted[:20, :2], next_obs[:, :2], atol=0.01)
    assert np.std(predicted[:20, 2] - next_obs[:, 2]) > 0.9 * np.std(next_obs[:, 2])


def test_the_reward_model_is_the_textbook_gaussian_process():
    reward, lengths, asked = np.sin(OBS[:, 0]), np.array([1.0, 2.0, 3.0]), RNG.normal(size=(5, 3))
    shots, logs = shots_of(OBS, reward), {"lengths": np.log(lengths), "size": np.log(2), "noise": np.log(0.1)}

    def kernel(one, other):
        return 2 * np.exp(-(((one[:, None] - other) / lengths) ** 2).sum(axis=2) / 2)

    heights, covariance = (reward - reward.min()) / reward.std(), kernel(OBS, OBS) + 0.1004 * np.eye(20)
    gains = np.linalg.solve(covariance, kernel(OBS, asked)).T
    mean, doubt = jax.jit(lambda: Rewards.fit(logs, shots.obs, shots).predict(asked))()
    np.testing.assert_allclose(mean, gains @ heights, atol=1e-4)
    np.testing.assert_allclose(doubt**2, 2 - np.diag(gains @ kernel(OBS, asked)), atol=1e-4)
    likelihood = multivariate_normal.logpdf(heights, cov=covariance) + 10 * np.log(2 * np.pi)
    assert jax.jit(reward_misfit)(logs, shots.obs, shots) == pytest.approx(-likelihood, abs=1e-3)


def test_gp_mpc_steers_in_any_units_and_resumes_exactly(tmp_path):
    for unit in (1e-6, 1e6):
        agent = steersman.Agent("gp-mpc", Line(unit * SKEW, goal=0.2 * unit), memory=32, lookahead=2).learn(25)
        agent.save(tmp_path / "agent")
        resumed = steersman.load(tmp_path / "agent", env=Line(unit * SKEW, goal=0.2 * unit))
        assert_same_run(resumed.learn(25), agent.learn(25))  # the ring has wrapped
        scores = agent.evaluate(10)
        assert scores["solved"] == 1 and scores["steps"] < 2.5


@pytest.mark.parametrize(("name", "options"), [("gp-mpc", {"lookahead": 1}), ("ae-dyna", DYNA)])
def test_it_learns_a_reward_that_depends_on_the_action_and_not_on_where_it_leads(name, options, tmp_path):
    agent = steersman.Agent(name, Aim(), **options).learn(70)
    agent.save(tmp_path / "agent")
    assert_same_run(steersman.load(tmp_path / "agent", env=Aim()).learn(30), agent.learn(30))
    np.testing.assert_allclose(agent.predict([[-0.8], [0.8]], deterministic=True)[0], [[0.4], [-0.4]], atol=0.15)


def test_ae_dyna_changes_its_policy_only_between_rounds():
    agent, actions = steersman.Agent("ae-dyna", Aim(), **DYNA), []
    for steps in (0, 59, 1, 19, 1):
        actions.append(agent.learn(steps).predict([0.5], deterministic=True)[0].item())
    assert (np.diff(actions) != 0).tolist() == [False, True, False, True]
