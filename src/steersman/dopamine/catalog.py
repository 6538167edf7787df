"""What a gin file may name: Dopamine's configurables with their parameters and defaults, and its constants."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from steersman.dopamine.gin_files import Reference
from steersman.options import Count, NonNegative, Positive, Real, Share, Whole

Parameters = Mapping[str, tuple[Any, Any]]  # the type and the default of each
Prefix = Annotated[str, Field(pattern=r"^\w[\w-]*$")]
Names = tuple[str, ...]
REQUIRED = Reference("gin.REQUIRED")


class Configurable(NamedTuple):
    """It reads its `parent`'s bindings only for the parameters that it does not have itself."""

    modules: tuple[str, ...]  # now and in earlier releases
    parameters: Parameters = MappingProxyType({})
    parent: str = ""


def _in(*modules: str) -> tuple[str, ...]:
    return tuple(f"dopamine.{module}" for module in modules)


def _agent(name: str, framework: str = "jax") -> tuple[str, ...]:
    return _in(f"{framework}.agents.{name}.{name}_agent", *([f"agents.{name}.{name}_agent"] * (framework == "tf")))


def _network(name: str) -> Parameters:
    return {"network": (Any, Reference(name))}


def _layers(units: int) -> Parameters:
    return {"num_layers": (Whole, 2), "hidden_units": (Count, units)}


def _defaults(parameters: Parameters, **defaults: Any) -> Parameters:
    return {name: (kind, defaults.get(name, default)) for name, (kind, default) in parameters.items()}


ANY_AGENT: Parameters = {
    "gamma": (Share, 0.99),
    "update_horizon": (Count, 1),
    "update_period": (Count, 4),
    "optimizer": (Literal["adam", "rmsprop", "sgd"], "adam"),
    "observation_shape": (tuple[Count, ...] | None, None),
    "observation_dtype": (Any, None),
    "stack_size": (Count, 4),
    "seed": (Annotated[int, Field(ge=0, lt=2**32)] | None, None),
    "eval_mode": (bool, False),
    "summary_writing_frequency": (Count, 500),
    "collector_allowlist": (Names | str, ("tensorboard",)),
    "allow_partial_reload": (bool, False),
}
Q_AGENT: Parameters = {
    **ANY_AGENT,
    "min_replay_history": (Whole, 20_000),
    "target_update_period": (Count, 8_000),
    "epsilon_fn": (Any, Reference("linearly_decaying_epsilon")),
    "epsilon_train": (Share, 0.01),
    "epsilon_eval": (Share, 0.001),
    "epsilon_decay_period": (Count, 250_000),
}
JAX: Parameters = {**Q_AGENT, "preprocess_fn": (Any, None), "use_new_replay_buffer": (bool, True)}
TF: Parameters = {
    **Q_AGENT,
    "optimizer": (Any, None),
    "tf_device": (str, ""),
    "use_staging": (bool, False),
    "max_tf_checkpoints_to_keep": (Whole | None, 4),
}
SCHEME: Parameters = {"replay_scheme": (Literal["uniform", "prioritized"], "prioritized")}
ATOMS: Parameters = {"num_atoms": (Count, 51), "vmin": (Real | None, None), "vmax": (Real, 10.0), **SCHEME}
IMPLICIT: Parameters = {
    **_network("ImplicitQuantileNetwork"),
    **dict.fromkeys(("num_tau_samples", "num_tau_prime_samples", "num_quantile_samples"), (Count, 32)),
    "kappa": (Positive, 1.0),
    "quantile_embedding_dim": (Count, 64),
    "double_dqn": (bool, False),
}
QUANTILE = _defaults(
    {**JAX, **SCHEME, **_network("QuantileNetwork"), "kappa": (Positive, 1.0), "num_atoms": (Count, 200)},
    min_replay_history=50_000,
    target_update_period=10_000,
    epsilon_train=0.1,
    epsilon_eval=0.05,
    epsilon_decay_period=1_000_000,
)
FULL_RAINBOW: Parameters = {
    **ATOMS,
    **_network("FullRainbowNetwork"),
    **dict.fromkeys(("noisy", "dueling", "double_dqn", "distributional"), (bool, True)),
    **{name: JAX[name] for name in ("epsilon_fn", "seed", "preprocess_fn")},
    "mse_loss": (bool, False),
    "num_updates_per_train_step": (Count, 1),
}
PPO: Parameters = {
    **_defaults(ANY_AGENT, stack_size=1, update_period=2048, summary_writing_frequency=1),
    **_network("PPOActorCriticNetwork"),
    **_layers(64),
    "activation": (Literal["relu", "tanh"], "tanh"),
    "num_epochs": (Count, 10),
    "batch_size": (Count, 64),
    "lambda_": (Share, 0.95),
    "epsilon": (Positive, 0.2),
    "vf_coefficient": (NonNegative, 0.5),
    "entropy_coefficient": (NonNegative, 0.0),
    "clip_critic_loss": (bool, True),
    "max_gradient_norm": (Positive, 0.5),
    "action_limits": (None, None),
}
SAC: Parameters = {
    **_defaults(ANY_AGENT, stack_size=1, update_period=1),
    **_network("ActorCriticNetwork"),
    **_layers(256),
    "min_replay_history": (Whole, 20_000),
    "reward_scale_factor": (Positive, 1.0),
    "target_update_type": (Literal["soft", "hard"], "soft"),
    "target_update_period": (Count, 1000),
    "target_smoothing_coefficient": (Share, 0.005),
    "target_entropy": (Real | None, None),
}
AGENTS = {
    "JaxDQNAgent": Configurable(
        _agent("dqn"), {**JAX, **_network("NatureDQNNetwork"), "loss_type": (Literal["mse", "huber"], "mse")}
    ),
    "JaxRainbowAgent": Configurable(_agent("rainbow"), {**JAX, **ATOMS, **_network("RainbowNetwork")}),
    "JaxQuantileAgent": Configurable(_agent("quantile"), QUANTILE),
    # Dopamine's default says "prioritized", but its published curves were drawn with uniform replay.
    "JaxImplicitQuantileAgent": Configurable(
        _agent("implicit_quantile"), {**JAX, **IMPLICIT, **_defaults(SCHEME, replay_scheme="uniform")}
    ),
    "JaxFullRainbowAgent": Configurable(_agent("full_rainbow"), FULL_RAINBOW, "JaxDQNAgent"),
    "DQNAgent": Configurable(_agent("dqn", "tf"), {**TF, **_network("NatureDQNNetwork")}),
    "RainbowAgent": Configurable(_agent("rainbow", "tf"), {**TF, **ATOMS, **_network("RainbowNetwork")}),
    "ImplicitQuantileAgent": Configurable(
        _agent("implicit_quantile", "tf"),
        {**IMPLICIT, "summary_writing_frequency": (Count, 500)},
        "RainbowAgent",
    ),
    "PPOAgent": Configurable(_agent("ppo"), PPO),
    "SACAgent": Configurable(_agent("sac"), SAC),
    **dict.fromkeys(
        ("identity_epsilon", "linearly_decaying_epsilon"), Configurable(_agent("dqn") + _agent("dqn", "tf"))
    ),
}

