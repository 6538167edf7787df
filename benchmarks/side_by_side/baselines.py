"""Stable-Baselines3, and SBX, which is its interface on JAX."""

import gymnasium
import sbx
import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

torch.set_num_threads(1)


def options(race):
    given = race.settings
    chosen = {name: given[name] for name in ("batch_size", "learning_rate", "gamma")}
    chosen |= {"policy_kwargs": {"net_arch": [race.width, race.width]}}
    if race.algorithm == "ppo":
        return chosen | {"n_steps": given["rollout"], "n_epochs": given["epochs"]}
    chosen |= {"buffer_size": given["capacity"], "learning_starts": given["warmup"]}
    if race.algorithm == "crossq":
        return chosen
    if race.algorithm == "sac":
        return chosen | {"tau": given["tau"]}
    chosen |= {"train_freq": given["every"], "target_update_interval": given["target_period"]}
    share = given["epsilon_steps"] / (race.laps * race.lap_steps)
    return chosen | {"exploration_fraction": share, "exploration_final_eps": given["epsilon"]}


def train(library, race, seed, lap):
    copies, name = race.settings.get("copies", 1), "CrossQ" if race.algorithm == "crossq" else race.algorithm.upper()
    env = DummyVecEnv([lambda: gymnasium.make(race.env)] * copies)  # its fastest for so cheap a task, and no Monitor
    model = getattr(library, name)("MlpPolicy", env, seed=seed, **options(race))

    def after_step(*_):
        # One step late, so that a lap holds the update on its own rollout.
        if model.num_timesteps > copies and model.num_timesteps % race.lap_steps == copies:
            lap(race.lap_steps)
        return True

    model.learn(race.laps * race.lap_steps, callback=after_step)
    lap(race.lap_steps)
    return lambda observation: model.predict(observation, deterministic=True)[0]


def train_sb3(race, seed, lap):
    return train(stable_baselines3, race, seed, lap)


def train_sbx(race, seed, lap):
    return train(sbx, race, seed, lap)
