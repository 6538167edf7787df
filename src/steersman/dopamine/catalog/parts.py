"""Dopamine's optimisers, replay buffers, constants and networks."""

import math
from typing import Annotated

from pydantic import Field

from steersman.dopamine.catalog.entries import (
    REQUIRED,
    Configurable,
    Parameters,
    agent_modules,
    in_dopamine,
    layers,
)
from steersman.options import Count, NonNegative, Positive, Real, Share

TF_TRAIN = ("tf.train", "tf.compat.v1.train")
RATE: Parameters = {"learning_rate": (NonNegative, REQUIRED)}
BETAS: Parameters = {"beta1": (Annotated[Share, Field(lt=1)], 0.9), "beta2": (Annotated[Share, Field(lt=1)], 0.999)}
RMSPROP: Parameters = {"decay": (Share, 0.9), "momentum": (Share, 0.0), "epsilon": (Positive, 1e-10)}
OPTIMIZERS = {
    "create_optimizer": Configurable(
        agent_modules("dqn"),
        {
            **BETAS,
            "name": (str, "adam"),
            "learning_rate": (NonNegative, 6.25e-5),
            "eps": (Positive, 1.5e-4),
            "centered": (bool, False),
            "anneal_learning_rate": (bool, False),
            "anneal_steps": (Count, 1_000_000),
        },
    ),
    "AdamOptimizer": Configurable(
        TF_TRAIN, {**BETAS, "learning_rate": (NonNegative, 1e-3), "epsilon": (Positive, 1e-8)}
    ),
    "RMSPropOptimizer": Configurable(TF_TRAIN, {**RATE, **RMSPROP, "centered": (bool, False)}),
    "MomentumOptimizer": Configurable(TF_TRAIN, {**RATE, "momentum": (Share, REQUIRED)}),
    "GradientDescentOptimizer": Configurable(TF_TRAIN, RATE),
}

OLD_SIZES: Parameters = {"replay_capacity": (Count, 1_000_000), "batch_size": (Count, 32)}
OLD_RING = in_dopamine("tf.replay_memory.circular_replay_buffer", "replay_memory.circular_replay_buffer")
OLD_TREE = in_dopamine("tf.replay_memory.prioritized_replay_buffer", "replay_memory.prioritized_replay_buffer")
REPLAY = {
    "ReplayBuffer": Configurable(
        in_dopamine("jax.replay_memory.replay_buffer"),
        {
            "max_capacity": (Count, 1_000_000),
            "batch_size": (Count, 32),
            "checkpoint_duration": (Count, 4),
            "compress": (bool, True),
        },
    ),
    "PrioritizedSamplingDistribution": Configurable(
        in_dopamine("jax.replay_memory.samplers"),
        {"max_capacity": (Count, 1_000_000), "priority_exponent": (Annotated[NonNegative, Field(le=2)], 1.0)},
    ),
    **{f"{kind}ReplayBuffer": Configurable(OLD_RING, OLD_SIZES) for kind in ("Wrapped", "OutOfGraph")},
    **{f"{kind}PrioritizedReplayBuffer": Configurable(OLD_TREE, OLD_SIZES) for kind in ("Wrapped", "OutOfGraph")},
}

BOUNDS = {
    "CARTPOLE": ((-2.4, -5.0, -math.pi / 12, -2 * math.pi), (2.4, 5.0, math.pi / 12, 2 * math.pi)),
    "ACROBOT": ((-1.0, -1.0, -1.0, -1.0, -5.0, -5.0), (1.0, 1.0, 1.0, 1.0, 5.0, 5.0)),
    "MOUNTAINCAR": ((-1.2, -0.07), (0.6, 0.07)),
}
SIZES = {"CARTPOLE": 4, "ACROBOT": 6, "LUNAR": 8, "MOUNTAINCAR": 2}
CONSTANTS = {
    **{f"gym_lib.{task}_OBSERVATION_SHAPE": (size, 1) for task, size in SIZES.items()},
    **{f"gym_lib.{task}_STACK_SIZE": 1 for task in SIZES},
    **{f"{home}.{task}_OBSERVATION_DTYPE": "float64" for home in ("gym_lib", "jax_networks") for task in SIZES},
    **{f"jax_networks.{task}_MIN_VALS": low for task, (low, _) in BOUNDS.items()},
    **{f"jax_networks.{task}_MAX_VALS": high for task, (_, high) in BOUNDS.items()},
    "sac_agent.IMAGE_DTYPE": "uint8",
    "sac_agent.STATE_DTYPE": "float32",
    "gin.REQUIRED": REQUIRED,
}

