"""Every agent learns a tiny task in both loops, and resumes exactly."""

import numpy as np
import pytest
from toys import CUES, Delayed, assert_same_run, weights

import steersman
from steersman.agents.registry import AGENTS
from steersman.options import options_of
from steersman.run.compiled_loop import run_chunk
from steersman.run.settings import defaults

pytestmark = pytest.mark.heavy

SHARED = {"hidden_sizes": [16], "gamma": 0.8, "learning_rate": 5e-3, "batch_size": 16, "replay_capacity": 256}
QUICK = {"warmup_steps": 50, "update_every": 1, "tau": 0.05, "target_period": 30, "rollout_steps": 32, "epochs": 4}
OWN = {
    "reinforce": {"rollout_steps": 4, "learning_rate": 2e-3},
    "actor-critic": {"learning_rate": 2e-3},
    "a2c": {"rollout_steps": 4},
    "ddpg": {"exploration": 0.6},
    "td3": {"exploration": 0.4, "prioritized": True, "n_step": 2},
    "sac": {"prioritized": True},
    "crossq": {"batch_size": 64},  # the statistics of 16 are too noisy
    "pqn": {"anneal_steps": 2000, "epsilon": 0.3},
    "dqn": {"anneal_steps": 2000, "epsilon": 0.3},
    "c51": {"anneal_steps": 2000, "epsilon": 0.3},
    "qr-dqn": {"atoms": 4, "double": True, "prioritized": True, "anneal_steps": 2000, "epsilon": 0.3},
    "iqn": {"cosines": 4, "dueling": True, "n_step": 2, "anneal_steps": 2000, "epsilon": 0.3},
}
LABS = {
    "drq": {"anneal_steps": 400, "epsilon": 0.3},
    "spr": {"hidden_sizes": [16, 16], "jumps": 2, "updates_per_step": 1},
    "soft-moe": {"hidden_sizes": [16, 16], "num_experts": 2, "anneal_steps": 2000, "epsilon": 0.3},
}
SETTINGS_OF_OTHERS = ("der", "otrainbow", "drq-eps")
LEARNERS = [
    name
    for name, entry in AGENTS.items()
    if entry.source.rpartition(".")[0] == "steersman.agents" and name not in (*LABS, *SETTINGS_OF_OTHERS)
]
CASES = [
    (name, kind, loop)
    for name in LEARNERS
    for kind in defaults(name).algorithm.handles
    if kind != "factored"  # which test_actions.py has
    for loop in ("compiled", "host")
]


def new(name, kind, **options):
    known = options_of(defaults(name))
    shared = {option: value for option, value in (SHARED | QUICK).items() if option in known}
    if "target_period" in shared:  # the DQN family keeps its hard target
        del shared["tau"]
    return steersman.Agent(name, Delayed(discrete=kind == "discrete"), **shared | OWN.get(name, {}) | options)


@pytest.mark.parametrize(("name", "kind", "loop"), CASES)
def test_it_learns_and_resumes_exactly(name, kind, loop, tmp_path):
    steps = 4001 if kind == "continuous" and name in ("reinforce", "actor-critic", "a2c") else 1001
    agent = new(name, kind, loop=loop).learn(steps)  # to mid-episode and mid-rollout, after the ring has wrapped
    agent.save(tmp_path / "agent")
    resumed = steersman.load(tmp_path / "agent", env=Delayed(discrete=kind == "discrete")).learn(499)
    assert_same_run(resumed, agent.learn(499))
    actions = resumed.predict(CUES, deterministic=True)[0]
    if kind == "discrete":
        assert actions.tolist() == [-1, 0]
    else:
        np.testing.assert_allclose(actions, [[0.5], [-0.5]], atol=0.25)
    np.testing.assert_allclose(resumed.value(CUES), 0.8, atol=0.25)


@pytest.mark.parametrize("name", LABS)
def test_an_agent_of_the_labs_learns_and_resumes_exactly_whether_or_not_it_is_inspected(name, tmp_path):
    agent = new(name, "discrete", n_step=1, **LABS[name]).learn(1001, out=tmp_path, collectors=["csv"], eval_episodes=0)
    resumed = steersman.load(tmp_path, env=Delayed()).learn(499)
    assert_same_run(resumed, new(name, "discrete", n_step=1, **LABS[name]).learn(1500))
    assert resumed.predict(CUES, deterministic=True)[0].tolist() == [-1, 0]
    logged = next(tmp_path.glob("metrics/**/*.csv")).read_text()
    assert ("SPRLoss" in logged, "Stats/selected_expert1" in logged) == (name == "spr", name == "soft-moe")
    assert ("Stats/dormant_percentage" in logged) == agent.run.learner.algorithm.has_readings


