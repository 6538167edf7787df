import csv
import json
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import steersman
from steersman import Agent, UsageError, extend

pytestmark = pytest.mark.heavy

SMALL = {"hidden_sizes": [8]}
DQN = {**SMALL, "warmup_steps": 20, "replay_capacity": 500}
PPO = {**SMALL, "rollout_steps": 32, "batch_size": 16, "epochs": 2}
USUAL = {"loss", "learning_rate", "gradient_norm"}


class Kept(extend.Collector):
    def __init__(self):
        self.rows, self.closed = [], False

    def write(self, statistics):
        self.rows += statistics

    def close(self):
        self.closed = True


class Dice(gymnasium.Env):
    """Three steps, which draw on the global generator as careless environments do."""

    metadata = {"replayable": True}
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, seeds=None):
        self.seeds = [] if seeds is None else seeds

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        self.seeds.append(seed)
        self.count = 0
        return np.float32([np.random.rand()]), {}

    def step(self, action):
        self.count += 1
        return (
            np.float32([np.random.rand()]),
            np.random.rand() * action,
            self.count == 3,
            False,
            {"fuel": 2 * self.count},
        )


def same_weights(one, other):
    theirs = other.get_weights()
    return all(np.array_equal(array, theirs[name]) for name, array in one.get_weights().items())


def metrics_of(name, env, steps, **options):
    seen = []
    Agent(name, env, preset="default", **options).learn(
        steps, callback=lambda _, m: seen.append(m), callback_every=steps
    )
    return seen[-1]


@pytest.mark.parametrize("loop", ["compiled", "host"])
@pytest.mark.parametrize(
    ("name", "env", "options", "names"),
    [
        ("dqn", "CartPole-v1", DQN, {"q", "td_error", "epsilon"}),
        ("ppo", "CartPole-v1", PPO, {"entropy", "approx_kl", "clip_fraction", "explained_variance"}),
        ("sac", "Pendulum-v1", {**DQN, "batch_size": 8}, {"q", "temperature", "entropy"}),
    ],
)
def test_watching_changes_nothing_and_tells_all(name, env, options, names, loop, tmp_path):
    plain, watched = (Agent(name, env, preset="default", loop=loop, **options) for _ in range(2))
    seen, kept = [], Kept()
    watching = {"callback": lambda _, metrics: seen.append(metrics), "callback_every": 7, "collectors": [kept]}
    watched.learn(100, eval_every=50, eval_episodes=2, **watching)
    assert same_weights(plain.learn(100), watched)
    assert [metrics["steps"] for metrics in seen] == list(range(7, 100, 7))
    assert math.isnan(seen[0]["loss"]) and seen[0].keys() == seen[-1].keys()
    assert all(math.isfinite(seen[-1][name]) for name in USUAL | names | {"eval_return"})
    assert {f"Diagnostics/{name}" for name in USUAL | names} <= {row.name for row in kept.rows}
    assert [row.step for row in kept.rows if row.name == "Validation/AverageReturns"] == [50, 100]
    assert not kept.closed


def test_the_diagnostics_have_their_known_values():
    options = {"learning_rate": 0.01, "anneal_learning_rate": True, "anneal_steps": 200, "epsilon_fraction": 1}
    metrics = metrics_of("dqn", "CartPole-v1", 100, **DQN, **options, epsilon=0.2)
    assert (metrics["epsilon"], metrics["learning_rate"]) == pytest.approx((0.6, 0.005))
    still = metrics_of("ppo", "CartPole-v1", 32, **PPO, learning_rate=0)
    assert (still["approx_kl"], still["clip_fraction"], still["entropy"]) == pytest.approx(
        (0, 0, math.log(2)), abs=1e-3
    )


def test_an_own_agent_has_the_usual_metrics_and_its_own():
    class Sliding(extend.Algorithm):
        needs: extend.Replay = extend.Replay()

        def init(self, key, obs):
            return self.optimizer.init(np.zeros(2, np.float32))

        def act(self, state, key, obs, carry, clock):
            return extend.Choice(0)

        def update(self, state, key, batch, clock):
            state, cost, _ = self.optimizer.descend(lambda w: (30 * w[0] + 40 * w[1], None), state, clock)
            return state, extend.Report(cost).plus(mine=batch.reward + 6)

    metrics = metrics_of(Sliding, "CartPole-v1", 3, scale_rewards=False)
    assert (metrics["gradient_norm"], metrics["mine"]) == (50, 7)


def test_false_from_a_callback_stops_the_run():
    agent = Agent("dqn", Dice, **DQN).learn(100, callback=lambda agent, _: agent.steps < 30, callback_every=10)
    assert agent.steps == 30


def test_an_error_in_a_callback_loses_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Agent("dqn", Dice, **DQN).learn(100, out=tmp_path, callback=lambda a, _: 1 / (a.steps - 40), callback_every=20)
    resumed = steersman.load(tmp_path, env=Dice)
    assert resumed.steps == 40
    assert same_weights(resumed.learn(20), Agent("dqn", Dice, **DQN).learn(60))


def test_a_callback_cannot_learn():
    with pytest.raises(UsageError, match="learning already"):
        Agent("dqn", Dice, **DQN).learn(4, callback=lambda agent, _: agent.learn(1), callback_every=2)