JAX_NETWORKS = in_dopamine("jax.networks")
LEGACY = in_dopamine(*(f"discrete_domains.{module}" for module in ("legacy_networks", "gym_lib", "atari_lib")))
LIMITS: Parameters = dict.fromkeys(("min_vals", "max_vals"), (tuple[Real, ...] | None, None))
ORDER: Parameters = {"fourier_basis_order": (Count, 3)}
# TensorFlow's networks for classic control have their task's bounds built in.
LEGACY_DENSE = {
    **dict.fromkeys(("CartpoleDQNNetwork", "CartpoleRainbowNetwork"), "CARTPOLE"),
    **dict.fromkeys(("cartpole_dqn_network", "cartpole_rainbow_network"), "CARTPOLE"),
    **dict.fromkeys(("AcrobotDQNNetwork", "AcrobotRainbowNetwork"), "ACROBOT"),
    **dict.fromkeys(("acrobot_dqn_network", "acrobot_rainbow_network"), "ACROBOT"),
    "MountainCarDQNNetwork": "MOUNTAINCAR",
    "LunarLanderDQNNetwork": "LUNAR",
}
LEGACY_FOURIER = {
    **dict.fromkeys(("CartpoleFourierDQNNetwork", "cartpole_fourier_dqn_network"), "CARTPOLE"),
    **dict.fromkeys(("AcrobotFourierDQNNetwork", "acrobot_fourier_dqn_network"), "ACROBOT"),
}
XAVIER_NATURE = ("NatureDQNNetwork", "FullRainbowNetwork", "nature_dqn_network")
FAN_IN_NATURE = (
    *("RainbowNetwork", "QuantileNetwork", "ImplicitQuantileNetwork"),
    *("rainbow_network", "implicit_quantile_network"),
)
NETWORKS = {
    **dict.fromkeys(XAVIER_NATURE + FAN_IN_NATURE, Configurable(JAX_NETWORKS + LEGACY)),
    **dict.fromkeys(LEGACY_DENSE, Configurable(LEGACY)),
    **dict.fromkeys(LEGACY_FOURIER, Configurable(LEGACY, {}, "FourierDQNNetwork")),
    "FourierDQNNetwork": Configurable(LEGACY, ORDER),
    **dict.fromkeys(("ImpalaDQNNetwork", "ImpalaEncoder"), Configurable(JAX_NETWORKS, {"nn_scale": (Count, 1)})),
    "ClassicControlDQNNetwork": Configurable(JAX_NETWORKS, {**LIMITS, **layers(512)}),
    "ClassicControlRainbowNetwork": Configurable(JAX_NETWORKS, {**LIMITS, **layers(512)}),
    "JaxFourierDQNNetwork": Configurable(JAX_NETWORKS, {**LIMITS, **ORDER}),
    "PPODiscreteActorCriticNetwork": Configurable(JAX_NETWORKS),
    "PPOActorCriticNetwork": Configurable(in_dopamine("jax.continuous_networks"), layers(64)),
    "ActorCriticNetwork": Configurable(in_dopamine("jax.continuous_networks"), layers(256)),
    **dict.fromkeys(("preprocess_atari_inputs", "identity_preprocess_fn"), Configurable(JAX_NETWORKS)),
}
