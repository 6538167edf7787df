"""Copies of an environment, images, other networks, and what on-policy agents are fed."""

import functools
import multiprocessing
import os

import flax.linen as nn
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from toys import CUES, LINE, SMALL, Aim, Counter, Delayed, assert_same_run, drawn, rows, small, weights

import steersman
from steersman import UsageError
from steersman.envs.task_env import TaskEnv
from steersman.networks.encoders import fourier_basis
from steersman.networks.layers import NoisyDense

pytestmark = pytest.mark.heavy

DQN = {**SMALL, "warmup_steps": 50, "update_every": 1, "target_period": 30, "learning_rate": 5e-3, "anneal_steps": 2000}


def tape(agent):
    return jax.device_get(agent.run.progress.store.steps)


@pytest.mark.parametrize("spawn", [False, True])
def test_copies_store_true_pairs_and_keep_their_own_episodes(spawn):
    agent = small(Counter, num_envs=2, spawn=spawn).learn(20)
    batch = drawn(agent)
    assert rows(batch.obs, batch.next_obs) == {(0, 1), (1, 2), (2, 3)}
    assert (agent.episodes["length"].tolist(), agent.episodes["step"].tolist()) == ([3] * 6, [6, 6, 12, 12, 18, 18])
    with pytest.raises(UsageError, match="multiple of num_envs=2"):
        agent.learn(3)


def test_spawned_copies_equal_local_ones_and_resume(tmp_path):
    small(Aim, num_envs=2, spawn=True).learn(14).save(tmp_path / "agent")
    assert_same_run(steersman.load(tmp_path / "agent", env=Aim).learn(16), small(Aim, num_envs=2).learn(30))
    starts = drawn(small(Aim, num_envs=2).learn(2)).obs
    assert len(rows(starts)) == 2


def test_an_error_in_a_spawned_copy_reaches_the_user_and_learning_goes_on():
    def fail():
        raise TimeoutError(os.getpid())

    agent = small(functools.partial(Counter, {2: fail}), num_envs=2, spawn=True)
    with pytest.raises(TimeoutError) as error:
        agent.learn(10)
    assert error.value.args[0] != os.getpid()
    assert agent.learn(6).steps == 8


class Closing(Aim):
    closed = 0

    def close(self):
        self.closed += 1


def test_closing_closes_what_the_agent_made_once_and_learning_goes_on_as_if_unbroken():
    made = []

    def make():
        made.append(Closing())
        return made[-1]

    agent = small(make, num_envs=2).learn(14)
    agent.evaluate(1, env=make)
    assert [env.closed for env in made] == [0, 0, 1]
    agent.close()
    agent.close()
    assert [env.closed for env in made] == [1, 1, 1]
    assert_same_run(agent.learn(16), small(Aim, num_envs=2).learn(30))
    assert [env.closed for env in made] == [1, 1, 1, 0, 0]


def test_closing_leaves_the_users_own_object_open():
    agent = small(env := Closing())
    agent.evaluate(1, env=env)
    agent.close()
    assert env.closed == 0


def test_closing_ends_the_spawned_processes():
    before = set(multiprocessing.active_children())
    agent = small(Aim, num_envs=2, spawn=True).learn(4)
    assert len(spawned := set(multiprocessing.active_children()) - before) == 2
    agent.close()
    assert not spawned & set(multiprocessing.active_children())


def test_compiled_copies_learn():
    agent = steersman.Agent("dqn", Delayed(), num_envs=4, **DQN).learn(1000)
    assert (len(agent.episodes["step"]), agent.evaluate()["return"]) == (500, 1)


def test_evaluation_does_not_favour_short_episodes_and_logs_stay_unclipped():
    class Uneven(Aim):
        def reset(self, *, seed=None, options=None):
            self.length = 9 if seed % 2 else 1
            return super().reset(seed=seed)

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 4.0, *rest

    agent = small(Uneven, clip_rewards=True).learn(10)
    assert agent.evaluate(4) == {"episodes": 4, "steps": 5, "return": 20, "returns": [4, 36, 4, 36]}
    assert (sorted(agent.episodes["return"]), set(drawn(agent).reward.tolist())) == ([4, 36], {1})


def test_a_rollout_keeps_true_pairs_unclipped_actions_and_the_exact_budget():
    env = Counter()
    raw = {"observation_scaling": "none", "scale_rewards": False}
    agent = steersman.Agent("ppo", env, hidden_sizes=[4], rollout_steps=128, gamma=0.5, **raw).learn(100)
    steps = jax.tree.map(lambda column: column[:100, 0], tape(agent))
    assert rows(steps.obs, steps.next_obs, steps.discount, steps.ended) == {
        (0, 1, 0.5, 0),
        (1, 2, 0.5, 0),
        (2, 3, 0.5, 1),
    }
    assert abs(steps.action).max() > 1
    np.testing.assert_allclose(env.actions, steps.action.clip(-1, 1))


