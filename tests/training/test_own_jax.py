"""A user's own JAX code beside an agent."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import steersman

PROGRAM = """
import sys
import gymnasium, jax, numpy as np, steersman

jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0) if sys.argv[1] == "eager" else None
before = dict(jax.config.values)


def inside(x):
    return x + 1


def afterwards(x):
    return x * 2


def elsewhere(x):
    return x * 3


env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: float(jax.jit(inside)(r)))
steersman.Agent("dqn", env, hidden_sizes=[2], replay_capacity=256).learn(3)
jax.jit(afterwards)(1.0)
print(*(name for name, value in before.items() if jax.config.values[name] != value))
jax.config.update("jax_compilation_cache_dir", "own")
jax.jit(elsewhere)(1.0)
"""


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")
@pytest.mark.parametrize(("threshold", "in_their_cache"), [("default", set()), ("eager", {"jit_elsewhere"})])
def test_only_our_code_is_in_our_cache_and_their_settings_stay(threshold, in_their_cache, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    variables["XDG_CACHE_HOME"] = str(tmp_path)
    changed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, threshold], cwd=tmp_path, env=variables, text=True
    )
    ours, theirs = ({path.name.split("-")[0] for path in tmp_path.glob(f"{at}/jit*")} for at in ("steersman/*", "own"))
    assert {"jit_init", "jit_act", "jit_hand_over"} <= ours
    assert not {"jit_inside", "jit_afterwards", "jit_elsewhere"} & ours
    assert (theirs, changed.split()) == (in_their_cache, ["jax_cpu_enable_async_dispatch"])


@pytest.mark.parametrize("loop", ["compiled", "host"])
def test_64_bits_are_refused_whenever_they_are_turned_on(loop):
    agent = steersman.Agent("dqn", "CartPole-v1", hidden_sizes=[2], replay_capacity=256, loop=loop).learn(2)
    observation = np.zeros(4, np.float32)
    for use in (lambda: agent.learn(1), lambda: agent.predict(observation), lambda: agent.evaluate(1)):
        with jax.enable_x64(True), pytest.raises(steersman.UsageError, match="64-bit mode is on"):
            use()
    episodes = agent.learn(60).episodes
    assert episodes["length"].cumsum().tolist() == episodes["step"].tolist()  # so the refusals cost no episode
    with jax.enable_x64(True), pytest.raises(steersman.UsageError, match="64-bit mode is on"):
        agent.act(observation)
