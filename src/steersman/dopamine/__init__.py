"""Dopamine's experiments on steersman's agents: gin files, classes, runners, checkpoints, collectors and logs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steersman.dopamine.adapter import AgentAdapter
    from steersman.dopamine.atari_100k import DataEfficientAtariRunner
    from steersman.dopamine.baseline_files import load_baselines
    from steersman.dopamine.baselines import plot_over_baselines
    from steersman.dopamine.checkpointer import Checkpointer, get_latest_checkpoint_number
    from steersman.dopamine.classes.agents import (
        JaxDQNAgent,
        JaxFullRainbowAgent,
        JaxImplicitQuantileAgent,
        JaxQuantileAgent,
        JaxRainbowAgent,
        PPOAgent,
        SACAgent,
        identity_epsilon,
        linearly_decaying_epsilon,
    )
    from steersman.dopamine.classes.collectors import (
        Collector,
        CollectorDispatcher,
        ConsoleCollector,
        PickleCollector,
        TensorboardCollector,
    )
    from steersman.dopamine.classes.continuous_networks import (
        ActorCriticNetwork,
        ActorCriticOutput,
        ActorNetwork,
        ActorOutput,
        CriticNetwork,
        CriticOutput,
        PPOActorCriticNetwork,
        PPOActorCriticOutput,
        PPOActorNetwork,
        PPOActorOutput,
        PPOCriticNetwork,
        PPOCriticOutput,
    )
    from steersman.dopamine.classes.logger import IterationStatistics, Logger
    from steersman.dopamine.classes.networks import (
        ClassicControlDQNNetwork,
        ClassicControlRainbowNetwork,
        DQNNetworkType,
        FullRainbowNetwork,
        ImpalaDQNNetwork,
        ImplicitQuantileNetwork,
        ImplicitQuantileNetworkType,
        JaxFourierDQNNetwork,
        NatureDQNNetwork,
        PPODiscreteActorCriticNetwork,
        QuantileNetwork,
        RainbowNetwork,
        RainbowNetworkType,
        identity_preprocess_fn,
        preprocess_atari_inputs,
    )
    from steersman.dopamine.classes.preprocessing import AtariPreprocessing, GymPreprocessing
    from steersman.dopamine.classes.replay.accumulator import TransitionAccumulator
    from steersman.dopamine.classes.replay.buffer import ReplayBuffer
    from steersman.dopamine.classes.replay.elements import ReplayElement, TransitionElement
    from steersman.dopamine.classes.replay.samplers import (
        PrioritizedSampleMetadata,
        PrioritizedSamplingDistribution,
        SampleMetadata,
        SequentialSamplingDistribution,
        UniformSamplingDistribution,
    )
    from steersman.dopamine.classes.replay.sum_tree import SumTree
    from steersman.dopamine.environments import (
        create_atari_environment,
        create_deepmind_control_environment,
        create_gym_environment,
    )
    from steersman.dopamine.factories import (
        create_agent,
        create_continuous_agent,
        create_continuous_runner,
        create_runner,
        register_agent,
    )
    from steersman.dopamine.loading import load_gin_configs
    from steersman.dopamine.logs import (
        get_latest_file,
        get_latest_iteration,
        load_statistics,
        read_experiment,
        summarize_data,
    )
    from steersman.dopamine.runner import ContinuousRunner, ContinuousTrainRunner, Runner, TrainRunner
    from steersman.envs.atari_scores import human_normalized
    from steersman.hooks.collectors import StatisticsInstance, add_collector

__all__ = [
    "ActorCriticNetwork",
    "ActorCriticOutput",
    "ActorNetwork",
    "ActorOutput",
    "AgentAdapter",
    "AtariPreprocessing",
    "Checkpointer",
    "ClassicControlDQNNetwork",
    "ClassicControlRainbowNetwork",
    "Collector",
    "CollectorDispatcher",
    "ConsoleCollector",
    "ContinuousRunner",
    "ContinuousTrainRunner",
    "CriticNetwork",
    "CriticOutput",
    "DQNNetworkType",
    "DataEfficientAtariRunner",
    "FullRainbowNetwork",
    "GymPreprocessing",
    "ImpalaDQNNetwork",
    "ImplicitQuantileNetwork",
    "ImplicitQuantileNetworkType",
    "IterationStatistics",
    "JaxDQNAgent",
    "JaxFourierDQNNetwork",
    "JaxFullRainbowAgent",
    "JaxImplicitQuantileAgent",
    "JaxQuantileAgent",
    "JaxRainbowAgent",
    "Logger",
    "NatureDQNNetwork",
    "PPOActorCriticNetwork",
    "PPOActorCriticOutput",
    "PPOActorNetwork",
    "PPOActorOutput",
    "PPOAgent",
    "PPOCriticNetwork",
    "PPOCriticOutput",
    "PPODiscreteActorCriticNetwork",
    "PickleCollector",
    "PrioritizedSampleMetadata",
    "PrioritizedSamplingDistribution",
    "QuantileNetwork",
    "RainbowNetwork",
    "RainbowNetworkType",
    "ReplayBuffer",
    "ReplayElement",
    "Runner",
    "SACAgent",
    "SampleMetadata",
    "SequentialSamplingDistribution",
    "StatisticsInstance",
    "SumTree",
    "TensorboardCollector",
    "TrainRunner",
    "TransitionAccumulator",
    "TransitionElement",
    "UniformSamplingDistribution",
    "add_collector",
    "create_agent",
    "create_atari_environment",
    "create_continuous_agent",
    "create_continuous_runner",
    "create_deepmind_control_environment",
    "create_gym_environment",
    "create_runner",
    "get_latest_checkpoint_number",
    "get_latest_file",
    "get_latest_iteration",
    "human_normalized",
    "identity_epsilon",
    "identity_preprocess_fn",
    "linearly_decaying_epsilon",
    "load_baselines",
    "load_gin_configs",
    "load_statistics",
    "plot_over_baselines",
    "preprocess_atari_inputs",
    "read_experiment",
    "register_agent",
    "summarize_data",
]

# Searched in this order and imported on first use, so that reading logs does not wait for JAX.
_HOMES = (
    *("envs.atari_scores", "dopamine.logs", "dopamine.baseline_files", "dopamine.classes.collectors"),
    *("hooks.collectors", "dopamine.loading", "dopamine.classes.logger", "dopamine.environments"),
    *("dopamine.checkpointer", "dopamine.factories", "dopamine.baselines"),
    *(f"dopamine.classes.{module}" for module in ("preprocessing", "continuous_networks", "networks", "agents")),
    *(f"dopamine.classes.replay.{module}" for module in ("elements", "accumulator", "buffer", "samplers")),
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        modules = (importlib.import_module(f"steersman.{home}") for home in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module 'steersman.dopamine' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
