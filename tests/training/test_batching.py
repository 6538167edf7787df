"""Acting between updates and handing the steps over later, against one whole call for each step."""

import copy
import re
import signal
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Aim, Peephole, assert_same_run

import steersman
from steersman import extend
from steersman.agents.a2c import A2C
from steersman.run import batching
from steersman.run.one_kernel import in_one_kernel
from steersman.run.stepper import Stepper

pytestmark = pytest.mark.heavy

NARROW = {"hidden_sizes": (8,), "batch_size": 8}
REPLAY = {**NARROW, "replay_capacity": 64, "warmup_steps": 10, "update_every": 4}


def cartpole():
    return gymnasium.Wrapper(gymnasium.make("CartPole-v1"))


class Overruling(gymnasium.Wrapper):
    """Takes its own action at every third step, and loses a life at every fifth."""

    def __init__(self):
        super().__init__(cartpole())
        self.steps = 0

    def step(self, action):
        self.steps += 1
        *answer, _ = self.env.step(action := action if self.steps % 3 else 0)
        return *answer, {"applied_action": action, "life_lost": self.steps % 5 == 0}


def idling():
    """Its copies spend a step on each reset."""
    return gymnasium.wrappers.vector.ClipReward(gymnasium.make_vec("CartPole-v1", 2, "sync"), -9, 9)


@pytest.mark.parametrize(
    ("name", "make", "options"),
    [
        ("dqn", Peephole, {**REPLAY, "prioritized": True, "n_step": 2, "frame_stack": 2, "network": "mlp"}),
        ("naf", Aim, {**REPLAY, "update_every": 3, "num_envs": 2}),
        ("dqn", Overruling, {**REPLAY, "n_step": 2}),
        ("ppo", cartpole, {**NARROW, "memory": "gru", "rollout_steps": 16, "memory_steps": 4, "epochs": 1}),
        ("a2c", idling, {"hidden_sizes": (8,), "rollout_steps": 5}),
        ("reinforce", Aim, {"hidden_sizes": (8,)}),
    ],
)
def test_batches_learn_what_single_steps_do(name, make, options):
    batched = steersman.Agent(name, make() if make is idling else make, **options).learn(120)
    with mock.patch("steersman.run.run.stepper_for", Stepper):
        single = steersman.Agent(name, make() if make is idling else make, **options).learn(120)
    assert isinstance(batched.run._stepper, batching.BatchingStepper)
    assert isinstance(single.run._stepper, Stepper)
    assert batched.run.progress.metrics[0] == single.run.progress.metrics[0] > 5  # updates
    for ours, theirs in zip(*(jax.tree.leaves(agent.run.progress) for agent in (batched, single)), strict=True):
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def unbroken():
    return steersman.Agent("dqn", cartpole, **REPLAY).learn(60)


@given(st.sets(st.integers(1, 59), max_size=6))
def test_a_hand_over_at_any_step_changes_no_bit(unbroken, cuts):
    agent = steersman.Agent("dqn", cartpole, **REPLAY)
    for cut in sorted({*cuts, 60}):
        assert agent.learn(cut - agent.steps).run.progress.store.ring.size == cut
    assert_same_run(agent, unbroken)


def test_steps_are_handed_over_only_for_an_update_or_when_the_rows_are_full():
    agent, counts = steersman.Agent("dqn", cartpole, **REPLAY | {"warmup_steps": 500}).learn(1), []

    def counted(*arguments, hand_over=batching.hand_over):
        counts.append(arguments[-2])
        return hand_over(*arguments)

    with mock.patch.object(batching, "hand_over", counted):
        agent.learn(539)
    rows = len(agent.run._stepper._rows)
    assert agent.run.progress.metrics[0] == 10
    assert (counts[:2], len(counts) - counts.count(rows)) == ([rows, rows], 10)
    assert agent.run.progress.store.ring.size == 64


def test_ctrl_c_while_an_agent_is_read_loses_nothing(unbroken):
    agent = steersman.Agent("dqn", cartpole, **REPLAY).learn(22)

    def interrupted(*arguments, hand_over=batching.hand_over):
        kept = hand_over(*arguments)
        signal.raise_signal(signal.SIGINT)
        return kept

    with mock.patch.object(batching, "hand_over", interrupted), pytest.raises(KeyboardInterrupt):
        agent.get_weights()
    assert_same_run(agent.learn(38), unbroken)


def test_a_copy_of_an_agent_is_refused(unbroken):
    with pytest.raises(steersman.UsageError, match="save"):
        copy.deepcopy(unbroken)


class Eager(extend.Rollout):
    """May teach at other times than its base says."""


class OnEager(A2C):
    needs: Eager = Eager()


def test_a_hand_over_never_copies_the_replay():
    stepper = steersman.Agent("dqn", cartpole, **REPLAY | {"replay_capacity": 4112, "prioritized": True}).run._stepper
    lowered = batching.hand_over.lower(stepper._acting[0], *stepper._kept, stepper._rows, np.int32(1))
    large = re.findall(r"= \w+\[(?:4112|8227|257,16)\b\S* ([\w-]+)\(", lowered.compile().as_text())
    assert "parameter" in large
    assert "copy" not in large


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("sac", Aim, {}),
        (OnEager, Aim, {}),
        ("dqn", cartpole, {"num_envs": 4}),
        ("dqn", "catch", {}),
        ("per-naf2", "awake", {"update_every": 2}),
    ],
)
def test_an_update_at_each_step_a_users_feed_images_and_imagination_keep_the_single_call(name, env, options):
    assert isinstance(steersman.Agent(name, env, hidden_sizes=(8,), **options).run._stepper, Stepper)


@pytest.mark.parametrize(
    ("function", "expected", "whole"),
    [
        (lambda x: jnp.tanh(x[0] @ x), lambda x: np.tanh(x[0] @ x), True),
        (lambda x: x.ravel() @ x.ravel(), lambda x: np.sum(x * x), False),
        (lambda x: x @ x, lambda x: x @ x, False),
        (lambda x: jnp.sort(x[0]), lambda x: np.sort(x[0]), False),
        (lambda x: jax.jit(jnp.sum)(x * x), lambda x: np.sum(x * x), False),
    ],
)
def test_only_what_xla_writes_out_itself_becomes_one_kernel(function, expected, whole):
    x = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    code = jax.jit(lambda x: in_one_kernel(function, x)).lower(x).compile()
    np.testing.assert_allclose(code(x), expected(x), rtol=1e-4, atol=1e-4)
    assert ("xla_cpu_small_call" in code.as_text()) == whole
