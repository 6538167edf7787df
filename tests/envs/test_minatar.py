"""MinAtar's games against the authors' package, and other libraries' environments as tasks."""

import copy
import os
import subprocess
import sys
from unittest import mock

import gymnasium
import jax
import numpy as np
import pytest
from toys import assert_same_run

import steersman
from steersman.envs.minatar import GAMES, has_port
from steersman.study.study_file import read_study

pytestmark = pytest.mark.heavy
SMALL = {"replay_capacity": 500, "warmup_steps": 50, "update_every": 10, "hidden_sizes": [8]}


@pytest.fixture(autouse=True)
def the_extra(require):
    require("minatar"), require("pgx")


class Dice:
    """Has the original draw what the port has drawn. `draws` are the arguments of the port's step."""

    def __init__(self, game, draws):
        self.game, self.draws, self.calls = game, draws, 0

    def rand(self, *size):
        if size:
            return (self.draws["directions"] + 1) / 2
        self.calls += 1
        return 0.0 if self.draws["lr" if self.calls == 1 else "is_gold"] else 0.9

    def randint(self, *bounds):
        if len(bounds) == 3:
            return self.draws["speeds"].astype(int)
        return [slot for slot, entity in enumerate(self.game.entities) if entity is None].index(self.draws["slot"])


def careful_action(rng, original):
    """One that survives the next steps, if there is one, so that the later stages of a game are reached too."""

    def survives(game, action, depth):
        game = copy.copy(game)
        vars(game).update(copy.deepcopy({name: value for name, value in vars(game).items() if name != "random"}))
        game.random = np.random.RandomState(0)
        return not game.act(action)[1] and (depth == 0 or any(survives(game, then, depth - 1) for then in (0, 1, 3)))

    actions = rng.choice(6, 6, replace=False, p=[0.1, 0.15, 0.3, 0.15, 0.1, 0.2])
    return int(next((action for action in actions if survives(original, action, 2)), 0))


@pytest.mark.parametrize("name", [name for name in GAMES if has_port(name) and name.endswith("-v0")])
def test_a_port_plays_as_the_original_does_given_the_same_draws(name, require):
    task, module = steersman.make(name, sticky_actions=0).task, require(f"pgx.minatar.{GAMES[name]}")
    original, rng = require("minatar").Environment(GAMES[name]).env, np.random.default_rng(0)

    @jax.jit
    def step(key, state, action):
        with mock.patch.object(module, "_step_det", wraps=module._step_det) as spy:
            task.game._step(state, action, key)
        return *task.step(key, state, action), spy.call_args.kwargs

    over, paid, episodes, reset = True, 0, 0, jax.jit(task.reset)
    for key in jax.random.split(jax.random.key(1), 3000):
        if over:
            (state, first), original.random, episodes = reset(key), np.random.RandomState(episodes), episodes + 1
            original.reset()
            if "Freeway" in name:
                original.cars = np.asarray(state._cars).tolist()
            while not np.array_equal(original.state(), first):  # Breakout's ball begins on either side
                assert "Breakout" in name
                original.reset()
        action = careful_action(rng, original)
        state, outcome, draws = step(key, state, action)
        original.random = Dice(original, jax.device_get(draws))
        reward, over = original.act(action)
        assert (reward, over) == (outcome.reward, outcome.terminated)
        np.testing.assert_array_equal(original.state(), outcome.observation)
        paid += reward
    assert paid >= 5
    assert episodes > 1


@pytest.mark.parametrize("name", ["MinAtar/Breakout-v1", "MinAtar/Seaquest-v0"])
def test_a_game_is_that_of_the_authors_own_wrapper(name, require):
    theirs = require("minatar.gym").BaseEnv(GAMES[name], use_minimal_action_set=name.endswith("1"))
    ours = steersman.Agent("dqn", name, loop="host", **SMALL).run.recipe.source.env
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert steersman.make(name).action_space == theirs.action_space
    ours.reset(seed=3), theirs.reset(seed=int(np.random.default_rng(3).integers(2**32)))
    for action in np.random.default_rng(0).integers(theirs.action_space.n, size=500):
        np.testing.assert_equal(answer := ours.step(action), theirs.step(action))
        if answer[2]:
            break
    assert answer[2]


