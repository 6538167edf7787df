"""steersman, through its public interface."""

import tempfile
from pathlib import Path

import steersman
from steersman import dopamine

UNSCALED = {"observation_scaling": "none", "scale_rewards": False}  # as the peers learn


def options(race):
    given = race.settings
    chosen = {name: given[name] for name in ("batch_size", "learning_rate", "gamma")}
    chosen |= {"hidden_sizes": (race.width, race.width), "loop": "compiled" if race.pure_jax else "host"}
    if race.algorithm == "ppo":
        chosen |= {"num_envs": given.get("copies", 1)}
        return chosen | UNSCALED | {"rollout_steps": given["rollout"], "epochs": given["epochs"]}
    chosen |= {"replay_capacity": given["capacity"], "warmup_steps": given["warmup"]}
    if race.algorithm == "crossq":
        return chosen
    if race.algorithm == "sac":
        return chosen | {"tau": given["tau"]}
    chosen |= {"update_every": given["every"], "target_period": given["target_period"], "epsilon": given["epsilon"]}
    if race.pure_jax:
        chosen |= {"num_envs": given["every"], "loss": "squared"}  # as Rejax must
    return chosen | UNSCALED | {"anneal_steps": given["epsilon_steps"], "epsilon_fraction": 1.0}


def train_steersman(race, seed, lap):
    agent = steersman.Agent(race.algorithm, race.env, seed=seed, preset="default", **options(race))
    for _ in range(race.laps):
        agent.learn(race.lap_steps)
        lap(race.lap_steps)
    return lambda observation: agent.predict(observation, deterministic=True)[0]


def run_gin(race, seed, lap, gin_folder):
    returns, steps = [], [0]

    class Laps(dopamine.Collector):
        def write(self, statistics):
            for statistic in statistics:
                if statistic.name == "Train/AverageReturns":
                    returns.append(statistic.value)
                    steps.append(runner.agent.agent.steps)
                    lap(steps[-1] - steps[-2])

    dopamine.add_collector("laps", Laps)
    bindings = [f"JaxDQNAgent.seed = {seed}", f"Runner.num_iterations = {race.laps}"]
    bindings += ["CollectorDispatcher.collectors = ['tensorboard', 'laps']", "Checkpointer.checkpoint_frequency = 999"]
    dopamine.load_gin_configs([Path(gin_folder, race.env)], bindings + race.settings["bindings"])
    with tempfile.TemporaryDirectory() as base_dir:
        runner = dopamine.create_runner(base_dir)
        runner.run_experiment()
    return returns[-1]
