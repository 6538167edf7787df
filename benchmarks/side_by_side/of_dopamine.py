"""Dopamine as it is on PyPI, without its checkpoints."""

import sys
import tempfile
from pathlib import Path
from unittest import mock

# It imports these but does not install them. Neither takes part in DQN.
for missing in ("baselines", "baselines.common", "tensorflow_probability", "tensorflow_probability.substrates"):
    sys.modules[missing] = mock.MagicMock()

import gin  # noqa: E402
from dopamine.discrete_domains import run_experiment  # noqa: E402


def run_gin(race, seed, lap, gin_folder):
    text = Path(gin_folder, race.env).read_text()
    gin.parse_config(text.replace("@dqn_agent.identity", "@dopamine.jax.agents.dqn.dqn_agent.identity"))
    bindings = [f"JaxDQNAgent.seed = {seed}", "CollectorDispatcher.collectors = ['tensorboard']"]
    gin.parse_config(bindings + race.settings["bindings"])
    with tempfile.TemporaryDirectory() as base_dir:
        runner = run_experiment.create_runner(base_dir)
        for iteration in range(race.laps):
            statistics = runner._run_one_iteration(iteration)
            lap(sum(statistics["train_episode_lengths"]))
    return float(statistics["train_average_return"][-1])
