"""Agents that keep more than weights: a recurrent memory, or batch statistics."""

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from toys import Aim, Delayed, assert_same_run

import steersman
from steersman.agents.memory import flattened
from steersman.agents.pqn import PQN
from steersman.extend import Outcome, Task, Torso
from steersman.networks.normalization import BatchRenorm
from steersman.networks.recurrent import GRU
from steersman.video.film import shoot

pytestmark = pytest.mark.heavy

GRU_OPTIONS = {"memory": "gru", "memory_size": 8, "memory_steps": 8, "hidden_sizes": [8], "learning_rate": 1e-2}
GRU_OPTIONS |= {"rollout_steps": 64, "batch_size": 32, "epochs": 2}


class Recall(Task):
    """Shows ±1, and three steps later pays 1 for its side. Without memory the best mean is ½."""

    horizon = 4
    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, key):
        cue = jax.random.rademacher(key, ())
        return (cue, 0), jnp.array([cue, 0.0])

    def step(self, key, state, action):
        cue, time = state
        pay = 1.0 * (time == 3) * (action == (cue > 0))
        return (cue, time + 1), Outcome(jnp.array([0.0, time == 2]), pay, terminated=time == 3)


def recalling(name, **options):
    own = {"anneal_steps": 5000} if name == "pqn" else {}
    return steersman.Agent(name, Recall(), **GRU_OPTIONS | own | options)


SHOWN = np.float32([[[-1, 0], [1, 0]], [[0, 0]] * 2, [[0, 0]] * 2, [[0, 1]] * 2])  # both episodes, step by step


@pytest.mark.parametrize(("name", "loop"), [("ppo", "compiled"), ("pqn", "compiled"), ("pqn", "host")])
def test_it_recalls_a_cue_wherever_it_plays_and_resumes_exactly(name, loop, tmp_path):
    agent = recalling(name, loop=loop).learn(4001)  # with a cue in mind
    agent.save(tmp_path / "agent")
    resumed = steersman.load(tmp_path / "agent", env=Recall()).learn(499)
    assert_same_run(resumed, agent.learn(499))
    hosted = gymnasium.Wrapper(resumed.run.recipe.source.another())
    assert resumed.evaluate()["return"] == resumed.evaluate(env=hosted)["return"] == 1

    state = None
    for _ in range(2):  # the second time round, with the cues swapped and the state of the first
        for step, shown in enumerate(SHOWN if state is None else SHOWN[:, ::-1]):
            before, (actions, state) = state, resumed.predict(shown, state, [step == 0] * 2, deterministic=True)
    assert actions.tolist() == [1, 0]
    assert_allclose(resumed.value(shown, before), 1, atol=0.2)
    assert resumed.action_probabilities(shown, before).argmax(axis=1).tolist() == [1, 0]
    assert_allclose(resumed.predict(shown, before)[1][:, :8], state[:, :8], atol=1e-6)

    for moment in shoot(resumed, hosted, seed=0, episodes=4, steps=None).moments:
        if moment.action is not None:
            assert resumed.predict(moment.observation, moment.state, deterministic=True)[0] == moment.action


def test_a_minibatch_is_seen_as_it_was_when_the_agent_acted():
    agent = recalling("pqn", learning_rate=0, num_envs=3, memory_steps=16, rollout_steps=32, observation_scaling="none")
    agent.learn(3 * 34).abandon_episode()  # so that runs begin within episodes, and one episode is cut short
    agent.learn(3 * 30)
    pqn, (online,), steps = agent.run.learner.algorithm, agent.run.progress.policy.state, agent.run.progress.store.steps
    obs, past, noted = flattened((steps.obs, pqn.as_seen(online.params, steps)[1], steps.extras[0]))
    for places in pqn.minibatches(jax.random.key(0), 32, 3):
        seen = pqn.relive(online.params, obs[places], jax.tree.map(lambda rows, at=places: rows[at], past))
        assert_allclose(pqn.q(online.params, seen).max(axis=-1), noted[places], atol=1e-6)
    assert np.ptp(noted) > 1e-3


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3), st.integers(0, 99))
def test_minibatches_hold_each_step_once_in_runs_of_one_copy(length, runs, copies, seed):
    pqn, steps = PQN(memory="gru", memory_steps=length, batch_size=length * runs), length * runs
    places = np.array(pqn.minibatches(jax.random.key(seed), steps, copies))
    assert sorted(places.ravel()) == list(range(steps * copies))
    assert (np.diff(places.reshape(-1, length)) == copies).all()


