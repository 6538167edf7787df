"""Dopamine's agents as classes: built, subclassed, and handed to a runner."""

from pathlib import Path

import flax.linen as nn
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gin_samples import SAMPLES

import steersman
from steersman import UsageError, dopamine
from steersman.dopamine.catalog import CATALOG
from steersman.dopamine.translation.agents import KINDS
from steersman.run.loading import open_saved

SMALL = "ReplayBuffer.max_capacity = 500\nReplayBuffer.batch_size = 8\nClassicControlDQNNetwork.hidden_units = 8"
VECTORS = {"observation_shape": (4, 1), "stack_size": 2, "min_replay_history": 10, "update_period": 1}
NAMES = ["JaxDQNAgent", "JaxRainbowAgent", "JaxQuantileAgent", "JaxImplicitQuantileAgent", "JaxFullRainbowAgent"]


def small(kind=None, **settings):
    return (kind or dopamine.JaxDQNAgent)(2, **{"network": dopamine.ClassicControlDQNNetwork, **VECTORS, **settings})


def run(folder, make, iterations):
    environment = lambda: dopamine.GymPreprocessing(gymnasium.make("CartPole-v1"))  # noqa: E731
    settings = {"num_iterations": iterations, "training_steps": 25, "evaluation_steps": 5, "max_steps_per_episode": 12}
    runner = dopamine.Runner(folder, lambda sess, env: make(), environment, **settings)
    runner.run_experiment()
    return runner.agent


@pytest.mark.parametrize("name", [*NAMES, "SACAgent", "PPOAgent"])
def test_each_argument_is_one_that_a_gin_file_can_bind(name):
    kind = getattr(dopamine, name)
    of_actions = {"num_actions", "action_shape", "action_limits", "action_dtype", "summary_writer"}
    assert KINDS[kind.agent_name].configurable == name
    assert set(kind.arguments.split()) - of_actions <= CATALOG[name].parameters.keys()


@pytest.mark.parametrize(
    ("sample", "make"),
    [
        ("jax/dqn", lambda: dopamine.JaxDQNAgent(6)),
        ("jax/rainbow", lambda: dopamine.JaxRainbowAgent(num_actions=6, update_horizon=3)),
        ("jax/full_rainbow", lambda: dopamine.JaxFullRainbowAgent(6, update_horizon=3)),
    ],
)
def test_a_class_has_the_published_settings(sample, make, resolve):
    settings = make().settings
    expected = {name: value for name, value in SAMPLES[sample].items() if "." not in name}
    assert {name: {**settings, "name": settings["algorithm"]}.get(name) for name in expected} == expected


def test_an_argument_wins_over_a_binding_and_that_over_the_default(load, resolve):
    load("JaxDQNAgent.gamma = 0.5\nJaxDQNAgent.update_horizon = 2\nReplayBuffer.max_capacity = 100")
    agent = dopamine.JaxDQNAgent(3, (20, 20), np.uint8, 2, dopamine.ImpalaDQNNetwork, 0.25)
    assert (agent.num_actions, agent.gamma, agent.update_horizon, agent.epsilon_eval) == (3, 0.25, 2, 0.001)
    assert agent.epsilon_fn is dopamine.linearly_decaying_epsilon
    wanted = {"gamma": 0.25, "n_step": 2, "frame_stack": 2, "network": "impala", "replay_capacity": 100}
    assert {name: agent.settings[name] for name in wanted} == wanted


def test_a_subclass_with_state_of_its_own_resumes_as_an_unbroken_run_goes_on(load, tmp_path):
    class Contrary(dopamine.JaxDQNAgent):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self._stack, self._epsilon = 0, "names that a subclass is free to use"

        def step(self, reward, observation):
            self._stack += 1
            action = super().step(2 * reward, observation)
            self.action = 1 - action if self._stack % 3 else action
            return self.action

        def bundle_and_checkpoint(self, checkpoint_dir, iteration_number):
            return {**super().bundle_and_checkpoint(checkpoint_dir, iteration_number), "calls": self._stack}

        def unbundle(self, checkpoint_dir, iteration_number, bundle):
            self._stack = bundle["calls"]
            return super().unbundle(checkpoint_dir, iteration_number, bundle)

    load(SMALL)
    whole = run(tmp_path / "whole", lambda: small(Contrary), 3)
    first = run(tmp_path / "broken", lambda: small(Contrary), 1)
    resumed = run(tmp_path / "broken", lambda: small(Contrary), 3)
    log = dopamine.load_statistics(tmp_path / "broken/logs", verbose=False)[0]
    assert resumed.training_steps == sum(sum(each["train_episode_lengths"]) for each in log.values())
    assert resumed._stack == whole._stack > first._stack
    np.testing.assert_equal(steersman.load(tmp_path / "broken").get_weights(), whole.agent.get_weights())
    with pytest.raises(UsageError, match=r"different experiment.*Contrary"):
        run(tmp_path / "broken", small, 4)


