"""Our agents in the runners."""

import json
import signal
import subprocess
import sys

import flax.linen as nn
import gymnasium
import numpy as np
import pytest
from experiments import events_of, log_of, trained_weights
from gin_samples import SAMPLES, path_of
from toys import drawn

import steersman
from steersman import dopamine
from steersman.cli import main
from steersman.dopamine.factories import create_either_runner

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:.*(has no effect|has retired|out of date)")]
TINY = """
create_agent.agent_name = 'jax_dqn'
create_agent.debug_mode = True
create_gym_environment.environment_name = 'CartPole'
Runner.create_environment_fn = @create_gym_environment
Runner.training_steps = 20
Runner.evaluation_steps = 20
JaxDQNAgent.network = @ClassicControlDQNNetwork
ClassicControlDQNNetwork.num_layers = 0
JaxDQNAgent.stack_size = 1
JaxDQNAgent.min_replay_history = 10
JaxDQNAgent.epsilon_eval = 0.5
JaxDQNAgent.summary_writing_frequency = 8
ReplayBuffer.max_capacity = 50
"""


class Count:
    """Shows 0, 1, 2, ..., pays as much, and terminates at `last`. It has the spaces of CartPole."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Discrete(2)

    def __init__(self, last):
        self.last, self.actions = last, []

    def reset(self):
        self.count = 0
        return np.zeros(4)

    def step(self, action):
        self.count += 1
        self.actions.append(action)
        return np.full(4, self.count), self.count, self.count == self.last, {}


def stored(agent):
    batch = drawn(agent)
    rows = zip(batch.obs[:, 0, 0], batch.reward, batch.discount, batch.next_obs[:, 0, 0], strict=True)
    return {tuple(round(float(value), 4) for value in row) for row in rows}


@pytest.mark.parametrize(
    ("last", "expected"),
    [(1, {(0, 1, 0, 1)}), (2, {(0, 1, 0.99, 1), (1, 2, 0, 2)}), (9, {(0, 1, 0.99, 1), (1, 2, 0.99, 2)})],
)
def test_an_episodes_last_step_is_stored_and_only_a_terminal_stops_the_bootstrap(last, expected, load, tmp_path):
    load(TINY, "Runner.max_steps_per_episode = 2\nRunner.clip_rewards = False\nRunner.num_iterations = 1")
    runner = dopamine.Runner(tmp_path, dopamine.create_agent, lambda: Count(last))
    runner.run_experiment()
    assert (stored(runner.agent.agent), runner.agent.agent.steps) == (expected, 20)


def test_in_a_users_own_loop_evaluation_takes_epsilon_and_a_cut_off_step_is_dropped(load):
    load(TINY)
    agent = dopamine.create_agent(None, environment := Count(9))
    for terminal in (False, True):
        agent.begin_episode(environment.reset())
        agent.end_episode(3 + terminal, terminal)
    assert stored(agent.agent) == {(0, 4, 0, 0)}
    agent.eval_mode, best = True, agent.agent.predict(np.ones(4), deterministic=True)[0]
    assert np.mean([agent.step(0, np.ones(4)) == best for _ in range(400)]) == pytest.approx(0.75, abs=0.06)
    assert agent.agent.steps == 1


def test_a_seed_decides_the_run_whether_or_not_it_is_stopped_or_evaluated(load, require, tmp_path):
    def run(name, *bindings):
        load(TINY, "Runner.num_iterations = 6", *bindings)
        (runner := dopamine.create_runner(tmp_path / name)).run_experiment()
        return trained_weights(runner.agent.agent)

    run("cut", "Runner.num_iterations = 2")
    np.testing.assert_array_equal(run("cut"), whole := run("whole"))
    assert log_of(tmp_path / "cut") == log_of(tmp_path / "whole")
    np.testing.assert_array_equal(run("unevaluated", "Runner.evaluation_steps = 0"), whole)
    assert not np.array_equal(run("other", "JaxDQNAgent.seed = 1"), whole)
    with pytest.raises(steersman.UsageError, match=r"agent\._rule is 'unset' there and 'sgd' here"):
        run("cut", "JaxDQNAgent.optimizer = 'sgd'", "create_optimizer.eps = 1")

    saved = sorted((tmp_path / "cut" / "checkpoints").glob("agent.*"))
    assert [path.name for path in saved] == [f"agent.{number}.safetensors" for number in (2, 3, 4, 5)]
    np.testing.assert_array_equal(trained_weights(agent := steersman.load(saved[-1])), whole)
    assert agent.evaluate(1)["return"] > 5
    losses = events_of(tmp_path / "cut", require).Scalars("Loss")
    assert [event.step for event in losses] == list(range(16, agent.steps + 1, 8))


def test_an_agent_that_learnt_through_ppos_preprocessing_is_evaluated_on_raw_observations(load, tmp_path, capsys):
    def run(name, iterations):
        load(TINY, "create_gym_environment.use_ppo_preprocessing = True", f"Runner.num_iterations = {iterations}")
        (runner := dopamine.create_runner(tmp_path / name)).run_experiment()
        return runner.agent.agent

    run("cut", 1)
    np.testing.assert_array_equal(trained_weights(agent := run("cut", 2)), trained_weights(run("whole", 2)))
    assert all(part["train_episode_returns"] == part["train_episode_lengths"] for part in log_of(tmp_path / "cut"))
    assert drawn(agent).reward.min() < 0.9  # CartPole itself pays 1
    capsys.readouterr()
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["evaluate", str(tmp_path / "cut"), "--episodes", "3", "--json"])
    assert json.loads(capsys.readouterr().out)["evaluation"]["return"] == agent.evaluate(3)["return"]


def test_a_network_of_the_users_own_trains_and_resumes(load, require, tmp_path):
    @require("gin").configurable
    class Squares(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(x**2)

    for total in (1, 2):
        load(TINY, "JaxDQNAgent.network = @Squares()", f"Runner.num_iterations = {total}")
        (runner := dopamine.create_runner(tmp_path)).run_experiment()
    assert (len(log_of(tmp_path)), trained_weights(runner.agent.agent).size) == (2, (4 + 1) * 3 + (3 + 1) * 2)


def test_the_command_survives_a_kill(load, tmp_path):
    command = [sys.executable, "-m", "steersman", "dopamine", "--base_dir", tmp_path / "killed", "--gin_bindings", TINY]
    endless = [*command, "--gin_bindings=Runner.num_iterations=1_000_000"]
    with subprocess.Popen(endless, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("[Iteration 3]"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    saved = dopamine.get_latest_checkpoint_number(tmp_path / "killed" / "checkpoints")
    assert saved >= 2
    for name in ("killed", "whole"):
        load(TINY, f"Runner.num_iterations = {saved + 3}")
        dopamine.create_runner(tmp_path / name).run_experiment()
    assert log_of(tmp_path / "killed") == log_of(tmp_path / "whole")
    typo = subprocess.run([*command, "--gin_bindings", "JaxDQNAgent.gama=1"], capture_output=True, text=True)
    assert (typo.returncode, typo.stderr.count("\n")) == (2, 1)


AGENTS = ("JaxDQN", "JaxRainbow", "JaxQuantile", "JaxImplicitQuantile", "DQN", "Rainbow", "SAC")
LOSSES = {
    "jax/ppo": {"Losses/Combined", "Losses/Actor", "Losses/Critic", "Losses/Entropy"},
    "jax/sac": {
        *("Losses/Critic", "Losses/Actor", "Losses/Alpha", "Values/Alpha"),
        *("Values/CriticValues1", "Values/CriticValues2", "Values/TargetValues1", "Values/TargetValues2"),
    },
}
SHORT = [
    *(f"{agent}Agent.min_replay_history = 3" for agent in AGENTS),
    *(f"{buffer}.replay_capacity = 64" for buffer in ("WrappedReplayBuffer", "WrappedPrioritizedReplayBuffer")),
    "SACAgent.summary_writing_frequency = 5",
    "ReplayBuffer.max_capacity = 64\nPPOAgent.update_period = 4\nPPOAgent.batch_size = 2",
    *(
        f"{runner}.{key} = {value}"
        for runner in ("Runner", "ContinuousRunner")
        for key, value in {"num_iterations": 2, "training_steps": 5, "evaluation_steps": 3}.items()
    ),
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_file_trains_evaluates_saves_and_resumes_exactly(sample, load, data, require, tmp_path, monkeypatch):
    path = path_of(sample, data).resolve()
    monkeypatch.chdir(tmp_path)  # where MuJoCo leaves its log
    name = SAMPLES[sample].get("environment.name", "ALE/Pong-v5")
    require({"ALE/Pong-v5": "ale_py", "HalfCheetah-v5": "mujoco", "LunarLander-v3": "Box2D"}.get(name, "gymnasium"))
    caps = (
        [] if "ppo" in sample else [f"{runner}.max_steps_per_episode = 5" for runner in ("Runner", "ContinuousRunner")]
    )
    load(path, *SHORT, *caps)
    first = trained_weights((whole := create_either_runner(tmp_path, None)).agent.agent)
    whole.run_experiment()
    log, last = log_of(tmp_path), trained_weights(whole.agent.agent)
    assert np.isfinite(last).all()
    assert not np.array_equal(first, last)
    assert ("eval_average_return" in log[1]) == bool(SAMPLES[sample]["runner.evaluation_steps"])

    load(path, *SHORT, *caps, "get_latest_checkpoint_number.override_number = 0")
    (resumed := create_either_runner(tmp_path, None)).run_experiment()
    np.testing.assert_array_equal(trained_weights(resumed.agent.agent), last)
    assert log_of(tmp_path) == log
    if sample in LOSSES:
        tags = events_of(tmp_path, require).Tags()["scalars"]
        assert {tag for tag in tags if not tag.startswith(("Train/", "Eval/"))} == LOSSES[sample]

    agent, environment = resumed.agent, resumed.environment
    agent.eval_mode = True  # most of these files ask for no evaluation themselves
    observation, reward, _, _ = environment.step(agent.begin_episode(environment.reset()))
    assert np.shape(agent.step(reward, observation)) == environment.action_space.shape
    assert agent.agent.steps == 10
    for large in tmp_path.glob("checkpoints/**/*.safetensors"):
        large.unlink()  # or pytest would keep gigabytes of them


def test_atari_has_dopamines_interface_with_lives_and_ppos_frames(load, require):
    require("ale_py")
    load("AtariPreprocessing.terminal_on_life_loss = True")
    game = dopamine.create_atari_environment("Breakout")
    assert (game.reset().shape, game.action_space.n) == ((84, 84, 1), 4)
    ends = []
    while not game.game_over:
        if game.step(1)[2]:
            ends.append(game.game_over)
    assert ends == [False] * 4 + [True]
    game = dopamine.create_atari_environment("Breakout", use_ppo_preprocessing=True)
    first, second = game.reset(), game.step(0)[0]
    assert (first.shape, first[..., :3].any()) == ((84, 84, 4), False)
    np.testing.assert_array_equal(second[..., 2], first[..., 3])
