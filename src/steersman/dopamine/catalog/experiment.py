"""Dopamine's runners, factories, checkpoints and logs."""

from typing import Annotated, Any, Literal

from pydantic import Field

from steersman.dopamine.catalog.entries import (
    REQUIRED,
    Configurable,
    Names,
    Parameters,
    Prefix,
    in_dopamine,
    with_defaults,
)
from steersman.dopamine.gin_files import Reference
from steersman.options import Count, Share, Whole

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
DISCRETE, CONTINUOUS = in_dopamine("discrete_domains.run_experiment"), in_dopamine("continuous_domains.run_experiment")
EXPERIMENT = {
    "Runner": Configurable(DISCRETE, {**RUNNER, **ON_ATARI}),
    "TrainRunner": Configurable(DISCRETE, ON_ATARI, "Runner"),
    "ContinuousRunner": Configurable(
        CONTINUOUS, {**with_defaults(RUNNER, max_steps_per_episode=1000, clip_rewards=False), **ON_GYM}
    ),
    "ContinuousTrainRunner": Configurable(CONTINUOUS, ON_GYM, "ContinuousRunner"),
    "create_runner": Configurable(DISCRETE, SCHEDULE),
    "create_continuous_runner": Configurable(CONTINUOUS, SCHEDULE),
    "create_agent": Configurable(DISCRETE, FACTORY),
    "create_continuous_agent": Configurable(CONTINUOUS, with_defaults(FACTORY, debug_mode=True)),
    "create_atari_environment": Configurable(
        in_dopamine("discrete_domains.atari_lib"),
        {
            **GYM_FLAGS,
            "game_name": (str, REQUIRED),
            "sticky_actions": (bool, True),
            "continuous_action_threshold": (Annotated[Share, Field(lt=1)] | None, None),
        },
    ),
    "AtariPreprocessing": Configurable(
        in_dopamine("discrete_domains.atari_lib"),
        {"frame_skip": (Count, 4), "terminal_on_life_loss": (bool, False), "screen_size": (Count, 84)},
    ),
    "create_gym_environment": Configurable(
        in_dopamine("discrete_domains.gym_lib"),
        {**GYM_FLAGS, "environment_name": (str, REQUIRED), "version": (str, "v0")},
    ),
    "Checkpointer": Configurable(
        in_dopamine("discrete_domains.checkpointer"),
        {
            "checkpoint_file_prefix": (Prefix, "ckpt"),
            "checkpoint_frequency": (Count, 1),
            "checkpoint_duration": (Count, 4),
            "keep_every": (Count | None, None),
        },
    ),
    "get_latest_checkpoint_number": Configurable(
        in_dopamine("discrete_domains.checkpointer"), {"override_number": (Whole | None, None)}
    ),
    "Logger": Configurable(in_dopamine("discrete_domains.logger"), {"logs_duration": (Count, 4)}),
    "CollectorDispatcher": Configurable(
        in_dopamine("metrics.collector_dispatcher"), {"collectors": (Names, ("console", "pickle", "tensorboard"))}
    ),
    "ConsoleCollector": Configurable(in_dopamine("metrics.console_collector"), {"save_to_file": (bool, True)}),
}