def test_the_step_before_a_time_limit_is_kept_unless_a_subclass_may_have_changed_observations(load, tmp_path):
    class Halving(dopamine.JaxDQNAgent):
        def step(self, reward, observation):
            return super().step(reward, observation / 2)

    load(SMALL, "create_gym_environment.environment_name = 'CartPole'")
    for kind, steps in ((dopamine.JaxDQNAgent, 6), (Halving, 4)):
        settings = {"num_iterations": 1, "training_steps": 6, "max_steps_per_episode": 3}
        environment = dopamine.create_gym_environment
        runner = dopamine.TrainRunner(tmp_path / str(steps), lambda env, k=kind: small(k), environment, **settings)
        runner.run_experiment()
        assert (runner.agent.training_steps, runner.agent.agent.steps) == (6, steps)
        assert runner.agent.agent.observation_space == runner.environment.observation_space
        assert runner.agent.state.shape == (4, 1, 2)
        assert (runner.base_dir / "environment.json").exists() == (kind is not Halving)  # for `steersman watch`
    with pytest.raises(UsageError, match="through a subclass's own methods"):
        open_saved(runner.base_dir)


def test_a_shipped_file_tells_a_class_the_shape_of_its_observations(load):
    load(Path("dqn_acrobot.gin"))
    assert dopamine.JaxDQNAgent(3).observation_shape == (6, 1)


def test_it_learns_from_the_action_that_a_subclass_sets(load):
    """It would always choose the same. Only the other action, which the subclass takes, is paid."""
    load(SMALL, "create_optimizer.learning_rate = 0.02")
    agent, seen = small(epsilon_fn=dopamine.identity_epsilon, epsilon_train=0.0), np.ones(4)
    for episode in range(150):
        agent.begin_episode(seen)
        agent.action = episode % 2
        agent.end_episode(float(episode % 2))
    np.testing.assert_allclose(agent.q_values, [0, 1], atol=0.05)


def test_state_is_the_stack_of_the_mode_in_use(load):
    load(SMALL)
    agent = small()
    agent.begin_episode(np.full(4, 1.0))
    np.testing.assert_equal(agent.state, np.tile([0, 1], (4, 1, 1)))
    agent.eval_mode, agent.epsilon_eval = True, 0.0
    agent.begin_episode(np.full(4, 7.0))
    assert agent.step(0.0, np.full(4, 8.0)) == agent.q_values.argmax()
    np.testing.assert_equal(agent.state, np.tile([7, 8], (4, 1, 1)))
    agent.eval_mode = False
    agent.step(0.0, np.full(4, 2.0))
    np.testing.assert_equal(agent.state, np.tile([1, 2], (4, 1, 1)))
    assert agent.training_steps == 2


class Corner(nn.Module):
    """Its Q-values are three numbers from known places in the state."""

    num_actions: int

    @nn.compact
    def __call__(self, x):
        picked = jnp.array([x[1, 2, 0, 0], x[1, 2, 2, 1], x[0, 3, 1, 1]])
        return dopamine.DQNNetworkType(picked * self.param("scale", nn.initializers.ones, ()))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_network_class_gets_the_state_as_dopamine_lays_it_out_and_gives_the_q_values(dtype, load):
    load(SMALL)
    agent = dopamine.JaxDQNAgent(3, (3, 4, 3), dtype, 2, Corner, eval_mode=True)
    first = np.arange(36).reshape(3, 4, 3)
    agent.begin_episode(first)
    agent.step(0.0, first + 100)
    assert agent.q_values.tolist() == [18, 120, 110]