TF_TRAIN = ("tf.train", "tf.compat.v1.train")
RATE: Parameters = {"learning_rate": (NonNegative, REQUIRED)}
BETAS: Parameters = {"beta1": (Annotated[Share, Field(lt=1)], 0.9), "beta2": (Annotated[Share, Field(lt=1)], 0.999)}
RMSPROP: Parameters = {"decay": (Share, 0.9), "momentum": (Share, 0.0), "epsilon": (Positive, 1e-10)}
OPTIMIZERS = {
    "create_optimizer": Configurable(
        _agent("dqn"),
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
OLD_RING = _in("tf.replay_memory.circular_replay_buffer", "replay_memory.circular_replay_buffer")
OLD_TREE = _in("tf.replay_memory.prioritized_replay_buffer", "replay_memory.prioritized_replay_buffer")
REPLAY = {
    "ReplayBuffer": Configurable(
        _in("jax.replay_memory.replay_buffer"),
        {
            "max_capacity": (Count, 1_000_000),
            "batch_size": (Count, 32),
            "checkpoint_duration": (Count, 4),
            "compress": (bool, True),
        },
    ),
    "PrioritizedSamplingDistribution": Configurable(
        _in("jax.replay_memory.samplers"),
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

JAX_NETWORKS = _in("jax.networks")
LEGACY = _in(*(f"discrete_domains.{module}" for module in ("legacy_networks", "gym_lib", "atari_lib")))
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
    "ClassicControlDQNNetwork": Configurable(JAX_NETWORKS, {**LIMITS, **_layers(512)}),
    "ClassicControlRainbowNetwork": Configurable(JAX_NETWORKS, {**LIMITS, **_layers(512)}),
    "JaxFourierDQNNetwork": Configurable(JAX_NETWORKS, {**LIMITS, **ORDER}),
    "PPODiscreteActorCriticNetwork": Configurable(JAX_NETWORKS),
    "PPOActorCriticNetwork": Configurable(_in("jax.continuous_networks"), _layers(64)),
    "ActorCriticNetwork": Configurable(_in("jax.continuous_networks"), _layers(256)),
    **dict.fromkeys(("preprocess_atari_inputs", "identity_preprocess_fn"), Configurable(JAX_NETWORKS)),
}

ON_ATARI: Parameters = {"create_environment_fn": (Any, Reference("create_atari_environment"))}
ON_GYM: Parameters = {"create_environment_fn": (Any, Reference("create_gym_environment"))}
RUNNER: Parameters = {
    "num_iterations": (Whole, 200),
    "training_steps": (Whole, 250_000),
    "evaluation_steps": (Whole, 125_000),
    "max_steps_per_episode": (Count | None, 27_000),
    "clip_rewards": (bool, True),
    "checkpoint_file_prefix": (Prefix, "ckpt"),
    "logging_file_prefix": (Prefix, "log"),
    "log_every_n": (Count, 1),
    "use_legacy_logger": (bool, True),
    "fine_grained_print_to_console": (bool, True),
}
SCHEDULE: Parameters = {
    "schedule": (Literal["continuous_train_and_eval", "continuous_train"], "continuous_train_and_eval")
}
FACTORY: Parameters = {"agent_name": (str, REQUIRED), "debug_mode": (bool, False)}
GYM_FLAGS: Parameters = {"use_legacy_gym": (bool, False), "use_ppo_preprocessing": (bool, False)}
DISCRETE, CONTINUOUS = _in("discrete_domains.run_experiment"), _in("continuous_domains.run_experiment")
EXPERIMENT = {
    "Runner": Configurable(DISCRETE, {**RUNNER, **ON_ATARI}),
    "TrainRunner": Configurable(DISCRETE, ON_ATARI, "Runner"),
    "ContinuousRunner": Configurable(
        CONTINUOUS, {**_defaults(RUNNER, max_steps_per_episode=1000, clip_rewards=False), **ON_GYM}
    ),
    "ContinuousTrainRunner": Configurable(CONTINUOUS, ON_GYM, "ContinuousRunner"),
    "create_runner": Configurable(DISCRETE, SCHEDULE),
    "create_continuous_runner": Configurable(CONTINUOUS, SCHEDULE),
    "create_agent": Configurable(DISCRETE, FACTORY),
    "create_continuous_agent": Configurable(CONTINUOUS, _defaults(FACTORY, debug_mode=True)),
    "create_atari_environment": Configurable(
        _in("discrete_domains.atari_lib"),
        {
            **GYM_FLAGS,
            "game_name": (str, REQUIRED),
            "sticky_actions": (bool, True),
            "continuous_action_threshold": (Real | None, None),
        },
    ),
    "AtariPreprocessing": Configurable(
        _in("discrete_domains.atari_lib"),
        {"frame_skip": (Count, 4), "terminal_on_life_loss": (bool, False), "screen_size": (Count, 84)},
    ),
    "create_gym_environment": Configurable(
        _in("discrete_domains.gym_lib"), {**GYM_FLAGS, "environment_name": (str, REQUIRED), "version": (str, "v0")}
    ),
    "Checkpointer": Configurable(
        _in("discrete_domains.checkpointer"),
        {
            "checkpoint_file_prefix": (Prefix, "ckpt"),
            "checkpoint_frequency": (Count, 1),
            "checkpoint_duration": (Count, 4),
            "keep_every": (Count | None, None),
        },
    ),
    "get_latest_checkpoint_number": Configurable(
        _in("discrete_domains.checkpointer"), {"override_number": (Whole | None, None)}
    ),
    "Logger": Configurable(_in("discrete_domains.logger"), {"logs_duration": (Count, 4)}),
    "CollectorDispatcher": Configurable(
        _in("metrics.collector_dispatcher"), {"collectors": (Names, ("console", "pickle", "tensorboard"))}
    ),
    "ConsoleCollector": Configurable(_in("metrics.console_collector"), {"save_to_file": (bool, True)}),
}

CATALOG = {**AGENTS, **OPTIMIZERS, **REPLAY, **NETWORKS, **EXPERIMENT}

LABS = {
    *("Atari100kRainbowAgent", "MaxEpisodeEvalRunner", "DataEfficientAtariRunner", "SPRAgent", "SPRNetwork"),
    *("JaxSubsequenceParallelEnvReplayBuffer", "PrioritizedJaxSubsequenceParallelEnvReplayBuffer"),
    *("SACCALEAgent", "PPOCALEAgent", "SACCALEConvNetwork", "PPOCALEConvNetwork"),
    *("DQNMoEAgent", "NatureDQNMoE", "ImpalaMoE", "FullRainbowMoENetwork", "ClassicControlMoE", "aux_loss"),
    *("SACConvNetwork", "create_deepmind_control_environment", "DeepmindControlPreprocessing"),
}
LAB_AGENTS = ("sac_cale", "ppo_cale", "moe_", "DER", "DrQ", "OTRainbow", "SPR")  # how their names begin
NO_LABS = "is from Dopamine's labs, which are not supported"

WHY_UNUSED = {
    "tf_device": "JAX chooses the device",
    "use_staging": "there is no TensorFlow",
    "max_tf_checkpoints_to_keep": "Checkpointer.checkpoint_duration decides that",
    "checkpoint_duration": "replay is saved with the agent, so Checkpointer.checkpoint_duration decides that",
    "allow_partial_reload": "an agent is saved and loaded whole, with its replay",
    "use_legacy_gym": "every environment is Gymnasium's",
    "use_new_replay_buffer": "there is only one kind of replay",
    "compress": "replay keeps each frame once, in place of compressing stacks",
    "evaluation_steps": "this runner does not evaluate",
    "observation_dtype": "the environment decides it",
}