def test_evaluation_leaves_the_global_generator_alone_and_has_starts_of_its_own():
    seeds = []
    watched = Agent("dqn", Dice, **DQN).learn(60, eval_every=10, eval_episodes=3, eval_env=Dice(seeds))
    assert same_weights(watched, Agent("dqn", Dice, **DQN).learn(60))
    assert seeds == seeds[:3] * 6 and min(seeds) > 2**31 + 100_000


@pytest.mark.parametrize("env", ["CartPole-v1", Dice])
def test_evaluate_gives_each_return_from_its_seed(env):
    agent = Agent("dqn", env, **DQN).learn(40)
    scores = agent.evaluate(6, seed=7)
    assert scores["returns"] == agent.evaluate(13)["returns"][7:]
    assert scores["return"] == pytest.approx(np.mean(scores["returns"]))


def test_the_folder_keeps_the_curve_and_the_best_agent_through_a_resume(tmp_path):
    def learnt(agent, steps, folder):
        return agent.learn(steps, out=tmp_path / folder, eval_every=40, eval_episodes=3)

    whole = learnt(Agent("dqn", "CartPole-v1", **DQN), 240, "whole")
    learnt(Agent("dqn", "CartPole-v1", **DQN), 100, "cut")
    learnt(steersman.load(tmp_path / "cut"), 140, "cut")
    text = (tmp_path / "cut/evaluations.csv").read_text()
    assert text == (tmp_path / "whole/evaluations.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert [int(row["step"]) for row in rows] == whole.evaluations["step"].tolist() == list(range(40, 241, 40))
    best = int(max(rows, key=lambda row: float(row["return"]))["step"])
    assert same_weights(steersman.load(tmp_path / "cut/best"), Agent("dqn", "CartPole-v1", **DQN).learn(best))
    assert whole.best_policy.clock.steps == best


@pytest.mark.parametrize(
    ("rule", "steps"), [({"patience": 2}, 30), ({"target_return": 0}, 10), ({"target_return": 4}, 60)]
)
def test_a_run_stops_early_and_stays_stopped(rule, steps, tmp_path):
    options = {"out": tmp_path, "eval_every": 10, "eval_episodes": 2, **rule}
    assert Agent("dqn", Dice, **DQN, learning_rate=0, observation_scaling="none").learn(60, **options).steps == steps
    assert bool(json.loads((tmp_path / "summary.json").read_text())["stopped"]) == (steps < 60)
    assert steersman.load(tmp_path, env=Dice).learn(60 - steps, **options).steps == steps


def test_numbers_in_info_are_logged(tmp_path):
    seen, kept = [], Kept()
    agent = Agent("dqn", Dice, **DQN, info_keys=["fuel"])
    agent.learn(9, out=tmp_path, collectors=[kept], callback=lambda _, metrics: seen.append(metrics), callback_every=9)
    assert agent.episodes["fuel"].tolist() == steersman.load(tmp_path).episodes["fuel"].tolist() == [6, 6, 6]
    assert [row.value for row in kept.rows if row.name == "Train/fuel"] == [6, 6, 6]
    assert seen[0]["recent_fuel"] == agent.evaluate(2)["fuel"] == 6
    with pytest.warns(UserWarning, match="fule"):
        Agent("dqn", Dice, **DQN, info_keys=["fule"]).learn(3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"callback": 3}, "must be a function"),
        ({"callback": lambda agent: None}, "agent and the metrics"),
        ({"callback": "nowhere:f"}, "Cannot import"),
        ({"callback_every": 5}, "Give callback"),
        ({"patience": 2}, "Give eval_every"),
        ({"eval_every": 0}, "eval_every cannot be 0"),
        ({"eval_every": 5, "eval_env": "CartPole-v1"}, "must be equal"),
        ({"collectors": [Kept]}, "is a class"),
        ({"collectors": [3]}, "has no method"),
    ],
)
def test_bad_watching_is_refused_before_the_first_step(arguments, words):
    env = Dice()
    with pytest.raises(UsageError, match=words):
        Agent("dqn", env, **DQN).learn(10, **arguments)
    assert not env.seeds


def test_what_may_be_a_machine_is_not_evaluated_on_the_way():
    env = Dice()
    env.metadata = {}
    for more in ({}, {"eval_env": env}):
        with pytest.raises(UsageError, match="second copy"):
            Agent("dqn", env, **DQN).learn(10, eval_every=5, **more)


def test_weights_that_a_callback_sets_are_in_the_checkpoint(tmp_path):
    def halve(agent, _):
        agent.set_weights({name: array / 2 for name, array in agent.get_weights().items() if "kernel" in name})

    periods = dict.fromkeys(("callback_every", "checkpoint_every", "eval_every"), 6)
    agent = Agent("dqn", Dice, **DQN).learn(6, out=tmp_path, callback=halve, eval_episodes=1, **periods)
    assert same_weights(agent, steersman.load(tmp_path))


def test_the_returns_of_a_vector_are_in_the_order_of_their_seeds():
    agent, vector = Agent("dqn", "CartPole-v1", **DQN), gymnasium.make_vec("CartPole-v1", 3, "sync")
    alone = agent.evaluate(8, gymnasium.make("CartPole-v1"))["returns"]
    assert agent.evaluate(8, vector)["returns"] == alone != sorted(alone)