def test_every_ratio_is_one_before_the_first_update_although_the_scaling_moves():
    agent = steersman.Agent("ppo", Aim(offset=5.0), hidden_sizes=[4], rollout_steps=64, learning_rate=0.05).learn(127)
    steps, session = tape(agent), agent.run
    policy = session.learner.algorithm.pi(session.progress.policy.state.actor.params, steps.obs[:63])
    np.testing.assert_allclose(policy.log_prob(steps.action[:63]), steps.extras[:63], atol=1e-5)


def test_reinforce_learns_at_each_end_with_the_discount_of_each_step():
    agent = steersman.Agent("reinforce", Counter, hidden_sizes=[4], rollout_steps=8, gamma=0.5, num_envs=2)
    before = weights(agent)
    np.testing.assert_array_equal(weights(agent.learn(4)), before)
    assert agent.learn(8).run.progress.policy.state.actor.moments.count == 4
    assert tape(agent).extras[:3].tolist() == [[1, 1], [0.5, 0.5], [0.25, 0.25]]


def test_nested_observations_and_shifted_actions_train_and_load(tmp_path):
    def nested():
        space = Dict(side=Discrete(3, start=-1), rest=Tuple([Box(-2, 2, (2,))]))
        env = TaskEnv(Delayed())
        return gymnasium.wrappers.TransformObservation(env, lambda x: {"side": int(x[0]), "rest": (x[1:],)}, space)

    steersman.Agent("dqn", nested, **DQN).learn(800).save(tmp_path / "agent")
    batch = {"side": [-1, 1], "rest": (np.zeros((2, 2)),)}
    assert steersman.load(tmp_path / "agent").predict(batch, deterministic=True)[0].tolist() == [-1, 0]


@pytest.mark.parametrize("network", ["nature", "impala"])
def test_an_agent_learns_from_stacked_pixels(network):
    options = {**DQN, "replay_capacity": 2000, "hidden_sizes": [32], "learning_rate": 1e-3, "gamma": 0.9, "n_step": 2}
    agent, env = steersman.Agent("dqn", "catch", network=network, frame_stack=2, **options), steersman.make("catch")
    assert agent.learn(2000).evaluate()["return"] > 0.5  # a random paddle gets −0.6
    state, total = None, 0
    for seed in range(25):
        (observation, _), start, ended = env.reset(seed=seed), True, False
        while not ended:
            action, state = agent.predict(observation, state, start, deterministic=True)
            (observation, reward, ended, _, _), start = env.step(action), False
            total += reward
    assert total / 25 == pytest.approx(agent.evaluate()["return"])


def test_a_replay_of_images_that_cannot_fit_is_refused_with_its_size():
    spaces = {"observation_space": Box(0, 255, (84, 84), np.uint8), "action_space": Discrete(4)}
    with pytest.raises(UsageError, match=r"would need 7,10\d\.\d GB"):
        steersman.Agent("dqn", frame_stack=4, replay_capacity=10**9, **spaces)


class Square(nn.Module):
    width: int = 8

    @nn.compact
    def __call__(self, x):
        assert x.ndim == 2
        return nn.Dense(self.width)(x) ** 2


def test_your_own_network_learns_and_must_be_given_again_to_load(tmp_path):
    options = {name: value for name, value in DQN.items() if name != "hidden_sizes"}
    agent = steersman.Agent("dqn", Delayed(), network=Square(), **options).learn(800, out=tmp_path, eval_episodes=0)
    assert agent.options["hidden_sizes"] == ()
    assert steersman.load(tmp_path, network=Square()).predict(CUES, deterministic=True)[0].tolist() == [-1, 0]
    with pytest.raises(UsageError, match="trained with your own Square"):
        steersman.load(tmp_path)
    with pytest.raises(UsageError, match=r"Square\(width=8\)"):
        steersman.load(tmp_path, network=Square(width=9))
    with pytest.raises(UsageError, match="has no array"):
        steersman.load(tmp_path, network=type("Square", (Square,), {"__call__": nn.compact(lambda _, x: x)})())


def test_a_critic_keeps_a_hidden_layer_behind_your_own_network():
    agent = steersman.Agent("sac", Delayed(discrete=False), network=Square(), replay_capacity=64)
    assert agent.options["hidden_sizes"] == (256, 256)


def test_the_default_atoms_hold_a_rare_reward():
    agent = steersman.Agent("c51", observation_space=LINE, action_space=Discrete(2), replay_capacity=64)
    scaling, scalers = agent.run.learner.algorithm.scaling, agent.run.progress.policy.scalers
    add = jax.jit(scaling.add)
    for reward in [0.0] * 99 + [3.0]:
        scalers = add(scalers, np.zeros((1, 1), np.float32), np.float32([reward]), 0.99)
    assert 3 / scaling.reward_unit(scalers) == pytest.approx(agent.options["v_max"])


def test_an_on_policy_agent_takes_no_other_action():
    agent = steersman.Agent("ppo", Counter(), hidden_sizes=[4], rollout_steps=64)
    with pytest.raises(UsageError, match="only from the action that it drew"):
        agent.observe(0.0, [1.0], False, False, action=agent.act([0.0]))


