"""Vector environments, in `learn` and in a loop of one's own."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import steersman
from steersman import Agent, UsageError, extend

pytestmark = pytest.mark.heavy


class Counting(gymnasium.Env):
    """Counts from 0 to a random end, and pays the count."""

    metadata = {"replayable": True}
    observation_space, action_space = Box(0, 9, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.end = 0, self.np_random.integers(1, 6)
        return np.float32([0, self.end]), {}

    def step(self, action):
        self.count += 1
        over = self.count == self.end
        return np.float32([self.count, self.end]), self.count, over and self.end % 2, over and not self.end % 2, {}


class Auditor(extend.Algorithm):
    """Counts the transitions that it is served, and those that Counting cannot have made."""

    def init(self, key, obs):
        return {"served": jnp.float32(0), "false": jnp.float32(0)}

    def act(self, state, key, obs, carry, clock):
        return extend.Choice(jnp.int32(0))

    def exploit(self, state, obs):
        return jnp.int32(0)

    def update(self, state, key, batch, clock):
        (count, end), (after, same) = jnp.moveaxis(batch.obs, -1, 0), jnp.moveaxis(batch.next_obs, -1, 0)
        terminal = (after == end) & (end % 2 == 1)
        true = (after == count + 1) & (end == same) & (batch.reward == after) & ((batch.discount == 0) == terminal)
        valid = getattr(batch, "valid", jnp.ones_like(true))
        return jax.tree.map(jnp.add, state, {"served": valid.sum(), "false": (valid & ~true).sum()}), extend.Report(
            0.0, count
        )


FEEDS = {
    "replay": extend.Replay(replay_capacity=40, batch_size=8),
    "priorities": extend.Replay(replay_capacity=40, batch_size=8, prioritized=True),
    "rollout": extend.Rollout(rollout_steps=5),
    "episodes": extend.Episodes(rollout_steps=8),
}


def auditor(feed, env=None, **options):
    extend.register_agent("auditor", Auditor(needs=FEEDS[feed]))
    return Agent("auditor", env, observation_scaling="none", scale_rewards=False, **options)


def check(agent):
    audit, episodes = agent.get_weights(), agent.episodes
    assert audit["false"] == 0 and audit["served"] > 60 and len(episodes["length"]) > 20
    assert episodes["return"].tolist() == [n * (n + 1) / 2 for n in episodes["length"]]


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapper", [VectorWrapper, lambda vector: vector], ids=["wrapped", "bare"])
def test_no_transition_crosses_the_end_of_an_episode(wrapper, mode, feed):
    agent = auditor(feed, wrapper(SyncVectorEnv([Counting] * 3, autoreset_mode=mode))).learn(90).learn(90)
    check(agent)
    scores = agent.evaluate(7)
    assert len(scores["returns"]) == 7 and set(scores["returns"]) <= {1, 3, 6, 10, 15}


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("mode", AutoresetMode)
def test_nor_in_a_pool_of_processes(mode):
    pool = AsyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2, autoreset_mode=mode, context="spawn")
    agent = Agent("dqn", pool, hidden_sizes=[8], replay_capacity=400).learn(400)
    pool.close()
    ring = agent.run.progress.store.ring
    before, after = (ring.stacks(jnp.arange(400), 1, ahead)[:, 0] for ahead in (0, 1))
    assert np.allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)  # Euler's step of the cart
    assert len(agent.episodes["return"]) > 5 and agent.evaluate(2)["return"] > 5


@pytest.mark.parametrize("feed", ["replay", "rollout"])
@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_nor_in_a_loop_of_your_own(mode, copies, feed):
    vector = SyncVectorEnv([Counting] * copies, autoreset_mode=mode)
    spaces = {"observation_space": Counting.observation_space, "action_space": Counting.action_space}
    agent, (observations, _) = auditor(feed, num_envs=copies, **spaces), vector.reset(seed=0)
    for _ in range(120):
        observations, rewards, terminated, truncated, infos = vector.step(agent.act(observations))
        agent.observe(rewards, observations, terminated, truncated, info=infos)
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            observations, _ = vector.reset(options={"reset_mask": ended})
    check(agent)


class SeededOnce(gymnasium.Wrapper):
    """Gives the same starts whether we reset it, with a seed, or its vector does, with none."""

    begun = False

    def reset(self, *, seed=None, options=None):
        seed, self.begun = None if self.begun else seed, True
        return self.env.reset(seed=seed, options=options)


def test_a_vector_that_resets_within_a_step_teaches_the_same_as_one_that_we_reset():
    def weights(mode):
        envs = SyncVectorEnv([lambda: SeededOnce(gymnasium.make("CartPole-v1"))] * 3, autoreset_mode=mode)
        return Agent("a2c", VectorWrapper(envs), rollout_steps=4).learn(300).get_weights()

    np.testing.assert_equal(weights(AutoresetMode.SAME_STEP), weights(AutoresetMode.DISABLED))


def test_a_native_vector_learns_evaluates_and_saves(tmp_path):
    def vector():
        return gymnasium.make_vec("CartPole-v1", 4)

    agent = Agent("ppo", vector(), rollout_steps=16, batch_size=16).learn(400, out=tmp_path, eval_every=200)
    assert agent.options["num_envs"] == 4 and np.array_equal(agent.episodes["return"], agent.episodes["length"])
    with pytest.warns(UserWarning, match="cannot be put back"):
        assert steersman.load(tmp_path, env=vector()).learn(40).steps == 440


def test_a_vector_of_simulators_resumes_exactly(tmp_path):
    def agent():
        return Agent("a2c", SyncVectorEnv([Counting] * 3), rollout_steps=4)

    agent().learn(33).save(tmp_path / "a")
    resumed, whole = steersman.load(tmp_path / "a", env=SyncVectorEnv([Counting] * 3)).learn(30), agent().learn(63)
    assert jax.tree.all(jax.tree.map(np.array_equal, resumed.get_weights(), whole.get_weights()))


def test_mistakes_are_named():
    vector = SyncVectorEnv([Counting] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    for options in ({"num_envs": 2}, {"spawn": True}):
        with pytest.raises(UsageError, match="has 3 copies"):
            Agent("dqn", vector, **options)
    with pytest.raises(UsageError, match="num_envs=3"):
        Agent("dqn", Counting()).act(np.zeros((3, 2)))
    agent, flags = Agent("dqn", vector), np.ones(3, bool)
    agent.act(np.zeros((3, 2)))
    with pytest.raises(UsageError, match="3 each"):
        agent.observe(1.0, np.zeros((3, 2)), flags, flags)
    with pytest.raises(UsageError, match="final_obs"):
        agent.observe(np.ones(3), np.zeros((3, 2)), flags, flags)