@pytest.mark.heavy
def test_a_network_class_in_a_gin_file_learns_and_resumes(load, require, tmp_path):
    @require("gin").configurable
    class Linear(nn.Module):
        num_actions: int
        num_atoms: int
        scale: float = 1.0

        @nn.compact
        def __call__(self, x, support):
            logits = nn.Dense(self.num_actions * self.num_atoms)(self.scale * x.ravel()).reshape(self.num_actions, -1)
            return dopamine.RainbowNetworkType(nn.softmax(logits) @ support, logits, nn.softmax(logits))

    def weights(folder, iterations):
        load(
            "include 'rainbow_cartpole.gin'\nJaxRainbowAgent.network = @Linear\nLinear.scale = 2.0",
            "JaxRainbowAgent.min_replay_history = 10\nRunner.training_steps = 30",
            f"Runner.num_iterations = {iterations}",
        )
        with pytest.warns(UserWarning, match="_vals has no effect"):
            runner = dopamine.create_runner(tmp_path / folder)
        runner.run_experiment()
        return next(value for name, value in runner.agent.agent.get_weights().items() if name.endswith("kernel"))

    first = weights("broken", 1)
    assert first.shape == (4, 2 * 201)
    np.testing.assert_equal(resumed := weights("broken", 2), weights("whole", 2))
    assert not np.array_equal(first, resumed)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["SACAgent", "PPOAgent"])
def test_a_continuous_agent_keeps_to_its_limits_and_resumes_in_mid_episode(name, load, tmp_path):
    class Watched(getattr(dopamine, name)):
        def step(self, reward, observation):
            taken.append(super().step(reward, observation))
            return taken[-1]

    def agent(folder, iterations):
        own = {"min_replay_history": 10} if name == "SACAgent" else {"update_period": 16, "batch_size": 8}
        shapes = {"action_shape": 1, "action_limits": (0.5, 2.0), "observation_shape": (3,), "hidden_units": 8}
        settings = {"num_iterations": iterations, "training_steps": 25, "max_steps_per_episode": None}
        environment = lambda: dopamine.create_gym_environment("Pendulum", "v1")  # noqa: E731
        runner = dopamine.TrainRunner(tmp_path / folder, lambda env: Watched(**shapes, **own), environment, **settings)
        runner.run_experiment()
        return runner.agent.agent

    load()
    taken = []
    agent("broken", 1)
    np.testing.assert_equal(agent("broken", 2).get_weights(), agent("whole", 2).get_weights())
    assert 0.5 <= np.min(taken) < 1 < 1.5 < np.max(taken) <= 2


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: dopamine.JaxDQNAgent(), "needs num_actions"),
        (lambda: dopamine.JaxDQNAgent(2, num_actions=2), "each of these once"),
        (lambda: small(gama=0.5), "Did you mean 'gamma'"),
        (lambda: small(epsilon_fn=lambda *_: 0.0), "Choose from: @linearly_decaying_epsilon"),
        (lambda: small(preprocess_fn=np.sqrt), "create_environment_fn"),
        (lambda: small(allow_partial_reload=True), "loaded whole"),
        (lambda: small(summary_writer=object()), "summary_writer cannot be"),
        (lambda: small(network=dopamine.NatureDQNNetwork(2)), "Give the class NatureDQNNetwork"),
        (lambda: small(network=nn.Dense), "must take num_actions"),
        (lambda: small(network=dopamine.NatureDQNNetwork, observation_shape=(4,)), "needs images"),
        (lambda: small(dopamine.JaxImplicitQuantileAgent, network=Corner), "cannot be Corner"),
        (lambda: small().begin_episode(np.zeros(5)), r"observation_shape is \(4, 1\)"),
        (lambda: setattr(small(), "epsilon_train", 0.5), "cannot change"),
        (lambda: setattr(small(), "num_actions", 5), "cannot change"),
        (lambda: setattr(dopamine.JaxFullRainbowAgent(2), "loss_type", "mse"), "cannot change"),
        (lambda: setattr(small(), "online_params", {}), "would have no effect"),
        (lambda: dopamine.PPOAgent(2, (3,), None), "Give .low, high."),
        (lambda: dopamine.PPOAgent(2, (3,), (-1, 1), update_horizon=3), "lambda_"),
        (lambda: setattr(dopamine.PPOAgent(1, (3,), (-1, 1)), "action", 0.5), "action that it drew"),
        (lambda: dopamine.SACAgent(2, (-1, 1)), "needs observation_shape"),
        (lambda: type("A", (dopamine.SACAgent,), {"_train_step": print}), "A._train_step would never be called"),
        (lambda: type("A", (type("B", (), {"_store_transition": print}), dopamine.JaxDQNAgent), {}), "never"),
        (lambda: type("A", (dopamine.PPOAgent,), {"end_episode": lambda self, reward: 0}), "time limit"),
        (lambda: dopamine.GymPreprocessing(gymnasium.make("CartPole-v1"), use_legacy_gym=True), "old Gym"),
        (lambda: dopamine.GymPreprocessing(dopamine.create_gym_environment("CartPole", "v1")), "already"),
        (lambda: dopamine.AtariPreprocessing(gymnasium.make("CartPole-v1")), "no raw game"),
    ],
)
def test_what_could_not_take_effect_is_refused(misuse, message, resolve):
    with pytest.raises(UsageError, match=message):
        misuse()


