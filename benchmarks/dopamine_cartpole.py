"""Runs Dopamine's JAX dqn_cartpole.gin, unchanged, until an iteration averages 190 of the 200 that are possible.

python -m benchmarks.dopamine_cartpole path/to/dopamine/jax/agents/dqn/configs/dqn_cartpole.gin
"""

import argparse
import sys
import tempfile
import time

from steersman import dopamine

GOAL = 190


class ReachedError(Exception):
    pass


class Watcher(dopamine.Collector):
    def write(self, statistics):
        for statistic in statistics:
            if statistic.name == "Train/AverageReturns":
                print(f"iteration {statistic.step}: {statistic.value:.1f}", flush=True)
                if statistic.value >= GOAL:
                    raise ReachedError(statistic.step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gin_file")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    dopamine.add_collector("watcher", Watcher)
    bindings = [f"JaxDQNAgent.seed = {arguments.seed}", "CollectorDispatcher.collectors = ['watcher']"]
    dopamine.load_gin_configs([arguments.gin_file], bindings)
    with tempfile.TemporaryDirectory() as base_dir:
        runner = dopamine.create_runner(base_dir)
        try:
            runner.run_experiment()
        except ReachedError as reached:
            steps, seconds = runner.agent.agent.steps, time.process_time()
            print(f"Reached {GOAL} in iteration {reached}, after {steps:,} steps and {seconds:.0f} s of CPU time.")
        else:
            sys.exit(f"No iteration reached {GOAL}.")


if __name__ == "__main__":
    main()
