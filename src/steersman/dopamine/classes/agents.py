"""Dopamine's JAX agents. Their defaults are in the catalog."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from steersman.core.feed import Clock
from steersman.dopamine.classes.front import Front, required
from steersman.dopamine.classes.networks import PPODiscreteActorCriticNetwork
from steersman.dopamine.config import Arguments, Options
from steersman.dopamine.gin_files import Reference
from steersman.errors import UsageError
from steersman.options import Count

FIRST = "num_actions observation_shape observation_dtype stack_size network"
SCHEDULE = """gamma update_horizon min_replay_history update_period target_update_period
    epsilon_fn epsilon_train epsilon_eval epsilon_decay_period"""
SUMMARIES = "summary_writer summary_writing_frequency"


def identity_epsilon(decay_period: int, step: Any, warmup_steps: int, epsilon: float) -> float:
    """As `epsilon_fn`: always `epsilon`, whatever the `decay_period`, the `step` and the `warmup_steps`."""
    return epsilon


def linearly_decaying_epsilon(decay_period: int, step: Any, warmup_steps: int, epsilon: float) -> Any:
    """As `epsilon_fn`: ε at `step`. It is 1 for `warmup_steps`, then falls to `epsilon` over `decay_period` steps."""
    return Clock(step - warmup_steps, step).line(1, epsilon, decay_period)


class JaxDQNAgent(Front):
    """`dqn` for `num_actions` actions. What is left out comes from the gin files, or else is Dopamine's default.

    A subclass may override `begin_episode`, `step` and `end_episode`, and add to the dict of `bundle_and_checkpoint`.
    It has the methods of `AgentAdapter`.
    """

    agent_name = "jax_dqn"
    arguments = f"""{FIRST} {SCHEDULE} eval_mode optimizer {SUMMARIES} allow_partial_reload seed loss_type
        preprocess_fn collector_allowlist"""

    def _actions_from(self, passed: dict[str, Any]) -> tuple[Space, Options]:
        self.num_actions = required(passed, "num_actions")
        return Discrete(self.num_actions), {}

    def _usual_shape(self) -> tuple[int, ...]:
        return 84, 84


class JaxRainbowAgent(JaxDQNAgent):
    """`c51`, with n steps and priorities."""

    agent_name = "jax_rainbow"
    arguments = f"{FIRST} num_atoms vmin vmax {SCHEDULE} replay_scheme optimizer seed {SUMMARIES} allow_partial_reload"


class JaxQuantileAgent(JaxDQNAgent):
    """`qr-dqn`, which learns evenly spaced quantiles of the return."""

    agent_name = "jax_quantile"
    arguments = f"{FIRST} kappa num_atoms {SCHEDULE} replay_scheme optimizer {SUMMARIES} seed allow_partial_reload"


class JaxImplicitQuantileAgent(JaxDQNAgent):
    """`iqn`, which learns the quantile function of the return."""

    agent_name = "jax_implicit_quantile"
    arguments = f"""{FIRST} kappa num_tau_samples num_tau_prime_samples num_quantile_samples quantile_embedding_dim
        double_dqn {SCHEDULE} replay_scheme optimizer {SUMMARIES} seed"""


class JaxFullRainbowAgent(JaxDQNAgent):
    """`rainbow`. It also takes the keywords and the bindings of `JaxDQNAgent`."""

    agent_name = "full_rainbow"
    arguments = """num_actions noisy dueling double_dqn distributional mse_loss num_updates_per_train_step network
        num_atoms vmax vmin epsilon_fn replay_scheme summary_writer seed preprocess_fn"""


class SACAgent(Front):
    """`sac`, for actions of `action_shape` between the two `action_limits`. It is subclassed as `JaxDQNAgent` is."""

    agent_name = "sac"
    arguments = f"""action_shape action_limits observation_shape action_dtype observation_dtype reward_scale_factor
        stack_size network num_layers hidden_units gamma update_horizon min_replay_history update_period
        target_update_type target_update_period target_smoothing_coefficient target_entropy eval_mode optimizer
        {SUMMARIES} allow_partial_reload seed collector_allowlist"""

    def _actions_from(self, passed: dict[str, Any]) -> tuple[Space, Options]:
        self.action_shape, self.action_limits = _shape(passed), passed.pop("action_limits", None)
        self.action_dtype = passed.pop("action_dtype", np.float32)
        return _box(self.action_shape, self.action_limits, self.action_dtype), {}


class PPOAgent(Front):
    """`ppo`, with its actions squashed into the `action_limits`. Those are None for the discrete network.

    `update_period` is the length of a rollout. `update_horizon` must stay 1, since λ decides the returns. `activation`
    is "tanh" or "relu".
    """

    agent_name = "ppo"
    arguments = f"""action_shape observation_shape action_limits stack_size update_horizon network num_layers
        hidden_units activation update_period num_epochs batch_size gamma lambda_ epsilon vf_coefficient
        entropy_coefficient clip_critic_loss eval_mode optimizer max_gradient_norm {SUMMARIES} allow_partial_reload
        seed collector_allowlist"""

    def _actions_from(self, passed: dict[str, Any]) -> tuple[Space, Options]:
        self.action_shape, limits = _shape(passed), passed.pop("action_limits", None)
        if passed.get("update_horizon", 1) != 1:
            raise UsageError("PPO's returns come from lambda_. Leave update_horizon out.")
        network, discrete = passed.get("network") or Arguments("PPOAgent")["network"], PPODiscreteActorCriticNetwork
        if network is not discrete and network != Reference(discrete.__name__):
            return _box(self.action_shape, limits, np.float32), {"_squash": True}
        if limits is not None:
            raise UsageError(f"{discrete.__name__} chooses among discrete actions. Give action_limits=None.")
        return Discrete(math.prod(self.action_shape)), {}


def _shape(passed: dict[str, Any]) -> tuple[int, ...]:
    shape = required(passed, "action_shape", tuple[Count, ...] | Count)
    return shape if isinstance(shape, tuple) else (shape,)


def _box(shape: tuple[int, ...], limits: Any, dtype: Any) -> Box:
    try:
        low, high = (np.broadcast_to(np.array(limit, dtype), shape) for limit in limits)
        return Box(low, high, dtype=low.dtype.type)
    except (TypeError, ValueError):
        raise UsageError(
            f"action_limits is {limits!r}, but actions are scaled to their bounds. Give (low, high), of shape {shape}."
        ) from None
