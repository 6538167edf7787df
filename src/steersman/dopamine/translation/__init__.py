"""From the bindings in force to the name and the options of one of our agents."""

import math
import re
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space

from steersman.dopamine.config import Arguments, Config, Options
from steersman.dopamine.gin_files import Reference
from steersman.dopamine.translation.agents import RENAMED, Kind
from steersman.dopamine.translation.networks import is_whole
from steersman.dopamine.translation.optimizers import optimizer
from steersman.dopamine.translation.whole_networks import whole_network
from steersman.envs.spaces import is_image
from steersman.errors import UsageError
from steersman.networks.torso import CONVOLUTIONAL

# The options beyond RENAMED that an error of ours may name, by the parameter that sets them.
BEHIND = {
    **dict.fromkeys(("max_capacity", "replay_capacity"), "replay_capacity"),
    **{"vmin": "v_min", "vmax": "v_max", "min_vals": "observation_low", "max_vals": "observation_high"},
    **{"network": "network", "fourier_basis_order": "fourier_order", "num_layers": "hidden_sizes"},
    **{"update_period": "rollout_steps", "num_selected_experts": "top_k", "num_experts": "num_experts"},
    **{"expert_type": "big_experts", "routing_type": "tokens", "loss_fns": "balance_load"},
}


def translate(kind: Kind, agent: Arguments, observations: Any, actions: Any) -> tuple[str, Options]:
    """The name and the options of the agent of ours that does what the bindings ask of Dopamine's."""
    shape = agent["observation_shape"]
    if shape and observations.shape and math.prod(shape) != math.prod(observations.shape):
        raise agent.error(
            "observation_shape",
            f"observation_shape is {shape}, but the environment gives {observations.shape}. Leave it out.",
        )
    for dtype in ("uint8",) if is_image(observations) else ("float32", "float64"):
        agent.settle("observation_dtype", dtype)
    _check_preprocessing(agent, is_image(observations))
    name, options = kind.translate(agent, actions)
    if is_whole(options["network"]) and isinstance(actions, Discrete):
        options["network"] = whole_network(agent, observations, int(actions.n), options)
    return name, {"observation_scaling": "none", "scale_rewards": False, **optimizer(agent), **options}


def sees_images(kind: Kind, agent: Arguments, actions: Space, shape: tuple[int, ...]) -> bool:
    """For an agent with no environment to ask. Dopamine's networks decide it, and for the user's own the dtype does."""
    network, dtype = kind.translate(agent, actions)[1]["network"], agent["observation_dtype"]
    if isinstance(network, str):
        return network in CONVOLUTIONAL
    pixels = "epsilon_fn" in agent if dtype is None else np.dtype(dtype) == np.uint8  # the default of Q-agents alone
    return pixels and len(shape) in (2, 3) and min(shape[:2]) > 1


def traced_back(error: UsageError, agent_name: str) -> UsageError:
    """An error about our options, with the bindings that set them."""
    config, words = Config.current, set(re.findall(r"\w+", str(error)))
    causes = [
        f"\n  {binding.place}: {binding.key} sets {option}"
        for key, binding in config.bindings.items()
        for option in {RENAMED.get(binding.parameter), BEHIND.get(binding.parameter)} & words
        if key in config.read
    ]
    return UsageError(f"Cannot make {agent_name}: {error}{''.join(causes)}")


def _check_preprocessing(agent: Arguments, image: bool) -> None:
    """Images are divided by 255 in any case, and vectors are left alone."""
    fitting = Reference("preprocess_atari_inputs" if image else "identity_preprocess_fn")
    if agent.get("preprocess_fn") not in (None, fitting):
        raise agent.error(
            "preprocess_fn",
            f"preprocess_fn can only be None or {fitting} here. Put other preprocessing in your create_environment_fn.",
        )