@pytest.mark.parametrize(
    ("name", "loop", "compiled"),
    [("Asterix-v0", "auto", True), ("Asterix-v0", "host", False), ("Seaquest-v0", "auto", False)],
)
def test_a_run_resumes_exactly_in_the_same_kind_of_game(name, loop, compiled, tmp_path):
    agent = steersman.Agent("dqn", f"MinAtar/{name}", loop=loop, **SMALL).learn(177)
    agent.save(tmp_path / "agent")
    resumed = steersman.load(tmp_path / "agent").learn(123)
    assert_same_run(resumed, agent.learn(123))
    assert (resumed.run.recipe.preset, resumed.run.recipe.source.task is not None) == ("minatar", compiled)


@pytest.mark.parametrize("name", ["MinAtar/Freeway-v0", "MinAtar/Seaquest-v1"])
def test_the_time_limit_truncates(name):
    env = steersman.make(name, max_episode_steps=3)
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


@pytest.mark.parametrize("name", ["MinAtar/Breakout-v0", "MinAtar/Seaquest-v0"])
def test_a_game_keeps_its_preset_in_a_wrapper_and_from_a_function(name):
    for env in (lambda: steersman.make(name), gymnasium.wrappers.RecordEpisodeStatistics(steersman.make(name))):
        agent = steersman.Agent("c51", env, **SMALL)
        assert (agent.run.recipe.preset, agent.options["scale_rewards"]) == ("minatar", True)


def test_the_shipped_study_gives_each_agent_the_preset_on_each_game():
    cases = read_study("minatar").cases
    assert (len(cases), {case.preset for case in cases}) == (15, {"minatar"})


def test_a_misspelt_game_is_refused_with_the_nearest():
    with pytest.raises(steersman.UsageError, match="Did you mean 'MinAtar/SpaceInvaders-v0'"):
        steersman.Agent("dqn", "MinAtar/Space_Invaders-v0")


def test_a_game_of_pgx_runs_compiled_and_takes_only_legal_moves(require):
    pgx = require("pgx")
    agent = steersman.Agent("dqn", pgx.make("2048"), loop="compiled", **SMALL).learn(600)
    assert len(lengths := agent.episodes["length"]) > 1
    assert lengths.min() > 30  # an illegal move ends the game at once, and one in ten random moves is illegal
    with pytest.raises(steersman.UsageError, match="has 2 players"):
        steersman.Agent("dqn", pgx.make("tic_tac_toe"))


GYMNAX = """
import gymnax, numpy as np, steersman
env, params = gymnax.make("CartPole-v1")
agent = steersman.Agent("dqn", (env, params.replace(max_steps_in_episode=5)), loop="compiled").learn(100)
ring = agent.run.progress.store.ring
assert agent.episodes["length"].tolist() == [5] * 20 and not ring.terminated.any() and ring.ended[:100].sum() == 20
agent = steersman.Agent("ppo", env, preset="cartpole", loop="compiled").learn(30_000)
assert agent.evaluate()["return"] > 150
assert steersman.Agent("sac", gymnax.make("Pendulum-v1")).learn(200).episodes["length"].tolist() == [200]
"""


def test_an_environment_of_gymnax_runs_compiled_and_a_time_limit_is_no_termination(tmp_path):
    install = "-m pip install --quiet --no-deps gymnax==1.1.0 --target"  # it asks for an older Gymnasium than ours
    subprocess.run([sys.executable, *install.split(), tmp_path], check=True, capture_output=True)
    subprocess.run([sys.executable, "-c", GYMNAX], check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