def test_epsilon_falls_in_a_line_after_the_warm_up():
    falling = [dopamine.linearly_decaying_epsilon(100, step, 20, 0.2) for step in (0, 20, 45, 120, 999)]
    np.testing.assert_allclose(falling, [1, 1, 0.8, 0.2, 0.2], rtol=1e-6)


def test_a_time_limit_of_gymnasiums_ends_the_game_but_is_not_terminal():
    environment = dopamine.GymPreprocessing(gymnasium.make("CartPole-v1", max_episode_steps=2))
    environment.reset()
    assert [(environment.step(0)[2], environment.game_over) for _ in range(2)] == [(False, False), (False, True)]


@pytest.mark.heavy
def test_a_wrapped_game_shows_what_our_own_does(load, require):
    gymnasium.register_envs(require("ale_py"))
    load("AtariPreprocessing.terminal_on_life_loss = True")
    raw = gymnasium.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
    wrapped, ours = dopamine.AtariPreprocessing(raw), dopamine.create_atari_environment("Breakout", False)
    np.testing.assert_equal(wrapped.reset(), ours.reset())
    terminals = 0
    while not wrapped.game_over:
        np.testing.assert_equal(answer := wrapped.step(1)[:3], ours.step(1)[:3])
        terminals += answer[2]
    assert terminals == 5  # lives


def test_a_logger_keeps_its_last_files_which_the_analysis_reads(load, tmp_path):
    logger = dopamine.Logger(str(tmp_path / "a/logs"), logs_duration=2)
    for iteration in range(3):
        statistics = dopamine.IterationStatistics()
        for score in (1, 3):
            statistics.append({"train_episode_returns": score * iteration})
        logger[f"iteration_{iteration}"] = statistics.data_lists
        logger.log_to_file("log", iteration)
    assert sorted(path.name for path in tmp_path.glob("a/logs/*")) == ["log_1", "log_2"]
    log = dopamine.load_statistics(tmp_path / "a/logs", verbose=False)[0]
    assert dopamine.summarize_data(log, ["train_episode_returns"]) == {"train_episode_returns": [0, 2, 4]}
    assert not dopamine.Logger("").is_logging_enabled()


def test_a_collector_in_dopamines_style_is_dispatched_to(load, tmp_path, monkeypatch):
    class Notes(dopamine.Collector):
        def __init__(self, base_dir):
            super().__init__(base_dir, extra_supported_types=["text"])

        def write(self, statistics):
            noted.extend((self._base_dir, each.value) for each in statistics if self.check_type(each.type))

    noted, kinds = [], {"scalar": 1, "text": "a", "image": None}
    monkeypatch.setattr("steersman.hooks.collectors.dispatch.REGISTERED", {"notes": Notes})
    with dopamine.CollectorDispatcher(str(tmp_path), ["notes", "console"]) as dispatcher:
        dispatcher.write([dopamine.StatisticsInstance("x", value, 3, kind) for kind, value in kinds.items()])
    assert noted == [(str(tmp_path / "metrics/notes"), value) for value in (1, "a")]
    assert (tmp_path / "metrics/console/console.log").read_text() == "[Iteration 3]: x = 1\n"
    dopamine.ConsoleCollector(tmp_path / "quiet", False).write([dopamine.StatisticsInstance("x", 1, 0)])
    assert not (tmp_path / "quiet").exists()
