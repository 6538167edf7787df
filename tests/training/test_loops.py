"""What reaches the environment and what reaches replay, in the host loop, the compiled loop and a user's own."""

import re
import signal

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from toys import LINE, SMALL, UNIT, Aim, Counter, assert_same_run, drawn, rows, small, weights

import steersman
from steersman import NonFiniteError, UsageError, extend
from steersman.envs.task import Outcome, Task
from steersman.run import compiled_loop, stepper


class CounterTask(Task):
    """`toys.Counter` in JAX, without a time limit unless one is set, and with a NaN at the count `bad`."""

    horizon: int = 3
    bad_reward: int = -1
    bad_observation: int = -1
    observation_space, action_space = LINE, UNIT

    def reset(self, key):
        return jnp.zeros(1), jnp.where(self.bad_observation == 0, jnp.nan, jnp.zeros(1))

    def step(self, key, state, action):
        count = state + 1
        reward = jnp.where(count[0] == self.bad_reward, jnp.nan, 1.0)
        return count, Outcome(jnp.where(count == self.bad_observation, jnp.inf, count), reward, terminated=False)


def in_a_dict(env):
    return gymnasium.wrappers.TransformObservation(env, lambda count: {"count": count}, Dict(count=LINE))


@pytest.mark.parametrize("make", [Counter, lambda: in_a_dict(Counter()), CounterTask])
def test_stored_pairs_survive_resets_and_reused_arrays(make):
    agent = small(make(), gamma=0.9).learn(10)
    batch = drawn(agent)
    assert rows(batch.obs, batch.next_obs, batch.discount) == {(0, 1, 0.9), (1, 2, 0.9), (2, 3, 0.9)}
    assert agent.episodes["length"].tolist() == [3, 3, 3]
    assert agent.episodes["step"].tolist() == [3, 6, 9]


@pytest.mark.parametrize(("terminated", "truncated", "discount"), [(0, 1, 0.9), (1, 0, 0), (1, 1, 0)])
def test_only_termination_stops_the_bootstrap(terminated, truncated, discount):
    agent = small(gamma=0.9)
    agent.act([1.0])
    agent.observe(1.0, [5.0], terminated, truncated)
    agent.act([7.0])
    batch = drawn(agent)
    assert rows(batch.obs, batch.reward, batch.discount, batch.next_obs) == {(1, 1, discount, 5)}


@pytest.mark.parametrize("give", [lambda env: env, lambda env: lambda: env])
def test_the_budget_is_exact_and_no_reset_follows_the_last_step(give, tmp_path):
    env = Counter()
    small(give(env)).learn(99, out=tmp_path)
    assert (len(env.actions), env.resets) == (99, 33)


def test_a_users_loop_equals_the_host_loop():
    looped, agent, env = small(Counter()).learn(20), small(), Counter()
    observation, _ = env.reset()
    for _ in range(20):
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        agent.observe(reward, observation, terminated, truncated)
        if truncated:
            observation, _ = env.reset()
    np.testing.assert_array_equal(weights(agent), weights(looped))


@pytest.mark.heavy
def test_the_compiled_loop_agrees_with_the_host_loop():
    """For as long as the many updates of imagination have not magnified the differences of rounding."""
    compiled, host = (steersman.Agent("per-naf2", "awake", seed=1, loop=loop).learn(7) for loop in ("compiled", "host"))
    assert len(host.episodes["step"]) > 1
    for name, column in host.episodes.items():
        np.testing.assert_allclose(compiled.episodes[name], column, atol=5e-3)


@pytest.mark.parametrize(
    ("make", "loop"),
    [
        (lambda: "awake", "CompiledLoop"),
        (lambda: gymnasium.make("steersman/awake"), "CompiledLoop"),
        (lambda: gymnasium.Wrapper(steersman.make("awake")), "HostLoop"),
    ],
)
def test_the_loop_and_the_preset_follow_from_the_environment(make, loop):
    agent = steersman.Agent("per-naf2", make()).learn(0)
    assert (type(agent.run.loop).__name__, agent.summary()["preset"]) == (loop, "steering")


