"""Dopamine's agents, as names and options of ours."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space

from steersman.dopamine.catalog.labs import FEW_STEPS, few_steps_agent
from steersman.dopamine.config import Arguments, Options
from steersman.dopamine.gin_files import Reference
from steersman.dopamine.translation.buffers import replay
from steersman.dopamine.translation.networks import PPO_NETWORKS, Q_NETWORKS, SAC_NETWORKS, network

# A parameter that means what one of our options does, on every agent that reads it through `_renamed`.
RENAMED = {
    "gamma": "gamma",
    "stack_size": "frame_stack",
    "update_horizon": "n_step",
    "update_period": "update_every",
    "target_update_period": "target_period",
    "num_updates_per_train_step": "updates_per_step",
    "double_dqn": "double",
    "dueling": "dueling",
    "noisy": "noisy",
    "num_atoms": "atoms",
    "kappa": "kappa",
    "num_tau_samples": "online_samples",
    "num_tau_prime_samples": "target_samples",
    "num_quantile_samples": "policy_samples",
    "quantile_embedding_dim": "cosines",
    "num_epochs": "epochs",
    "batch_size": "batch_size",
    "lambda_": "gae_lambda",
    "epsilon": "clip_range",
    "entropy_coefficient": "entropy_weight",
    "vf_coefficient": "_value_weight",
    "clip_critic_loss": "_clip_values",
    "reward_scale_factor": "_reward_scale",
    "data_augmentation": "augment",
    "jumps": "jumps",
}
EXPLORES = {"linearly_decaying_epsilon": True, "identity_epsilon": False}  # whether ε falls from 1


def _renamed(agent: Arguments, *left_out: str) -> Options:
    return {ours: agent[theirs] for theirs, ours in RENAMED.items() if theirs in agent and theirs not in left_out}


def _exploration(agent: Arguments) -> Options:
    history = agent["min_replay_history"]
    unforced = {"warmup_steps": 0, "min_replay_size": history + 1}
    if agent.get("noisy") and agent.name == "SPRAgent":  # which alone keeps its ε beside the noise
        agent.settle("epsilon_train", 0)
        falls = {"warmup_steps": history, "_epsilon_waits": True, "_noisy_epsilon_steps": agent["epsilon_decay_period"]}
        return falls if agent.pick("epsilon_fn", EXPLORES) else unforced
    if agent.get("noisy"):
        return {**unforced, "_first_noise": 0.1}
    final = {"epsilon": agent["epsilon_train"], "_epsilon_waits": True}
    if agent.pick("epsilon_fn", EXPLORES):
        return {**final, "warmup_steps": history, "anneal_steps": agent["epsilon_decay_period"], "epsilon_fraction": 1}
    return {**final, **unforced, "epsilon_fraction": 0}


def _q_learning(agent: Arguments, *left_out: str) -> Options:
    return {**_renamed(agent, *left_out), **_exploration(agent), **replay(agent), **network(agent, Q_NETWORKS)}


def _regression(squared: bool) -> Options:
    return {"loss": "squared", "_cost_weight": 2.0} if squared else {"loss": "huber"}


def dqn(agent: Arguments, _: Space) -> tuple[str, Options]:
    return "dqn", {**_q_learning(agent), **_regression(agent.get("loss_type") == "mse")}


def c51(agent: Arguments, _: Space) -> tuple[str, Options]:
    low, high = agent["vmin"], agent["vmax"]
    return "c51", {**_q_learning(agent), "v_min": -high if low is None else low, "v_max": high}


def full_rainbow(agent: Arguments, actions: Space) -> tuple[str, Options]:
    if agent["distributional"]:
        return "rainbow", c51(agent, actions)[1]
    agent.settle("num_atoms", 1)
    return "dqn", {**_q_learning(agent, "num_atoms"), **_regression(agent["mse_loss"])}


def spr(agent: Arguments, actions: Space) -> tuple[str, Options]:
    Arguments("JaxFullRainbowAgent").settle("network", Reference("SPRNetwork"))
    name, options = full_rainbow(agent, actions)
    return name, {**options, "spr_weight": agent["spr_weight"]} if options["jumps"] else options


def moe_dqn(agent: Arguments, actions: Space) -> tuple[str, Options]:
    for parameter in ("log_moe_statistics", "log_dormant_statistics"):
        agent.settle(parameter, True)
    return "dqn", {**dqn(agent, actions)[1], "_inspect": True}


def moe_rainbow(agent: Arguments, actions: Space) -> tuple[str, Options]:
    name, options = full_rainbow(agent, actions)
    return name, {**options, "_inspect": True}


def qr_dqn(agent: Arguments, _: Space) -> tuple[str, Options]:
    return "qr-dqn", _q_learning(agent)


def iqn(agent: Arguments, _: Space) -> tuple[str, Options]:
    return "iqn", {**_q_learning(agent, "num_atoms"), "_first_cosine": 1}


def ppo(agent: Arguments, _: Space) -> tuple[str, Options]:
    rollout, buffer = agent["update_period"], Arguments("ReplayBuffer")
    buffer.settle("max_capacity", rollout)
    buffer.settle("batch_size", rollout)
    agent.settle("update_horizon", 1)
    agent.settle("action_limits", None)
    options = {**_renamed(agent, "update_period", "update_horizon"), "rollout_steps": rollout, "_joint": "torso"}
    options |= {"_squash": agent.name == "PPOCALEAgent", **_epsilon_greedy(agent)}
    return "ppo", {**options, **network(agent, PPO_NETWORKS)}


def sac(agent: Arguments, actions: Space) -> tuple[str, Options]:
    options = {**_renamed(agent, "target_update_period"), **replay(agent)}
    options |= {"warmup_steps": agent["min_replay_history"], "initial_temperature": 1.0}
    if agent["target_update_type"] == "soft":
        options["tau"] = agent["target_smoothing_coefficient"]
    else:
        options["_copy_period"] = agent["target_update_period"]
    if isinstance(actions, Box) and actions.is_bounded():
        # Dopamine's entropy is that of the whole action in the environment's units; ours is per dimension, in [−1, 1].
        entropy, half_widths = agent["target_entropy"], (actions.high.astype(float) - actions.low) / 2
        stretch = float(np.log(half_widths, where=half_widths > 0, out=np.zeros_like(half_widths)).mean())
        options["target_entropy"] = (-0.5 if entropy is None else entropy / half_widths.size) - stretch
    return "sac", {**options, **_epsilon_greedy(agent), **network(agent, SAC_NETWORKS)}


def _epsilon_greedy(agent: Arguments) -> Options:
    if agent.get("exploration_strategy", "standard") == "standard":
        return {}
    return {
        "epsilon_greedy": True,
        "epsilon": agent["epsilon_train"],
        "epsilon_steps": agent["epsilon_decay_period"],
    }


class Kind(NamedTuple):
    configurable: str
    translate: Callable[[Arguments, Space], tuple[str, Options]]


KINDS = {
    "dqn": Kind("DQNAgent", dqn),
    "rainbow": Kind("RainbowAgent", c51),
    "implicit_quantile": Kind("ImplicitQuantileAgent", iqn),
    "jax_dqn": Kind("JaxDQNAgent", dqn),
    "jax_rainbow": Kind("JaxRainbowAgent", c51),
    "jax_quantile": Kind("JaxQuantileAgent", qr_dqn),
    "jax_implicit_quantile": Kind("JaxImplicitQuantileAgent", iqn),
    "full_rainbow": Kind("JaxFullRainbowAgent", full_rainbow),
    "ppo": Kind("PPOAgent", ppo),
    "sac": Kind("SACAgent", sac),
    **dict.fromkeys(FEW_STEPS, Kind("Atari100kRainbowAgent", full_rainbow)),
    "SPR": Kind("SPRAgent", spr),
    "moe_dqn": Kind("DQNMoEAgent", moe_dqn),
    "moe_full_rainbow": Kind("JaxFullRainbowAgent", moe_rainbow),
    "moe_der": Kind("Atari100kRainbowAgent", moe_rainbow),
    "sac_cale": Kind("SACCALEAgent", sac),
    "ppo_cale": Kind("PPOCALEAgent", ppo),
}


def kind_of(agent_name: str) -> Kind | None:
    stem = next((stem for stem in ("dqn", "sac_cale", "ppo_cale") if agent_name.startswith(stem)), agent_name)
    return KINDS.get(few_steps_agent(stem) or stem)
