import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from toys import assert_same_run

import steersman
from steersman.extend import Clock, Outcome, Task

pytestmark = pytest.mark.heavy


class Reach(Task):
    """A point that moves by the action, and is seen beside its goal. It is done within `near` of that."""

    horizon = 4
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-2, 2, (1,))
    spread: float = 1.0
    near: float = 0.0

    def reset(self, key):
        state = jnp.array([0.0, 1.0]) + self.spread * jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return state, state

    def step(self, key, state, action):
        state = state.at[0].add(action[0])
        miss = abs(state[0] - state[1])
        return state, Outcome(state, -(miss**2), miss < self.near, info={"rms": miss})


def new(task=None, **options):
    return steersman.Agent(
        "apg", task or Reach(), **{"hidden_sizes": [8], "rollout_steps": 3, "goal_size": 1} | options
    )


@pytest.mark.parametrize(
    ("objective", "near", "loss", "slope"),
    [
        # The move m leaves the misses 1 − m, 1 − 2m and 1 − 3m, whose weights are 1, ½ and ¼.
        ("return", 0, 1.75 / 3, -2 * (1 + 1 + 0.75) / 3),
        ("return", 2, 1 / 3, -2 / 3),
        ("log-rms", 2, 1.75 * np.log(2) / 3, -(1 + 1 + 0.75) / 2 / 3),
    ],
)
def test_an_update_follows_the_exact_gradient(objective, near, loss, slope):
    floor = {"rms_floor": 1} if objective == "log-rms" else {}
    plain = {"_rule": "sgd", "_momentum": 0, "learning_rate": 1, "max_grad_norm": 0, "hidden_sizes": []}
    session = new(Reach(spread=0, near=near), objective=objective, gamma=0.5, **plain, **floor).run
    update = jax.jit(type(session.learner.algorithm).update)
    state, report = update(
        session.learner.algorithm, session.progress.policy.state, jax.random.key(0), None, Clock(0, 0)
    )
    # No input has a size yet, so the move is 2·tanh(bias), and the bias starts at 0.
    (bias,) = (leaf for leaf in jax.tree.leaves(state.actor.params) if leaf.shape == (1,))
    assert (float(report.loss), bias.item()) == pytest.approx((loss, -2 * slope), rel=1e-5)


def test_it_learns_resumes_exactly_and_plays_without_its_task(tmp_path):
    agent = new(learning_rate=0.02).learn(301)
    agent.save(tmp_path / "agent")
    assert_same_run(steersman.load(tmp_path / "agent", env=Reach()).learn(99), agent.learn(99))
    alone = steersman.load(tmp_path / "agent")
    np.testing.assert_allclose(alone.predict([[0, 1], [0.5, 0.2]], deterministic=True)[0], [[1], [-0.3]], atol=0.1)


def test_the_host_loop_takes_the_same_updates_whatever_the_copies():
    options = {"frame_stack": 2, "update_every": 2}
    one, two = new(**options).learn(40), new(loop="host", num_envs=2, **options).learn(40)
    assert [agent.run.progress.policy.state.actor.moments.count for agent in (one, two)] == [20, 20]
    np.testing.assert_allclose(*(agent.predict([0, 1])[0] for agent in (one, two)), atol=1e-4)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (lambda: wrappers.TimeLimit(steersman.make("fel"), 5), {}, "pure-JAX task"),
        ("CartPole-v1", {}, "needs continuous actions"),
        ("fel", {"goal_size": 3}, "has only 4 numbers"),
        ("fel", {"objective": "log-rms"}, "needs a task that reports"),
        ("fel", {"rollout_steps": 1, "gamma": 0.5}, "gamma has no effect"),
        ("fel", {"rms_floor": 1}, "has no effect"),
        ("fel", {"scale_rewards": True}, "Unknown apg option"),
    ],
)
def test_what_it_cannot_do_is_refused(env, options, message):
    with pytest.raises(steersman.UsageError, match=message):
        steersman.Agent("apg", env, **options).learn(1)


def test_it_solves_most_trials_of_ares():
    assert steersman.Agent("apg", "ares", anneal_steps=6000).learn(6000).evaluate(100)["solved"] > 0.6
