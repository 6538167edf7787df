"""Steps a second of many copies, on one core and on two. On an idle Linux machine: python -m benchmarks.copies_speed"""

import os
import subprocess
import sys
import time

import numpy as np

import steersman

PPO = {"rollout_steps": 32, "epochs": 4}
# The environment, the steps of a lap, and the options.
CASES = {
    "compiled": ("CartPole-v1", 32_768, PPO | {"num_envs": 1024, "batch_size": 4096, "hidden_sizes": (256, 256)}),
    "spawned": ("Humanoid-v5", 1024, PPO | {"num_envs": 8, "batch_size": 256, "spawn": True}),
    "in one process": ("Humanoid-v5", 1024, PPO | {"num_envs": 8, "batch_size": 256}),
}


def speed(case):
    env, steps, options = CASES[case]
    agent, seconds = steersman.Agent("ppo", env, preset="default", **options).learn(steps), []
    for _ in range(5):
        started = time.perf_counter()
        agent.learn(steps)
        seconds.append(time.perf_counter() - started)
    agent.close()
    return steps / np.median(seconds)


def main():
    cores = [*map(str, sorted(os.sched_getaffinity(0)))]
    print("| Copies | Environment | One core | Two cores |\n" + "|---" * 4 + "|")
    for case, (env, _, options) in CASES.items():
        pinned = (["taskset", "-c", ",".join(cores[:count])] for count in (1, 2))
        run = [sys.executable, "-m", "benchmarks.copies_speed", case]
        one, two = (float(subprocess.check_output([*prefix, *run])) for prefix in pinned)
        print(f"| {options['num_envs']:,}, {case} | {env} | {one:,.0f} | {two:,.0f} |", flush=True)


if __name__ == "__main__":
    print(speed(sys.argv[1])) if sys.argv[1:] else main()