@pytest.mark.parametrize("make", [Aim, CounterTask])
def test_learning_in_pieces_equals_learning_at_once(make):
    assert_same_run(small(make()).learn(77).learn(123), small(make()).learn(200))


def test_replay_holds_what_was_seen_and_what_was_applied():
    agent = small(action_space=Box(0, 10, (1,)))
    agent.act([1.0])
    agent.observe(0.0, [2.0], False, False, action=[7.5])
    agent.act([3.0])  # read afresh
    agent.observe(0.0, [4.0], False, False, action=[0.0])
    agent.act([4.0])
    agent.abandon_episode()
    agent.act([8.0])
    agent.observe(5.0, [9.0], True, False, action=[10.0])
    batch = drawn(agent)
    assert rows(batch.obs, batch.action, batch.next_obs) == {(1, 0.5, 2), (3, -1, 4), (8, 1, 9)}
    assert (agent.steps, agent.episodes["length"].tolist(), agent.episodes["return"].tolist()) == (3, [1], [5])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (([1.0], 0.0, False, {}), "must return"),
        (([1.0], 0.0, False, False, None), "must return"),
        (([1.0], [0.0, 1.0], False, False, {}), "reward must be one number"),
        (([1.0], 0.0, False, False, {"rms": [1, 2]}), "rms"),
        (([1.0, 2.0], 0.0, False, False, {}), r"shape \(2,\)"),
    ],
)
def test_a_malformed_answer_is_named_and_never_stored(answer, message):
    env = Counter()
    env.step = lambda action: answer
    agent = small(env)
    with pytest.raises(UsageError, match=message):
        agent.learn(1)
    assert (agent.steps, agent.run.progress.store.ring.size) == (0, 0)


def test_an_environment_that_was_used_in_between_starts_a_new_episode():
    env = Counter()
    agent = small(env).learn(2)
    env.reset(seed=0)
    batch = drawn(agent.learn(1))
    assert rows(batch.obs, batch.next_obs) == {(0, 1), (1, 2)}


def test_observe_needs_an_act_before_it():
    with pytest.raises(UsageError, match="Call act"):
        small().observe(0.0, [1.0], False, False)


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: Counter({7: lambda: {"reward": np.nan}}), "reward"),
        (lambda: Counter({7: lambda: {"observation": np.array([np.inf])}}), "observation"),
        (lambda: Counter({7: lambda: {"observation": np.array([1e300])}}), "observation"),
        (lambda: in_a_dict(Counter({7: lambda: {"observation": np.array([np.nan])}})), r"observation\['count'\]"),
        (lambda: CounterTask(horizon=99, bad_reward=7), "reward"),
        (lambda: CounterTask(horizon=99, bad_observation=7), "observation"),
    ],
)
def test_a_non_finite_answer_is_named_and_never_stored(make, field):
    agent = small(make())
    with pytest.raises(NonFiniteError, match=f"The {field} at step 7 "):
        agent.learn(20)
    progress = agent.run.progress
    assert (agent.steps, progress.store.ring.size, progress.policy.scalers.returns.count) == (6, 6, 6)
    assert np.isfinite(weights(agent.learn(5))).all()


def test_a_non_finite_first_observation_is_named():
    agent = small(CounterTask(bad_observation=0))
    with pytest.raises(NonFiniteError, match="The observation at step 1 "):
        agent.learn(5)
    assert agent.run.sound()


@pytest.mark.parametrize("make", [Counter, CounterTask])
def test_divergence_stops_the_run_before_a_nan_is_applied_or_saved(make, tmp_path):
    env = make()
    with pytest.raises(NonFiniteError, match=r"(loss|action) at step \d+ .* lower learning_rate"):
        small(env, learning_rate=9e29, warmup_steps=4).learn(50, out=tmp_path, checkpoint_every=4)
    assert np.isfinite(getattr(env, "actions", 0)).all()
    assert steersman.load(tmp_path).steps == 4


