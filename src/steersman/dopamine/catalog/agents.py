"""Dopamine's agents."""

from typing import Annotated, Any, Literal

from pydantic import Field

from steersman.dopamine.catalog.entries import Configurable, Names, Parameters, agent_modules, layers, with_defaults
from steersman.dopamine.gin_files import Reference
from steersman.options import Count, NonNegative, Positive, Real, Share, Whole


def _network(name: str) -> Parameters:
    return {"network": (Any, Reference(name))}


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
QUANTILE = with_defaults(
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
    **with_defaults(ANY_AGENT, stack_size=1, update_period=2048, summary_writing_frequency=1),
    **_network("PPOActorCriticNetwork"),
    **layers(64),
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
    **with_defaults(ANY_AGENT, stack_size=1, update_period=1),
    **_network("ActorCriticNetwork"),
    **layers(256),
    "min_replay_history": (Whole, 20_000),
    "reward_scale_factor": (Positive, 1.0),
    "target_update_type": (Literal["soft", "hard"], "soft"),
    "target_update_period": (Count, 1000),
    "target_smoothing_coefficient": (Share, 0.005),
    "target_entropy": (Real | None, None),
}
BOTH_DQNS = agent_modules("dqn") + agent_modules("dqn", "tf")
AGENTS = {
    "JaxDQNAgent": Configurable(
        agent_modules("dqn"), {**JAX, **_network("NatureDQNNetwork"), "loss_type": (Literal["mse", "huber"], "mse")}
    ),
    "JaxRainbowAgent": Configurable(agent_modules("rainbow"), {**JAX, **ATOMS, **_network("RainbowNetwork")}),
    "JaxQuantileAgent": Configurable(agent_modules("quantile"), QUANTILE),
    # Dopamine's default says "prioritized", but its published curves were drawn with uniform replay.
    "JaxImplicitQuantileAgent": Configurable(
        agent_modules("implicit_quantile"), {**JAX, **IMPLICIT, **with_defaults(SCHEME, replay_scheme="uniform")}
    ),
    "JaxFullRainbowAgent": Configurable(agent_modules("full_rainbow"), FULL_RAINBOW, "JaxDQNAgent"),
    "DQNAgent": Configurable(agent_modules("dqn", "tf"), {**TF, **_network("NatureDQNNetwork")}),
    "RainbowAgent": Configurable(agent_modules("rainbow", "tf"), {**TF, **ATOMS, **_network("RainbowNetwork")}),
    "ImplicitQuantileAgent": Configurable(
        agent_modules("implicit_quantile", "tf"),
        {**IMPLICIT, "summary_writing_frequency": (Count, 500)},
        "RainbowAgent",
    ),
    "PPOAgent": Configurable(agent_modules("ppo"), PPO),
    "SACAgent": Configurable(agent_modules("sac"), SAC),
    "identity_epsilon": Configurable(BOTH_DQNS),
    "linearly_decaying_epsilon": Configurable(BOTH_DQNS),
}