def test_the_unit_is_chos_with_a_reset_at_each_end():
    gru, rng = GRU(Torso(hidden_sizes=()), size=2, span=8), np.random.default_rng(0)
    obs, memory, ended = rng.normal(size=(5, 3)), rng.normal(size=(5, 3)), np.arange(5) == 2
    params = jax.tree.map(lambda w: rng.normal(size=w.shape), gru.init(jax.random.key(0), obs, memory, ended))
    weights, h, expected = params["params"], memory[0, :2], []
    for x, last_action, over in zip(obs, memory[:, 2:], ended, strict=True):
        wx = np.append(x, last_action) @ weights["Dense_0"]["kernel"] + weights["Dense_0"]["bias"]
        uh = h @ weights["kernel"]
        z, r = expit(wx[:2] + uh[:2] + weights["lasting"]), expit(wx[2:4] + uh[2:4])
        h = z * h + (1 - z) * np.tanh(wx[4:] + r * uh[4:])
        expected.append(np.append(h, x))
        h = h * (not over)
    assert_allclose(gru.apply(params, obs, memory, ended), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ppo", {"memory": "gru", "frame_stack": 2}, "takes the place of a frame stack"),
        ("pqn", {"memory": "gru", "memory_steps": 48}, "memory_steps=48 must divide"),
        ("ppo", {"memory": "gru", "critic_speed": 2}, "critic_speed has no effect"),
        ("pqn", {"memory_size": 8}, "unless memory='gru'"),
        ("ppo", {"memory": "lstm"}, "gru"),
        ("dqn", {"memory": "gru"}, "memory"),
        ("crossq", {"tau": 0.1}, "tau"),
        ("crossq", {"batch_size": 1}, "2 or more"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, options, message):
    with pytest.raises(steersman.UsageError, match=message):
        steersman.Agent(name, Delayed(discrete=name != "crossq"), **options)


def test_each_part_of_the_last_action_is_remembered():
    actions = gymnasium.spaces.Tuple([gymnasium.spaces.MultiDiscrete([3, 4]), Box(-2, 2, (1,))])
    agent = steersman.Agent("ppo", observation_space=Box(-1, 1, (2,)), action_space=actions, **GRU_OPTIONS)
    (choices, number), state = agent.predict(np.zeros((20, 2)))
    assert choices.max() > 1
    assert_allclose(state[:, 8:], np.hstack([np.eye(3)[choices[:, 0]], np.eye(4)[choices[:, 1]], number / 2]), 1e-6)


def test_pqn_in_a_loop_of_your_own_needs_the_next_masks():
    agent = steersman.Agent("pqn", observation_space=Box(-1, 1, (2,)), action_space=Discrete(3), hidden_sizes=[])
    assert agent.act(np.zeros(2), action_masks=[0, 1, 0]) == 1
    with pytest.raises(steersman.UsageError, match="target needs those of next_observation"):
        agent.observe(0, np.zeros(2), False, False)


def test_a_memory_of_another_shape_is_refused():
    with pytest.raises(steersman.UsageError, match="state has shape"):
        recalling("ppo").predict(SHOWN[0], np.zeros((1, 10)))


@pytest.mark.parametrize("batches", [0, 100_000])
def test_batch_renormalisation_is_ioffes(batches):
    x = np.float32([[1, 0], [3, 20]])  # means 2 and 10, spreads 1 and 10
    running = {"mean": np.float32([0, 0]), "variance": np.float32([4, 1]), "batches": np.int32(batches)}
    variables = {"params": {"scale": np.float32([1, 2]), "bias": np.float32([0, 1])}, "batch_stats": running}
    y, left = BatchRenorm().apply(variables, x, mutable="batch_stats")
    # Settled, the first unit is standardised by its running statistics. The second meets the limits r = 3 and d = 5.
    assert_allclose(y, [[0.5, 5], [1.5, 17]] if batches else [[-1, -1], [1, 3]], atol=1e-3)
    assert_allclose([left["batch_stats"][name] for name in ("mean", "variance")], [[0.02, 0.1], [3.97, 1.99]], 1e-6)
    assert_allclose(BatchRenorm().apply(variables, x[0]), [0.5, 1], atol=1e-3)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train, momentum=0.5)(x)


def test_crossq_renews_the_statistics_of_a_users_network_and_they_are_among_its_weights():
    options = {"network": Normalised(), "hidden_sizes": [4], "observation_scaling": "none", "warmup_steps": 50}
    agent, other = (steersman.Agent("crossq", Aim(offset=7), seed=seed, **options) for seed in range(2))
    weights = agent.learn(120).get_weights()
    means = [array for name, array in weights.items() if name.endswith("BatchNorm_0.mean")]
    assert_allclose(np.concatenate(means, axis=None), [7] * 3, atol=0.3)  # of the actor and the twins
    other.set_weights(weights)
    assert other.q_value([7.5], [0.1]) == agent.q_value([7.5], [0.1])
    with pytest.raises(steersman.UsageError, match="keeps batch_stats, which sac does not renew"):
        steersman.Agent("sac", Aim(), **options)