def test_a_failing_machine_loses_no_step(tmp_path):
    def time_out():
        raise TimeoutError

    agent = small(Counter({5: time_out}))
    with pytest.raises(TimeoutError):
        agent.learn(20, out=tmp_path)
    assert steersman.load(tmp_path).steps == 4
    batch = drawn(agent.learn(3))
    assert rows(batch.obs, batch.next_obs) == {(0, 1), (1, 2), (2, 3)}


@pytest.mark.parametrize(("presses", "steps"), [(1, 5), (2, 4)])
def test_ctrl_c_finishes_the_step_unless_pressed_twice_and_saves(presses, steps, tmp_path):
    def interrupt():
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        return {}

    agent = small(Counter({5: interrupt}))
    with pytest.raises(KeyboardInterrupt):
        agent.learn(20, out=tmp_path)
    assert steersman.load(tmp_path).steps == steps
    batch = drawn(agent.learn(2))
    assert rows(batch.obs, batch.next_obs) == {(0, 1), (1, 2), (2, 3)}


@pytest.mark.parametrize(("make", "function"), [(Counter, stepper.packed_call), (CounterTask, compiled_loop.run_chunk)])
def test_numbers_change_without_a_new_trace(make, function):
    small(make()).learn(4)
    traces = function._cache_size()
    small(make(), seed=5, updates_per_step=1000, learning_rate=1e-5, exploration=0.3, gamma=0.5).learn(2)
    assert function._cache_size() == traces > 0


def test_warm_up_acts_uniformly_and_learns_nothing():
    env = Counter()
    agent = steersman.Agent("per-naf2", env, warmup_steps=600, exploration=0.0, **SMALL)
    before = weights(agent)
    np.testing.assert_array_equal(weights(agent.learn(600)), before)
    assert np.histogram(env.actions, 4, (-1, 1))[0] == pytest.approx([150] * 4, abs=40)


def test_the_compiled_loop_never_copies_the_replay():
    """A copy would make each step as slow as the replay is large."""
    agent = small(CounterTask(), replay_capacity=4112).learn(1)
    inner, loop = agent.run, agent.run.loop
    world = compiled_loop.World(*jax.device_put((loop._episodes, inner.fresh, inner.seeds)))
    code = compiled_loop.run_chunk.lower(inner.learner, loop._task, inner.progress, world, np.int32(1)).compile()
    large = re.findall(r"= \w+\[(?:4112|8227|257,16)\b\S* ([\w-]+)\(", code.as_text())
    assert "parameter" in large
    assert "copy" not in large


class Still(extend.Algorithm):
    needs: extend.Replay = extend.Replay(batch_size=2, replay_capacity=8)

    def init(self, key, obs):
        return {"count": 0}

    def first_carry(self):
        return 0.0

    def act(self, state, key, obs, carry, clock):
        return extend.Choice(jnp.zeros(1), carry)

    def update(self, state, key, batch, clock):
        return state, extend.Report(jnp.float32(0))


@pytest.mark.parametrize("loop", ["host", "compiled"])
@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("act", extend.Choice(np.zeros(1), np.int32(1)), r"carry begins as float32\[1\] but becomes int32\[1\]"),
        ("act", extend.Choice(np.zeros(1), np.zeros(2)), r"carry begins as float32\[1\] but becomes float32\[1, 2\]"),
        ("update", ({"count": 0.5}, extend.Report(0.0)), r"state count begins as int32\[\] but becomes float32\[\]"),
        ("update", ({}, extend.Report(0.0)), r"state count begins as int32\[\] but becomes nothing"),
    ],
)
def test_an_algorithm_that_changes_the_form_of_what_it_keeps_is_refused(loop, method, result, message):
    extend.register_agent("changing", type("Changing", (Still,), {method: lambda *_: result}))
    with pytest.raises(UsageError, match=message):
        steersman.Agent("changing", "Pendulum-v1", loop=loop).learn(1)


def test_the_64_bit_mode_is_refused():
    with jax.enable_x64(True), pytest.raises(UsageError, match="JAX_ENABLE_X64"):
        small(Counter())
