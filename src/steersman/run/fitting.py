"""Fitting an algorithm to an environment's spaces, or refusing it."""

import flax.errors
import flax.linen as nn
import jax
from gymnasium import Space

from steersman.agents.registry import AGENTS
from steersman.core.algorithm import Algorithm
from steersman.envs.actions import MOST_COMBINATIONS, ActionMap
from steersman.envs.pictures import Layout
from steersman.envs.spaces import blank_frame, is_image
from steersman.errors import UsageError
from steersman.networks.normalization import STATISTICS
from steersman.networks.torso import CONVOLUTIONAL, Torso
from steersman.replay.replay import Replay
from steersman.run.settings import defaults


def fit(agent: str, algorithm: Algorithm, observation_space: Space, action_space: Space, env_name: str) -> Algorithm:
    """`algorithm` for these spaces, if it can handle them."""
    actions = ActionMap(action_space, algorithm.handles).form
    if actions.kind not in algorithm.handles:
        kinds = {name: defaults(name).algorithm.handles for name in list(AGENTS)}
        able = ", ".join(name for name, own in kinds.items() if ActionMap(action_space, own).form.kind in own)
        limit = f", with at most {MOST_COMBINATIONS:,} combinations" * (
            "discrete" in algorithm.handles and bool(actions.counts)
        )
        needed = f"{' or '.join(algorithm.handles)} actions{limit}"
        raise UsageError(f"{agent} needs {needed}, but {env_name} has {action_space}. Use one of: {able}.")
    image, frame, stack = is_image(observation_space), blank_frame(observation_space), algorithm.needs.frame_stack
    if image and algorithm.scaling.observation_scaling != "none":
        raise UsageError("observation_scaling has no effect on images, which are divided by 255. Leave it out.")
    layout = Layout.of(observation_space) if algorithm.torso.network in CONVOLUTIONAL else Layout()
    if algorithm.joins_action and not algorithm.torso.hidden_sizes:
        raise UsageError(
            f"{agent} needs a hidden layer, or its best action is the same in every state. Set hidden_sizes."
        )
    torso = algorithm.torso.replace(pictures=layout.shapes, frames=stack if layout.pictures else 1).fit(
        image, frame.size * stack
    )
    if isinstance(torso.network, nn.Module):
        shape = (1, *frame.shape[:2], frame[0, 0].size * stack) if image else (1, frame.size * stack)
        _check_module(torso, shape, agent, algorithm.keeps_statistics)
    scaling = algorithm.scaling.replace(layout=layout).fit(observation_space)
    if torso.network == "fourier":  # whose waves span ±1
        scaling = scaling.replace(maybe_binary=())
    needs = algorithm.needs.replace(layout=layout) if isinstance(algorithm.needs, Replay) else algorithm.needs
    return algorithm.replace(actions=actions, needs=needs, scaling=scaling, torso=torso)


class _Encoder(nn.Module):
    torso: Torso

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        return self.torso.encode(obs)


def _check_module(torso: Torso, shape: tuple[int, ...], agent: str, keeps_statistics: bool) -> None:
    module = _Encoder(torso)
    try:
        variables = jax.eval_shape(module.init, jax.random.key(0), jax.ShapeDtypeStruct(shape, "float32"))
        jax.eval_shape(module.apply, variables, jax.ShapeDtypeStruct(shape, "float32"))
    except (flax.errors.FlaxError, TypeError, ValueError) as error:
        raise UsageError(
            f"Your network fails on a batch of shape {shape}: {error}. It must take that one argument, "
            "with `train` if it has batch statistics, and have no randomness of its own."
        ) from error
    if others := set(variables) - {"params", *[STATISTICS] * keeps_statistics}:
        raise UsageError(
            f"Your network keeps {', '.join(others)}, which {agent} does not renew. "
            f"Try LayerNorm, or crossq, which renews {STATISTICS}."
        )
