"""Stable-Baselines3, and SBX, which is its interface on JAX."""

import sbx
import stable_baselines3
import torch

torch.set_num_threads(1)


def options(race):
    given = race.settings
    chosen = {name: given[name] for name in ("batch_size", "learning_rate", "gamma")}
    chosen |= {"policy_kwargs": {"net_arch": [race.width, race.width]}}
    if race.algorithm == "ppo":
        return chosen | {"n_steps": given["rollout"], "n_epochs": given["epochs"]}
    chosen |= {"buffer_size": given["capacity"], "learning_starts": given["warmup"]}
    if race.algorithm == "sac":
        return chosen | {"tau": given["tau"]}
    chosen |= {"train_freq": given["every"], "target_update_interval": given["target_period"]}
    share = given["epsilon_steps"] / (race.laps * race.lap_steps)
    return chosen | {"exploration_fraction": share, "exploration_final_eps": given["epsilon"]}


def train(library, race, seed, lap):
    model = getattr(library, race.algorithm.upper())("MlpPolicy", race.env, seed=seed, **options(race))

    def after_step(*_):
        # One step late, so that a lap holds the update on its own rollout.
        if model.num_timesteps > 1 and model.num_timesteps % race.lap_steps == 1:
            lap(race.lap_steps)
        return True

    model.learn(race.laps * race.lap_steps, callback=after_step)
    lap(race.lap_steps)
    return lambda observation: model.predict(observation, deterministic=True)[0]


def train_sb3(race, seed, lap):
    return train(stable_baselines3, race, seed, lap)


def train_sbx(race, seed, lap):
    return train(sbx, race, seed, lap)