def test_a_spawned_copy_knows_an_id_that_the_script_registered(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Aim-v0", gymnasium.envs.registration.EnvSpec("Aim-v0", Aim))
    assert small("Aim-v0", num_envs=2, spawn=True).learn(10).episodes["length"].tolist() == [5, 5]


class Stateful(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=True)(x)


class Untidy(Delayed):
    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, outcome._replace(reward=outcome.reward[None])


def test_the_fourier_basis_by_hand_and_in_an_agent():
    """(0, −⅓) in ±1 is (½, ⅓) in [0, 1]."""
    np.testing.assert_allclose(fourier_basis(np.array([[0, -1 / 3]]), 1), [[0.5, 0, -(3**0.5) / 2]], atol=1e-6)
    agent = steersman.Agent("a2c", Delayed(), network="fourier", rollout_steps=4, learning_rate=5e-3).learn(1000)
    assert agent.predict(CUES, deterministic=True)[0].tolist() == [-1, 0]


def test_a_noisy_layer_has_the_papers_spread():
    """Var y = σ² (Σ x² E|ε| + 1) E|ε|, with σ = 0.5 / √4 and E|ε| = √(2/π)."""
    layer, x, keys = NoisyDense(3), np.ones((1, 4)), jax.random.split(jax.random.key(0), 20_000)
    params = layer.init({"params": keys[0], "sample": keys[0]}, x)
    outputs, size = jax.vmap(lambda key: layer.apply(params, x, rngs={"sample": key}))(keys), (2 / np.pi) ** 0.5
    np.testing.assert_allclose(outputs.mean(axis=0), layer.apply(params, x), atol=0.015)
    np.testing.assert_allclose(outputs.var(axis=0), 0.25**2 * (4 * size + 1) * size, rtol=0.05)


@pytest.mark.parametrize(
    ("name", "env", "options", "message"),
    [
        ("dqn", "Pendulum-v1", {}, "dqn needs discrete actions.*Use one of: naf.*sac"),
        ("dqn", "CartPole-v1", {"network": "nature"}, "needs images"),
        ("dqn", "CartPole-v1", {"network": "impale"}, "Did you mean 'impala'"),
        ("dqn", "CartPole-v1", {"network": "fourier"}, "Set observation_low"),
        ("dqn", "Acrobot-v1", {"network": "fourier", "fourier_order": 9}, "Lower fourier_order"),
        ("dqn", "CartPole-v1", {"network": Square}, r"Give Square\(\)"),
        ("dqn", "CartPole-v1", {"network": Stateful()}, "keeps batch_stats"),
        ("dqn", "CartPole-v1", {"network": nn.Dropout(0.5, deterministic=False)}, "no randomness of its own"),
        ("dqn", "Acrobot-v1", {"network": "fourier", "activation": "tanh"}, "activation has no effect"),
        ("sac", "Pendulum-v1", {"hidden_sizes": []}, "needs a hidden layer"),
        ("dqn", Untidy(), {}, r"The reward of Untidy has shape \(1,\)"),
        ("dqn", "catch", {"observation_scaling": "each"}, "no effect on images"),
        ("dqn", "CartPole-v1", {"v_max": 9}, "unless loss='two-hot' or 'gaussian-histogram'"),
        ("c51", "CartPole-v1", {"v_min": 9}, "must lie below v_max"),
        ("c51", "CartPole-v1", {"loss": "huber"}, "Unknown c51 option 'loss'"),
        ("rainbow", "CartPole-v1", {"epsilon": 0.1}, "unless noisy=False"),
        ("ddpg", "Pendulum-v1", {"twins": True}, "Use the agent td3"),
        ("ppo", "CartPole-v1", {"batch_size": 100}, "divide the 1024 steps"),
        ("ppo", "CartPole-v1", {"prioritized": True}, "Unknown ppo option 'prioritized'"),
        ("ppo", "CartPole-v1", {"loop": "compiled", "spawn": True}, "spawn has no effect"),
        ("sac", "Pendulum-v1", {"preset": "steering"}, "has no settings for sac"),
    ],
)
def test_mistakes_are_refused_with_the_fix(name, env, options, message):
    with pytest.raises(UsageError, match=message):
        steersman.Agent(name, env, **options)


def test_mujoco_trains_and_resumes_exactly(require, tmp_path, monkeypatch):
    require("mujoco")
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log in the current folder

    def new():
        return steersman.Agent("sac", "HalfCheetah-v5", preset="mujoco", warmup_steps=20, **SMALL)

    new().learn(77).save(tmp_path / "agent")
    assert_same_run(steersman.load(tmp_path / "agent").learn(23), new().learn(100))


def test_steps_that_somebody_else_took_end_the_episode_under_way():
    """CartPole's steps draw no random numbers, and no pole falls in six."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=6)
    agent = steersman.Agent("dqn", env, **SMALL).learn(2)
    env.step(0)
    assert agent.learn(6).episodes["step"].tolist() == [8]