@pytest.mark.parametrize(
    ("name", "kind"),
    [("ppo", "discrete"), ("td3", "continuous"), ("sac", "continuous"), ("c51", "discrete"), ("qr-dqn", "discrete")],
)
def test_each_number_changes_the_run_without_a_new_trace(name, kind):
    base = new(name, kind, loop="compiled").learn(150)
    traces = run_chunk._cache_size()
    for option, found in options_of(base.run.recipe.settings).items():
        if option in base.options and isinstance(found.value, int | float) and not isinstance(found.value, bool):
            change = {"max_grad_norm": 1e-3, "min_replay_size": 99, "target_period": 7, "anneal_steps": 300}
            change |= {"target_kl": 1e-7}
            value = change.get(option, found.value + 1 if isinstance(found.value, int) else found.value / 2 or 0.5)
            if found.changeable and option not in ("batch_size", "n_step", "entropy_share"):
                assert not np.array_equal(
                    weights(new(name, kind, loop="compiled", **{option: value}).learn(150)), weights(base)
                ), option
    assert run_chunk._cache_size() == traces


def test_the_target_period_and_a_frozen_step_size_survive_loading(tmp_path):
    path = tmp_path / "agent"
    new("dqn", "discrete", loop="compiled", target_period=501, update_every=10).learn(700).save(path)
    steersman.load(path, env=Delayed()).learn(2000).save(path)
    before, after = (steersman.load(path, env=Delayed(), learning_rate=0).learn(steps) for steps in (0, 2310))
    before, after = (agent.run.progress.policy.state for agent in (before, after))
    assert (before.copied_in, after.copied_in) == (5, 10)
    np.testing.assert_array_equal(before.online.weights.vector, after.target.vector)


def test_q_values_and_probabilities_of_a_q_learner():
    agent = new("dqn", "discrete", loop="compiled").learn(1500)
    np.testing.assert_allclose(agent.q_value(CUES), [[0.8, 0], [0, 0.8]], atol=0.1)
    np.testing.assert_allclose(agent.q_value(CUES, [0, 0]), agent.q_value(CUES)[:, 1], atol=1e-6)
    np.testing.assert_allclose(agent.action_probabilities(CUES), [[0.85, 0.15], [0.15, 0.85]], atol=1e-6)
    assert np.mean(agent.predict(CUES[:1].repeat(4000, axis=0))[0] == -1) == pytest.approx(0.85, abs=0.02)


def test_a_policy_draws_its_actions_with_the_probabilities_that_it_gives():
    agent = new("a2c", "discrete", loop="compiled").learn(60)
    chance = agent.action_probabilities(CUES[0])[0]
    assert 0.55 < chance < 0.99
    assert np.mean(agent.predict(CUES[:1].repeat(4000, axis=0))[0] == -1) == pytest.approx(chance, abs=0.025)
    with pytest.raises(steersman.UsageError, match="learns no Q-values"):
        agent.q_value(CUES)


@pytest.mark.parametrize("name", ["dqn", "c51", "qr-dqn", "iqn", "rainbow"])
def test_all_switches_work_together_on_each_q_learner(name):
    switches = {"double": True, "dueling": True, "noisy": True, "prioritized": True, "n_step": 2}
    agent = steersman.Agent(name, Delayed(), **SHARED, **switches, warmup_steps=100, update_every=1).learn(1500)
    np.testing.assert_allclose(agent.q_value(CUES).max(axis=1), 0.8, atol=0.15)
    assert agent.predict(CUES, deterministic=True)[0].tolist() == [-1, 0]


@pytest.mark.parametrize("loss", ["two-hot", "gaussian-histogram"])
def test_dqn_learns_by_classification(loss):
    agent = new("dqn", "discrete", loss=loss, v_min=-1, v_max=2).learn(1500)
    assert not agent.options["scale_rewards"]
    np.testing.assert_allclose(agent.q_value(CUES), [[0.8, 0], [0, 0.8]], atol=0.1)
