"""Dopamine's `use_ppo_preprocessing`: as wrappers for any agent, and as options for ours."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box

from steersman.dopamine.config import Options
from steersman.envs.atari import AtariEnv

LIMIT = 10.0  # on what has been scaled
FRAMES = 4
RAW_REWARD = "steersman.raw_reward"  # in `info`, for the log


class Parts(NamedTuple):
    observations: bool = True  # and the clipping of actions
    rewards: bool = True


def preprocessed(env: Any, parts: Parts) -> gymnasium.Env:
    game = isinstance(env, AtariEnv)
    if parts.rewards:
        env, limit = (_RawReward(env), 1) if game else (wrappers.NormalizeReward(_RawReward(env)), LIMIT)
        env = wrappers.ClipReward(env, -limit, limit)
    if not parts.observations:
        return env
    if game:
        space = Box(0, 255, (*env.observation_space.shape[:2], FRAMES), np.uint8)
        env = wrappers.FrameStackObservation(env, FRAMES, padding_type="zero")
        return wrappers.TransformObservation(env, lambda frames: np.concatenate(frames, -1), space)
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env) if isinstance(env.action_space, Box) else env)
    return wrappers.TransformObservation(env, lambda obs: np.clip(obs, -LIMIT, LIMIT), env.observation_space)


def shared_out(env: gymnasium.Env, algorithm: str, options: Options) -> tuple[Options, Parts]:
    """The options with which our agent does all that it can itself, and the parts that are left to wrappers.

    What the agent does is saved with it, so its file acts on raw observations, and can be evaluated and filmed.
    """
    if isinstance(env, AtariEnv):
        return {**options, "frame_stack": FRAMES * options["frame_stack"], "clip_rewards": True}, Parts(False, False)
    if options["observation_scaling"] != "none":  # its network has bounds, and an agent scales only once
        return options, Parts()
    options = {**options, "observation_scaling": "each", "_clip_observations": True}
    if algorithm != "ppo":  # the others cannot clip rewards that they have scaled
        return options, Parts(observations=False)
    return {**options, "scale_rewards": True, "_return_spread": True, "_reward_limit": LIMIT}, Parts(False, False)


class _RawReward(gymnasium.Wrapper):
    """Notes the reward before it is scaled, for the logs."""

    def step(self, action: Any) -> Any:
        *answer, info = self.env.step(action)
        return *answer, {**info, RAW_REWARD: answer[1]}
