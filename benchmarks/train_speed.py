"""Time and peak memory of whole `steersman train` commands, on Linux: taskset -c 0 python -m benchmarks.train_speed"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

REPEATS = 3
COMMANDS = {"per-naf2 awake": 600, "dqn CartPole-v1": 100_000, "dqn CartPole-v1 --set loop=host": 10_000}


def measured(command, steps, cache):
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "steersman", "train", *command.split(), "--steps", str(steps), "--out", out]
        started, variables = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, env=variables) as run:
            _, status, usage = os.wait4(run.pid, 0)
        if status:
            sys.exit(f"steersman train {command} failed.")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def one_round(command, steps):
    """With an empty compile cache, with the cache that this leaves, and with that for ten times the steps."""
    with tempfile.TemporaryDirectory() as cache:
        return [measured(command, count, cache) for count in (steps, steps, 10 * steps)]


def main():
    print("| `steersman train` | Steps | Cold | Warm | Warm, ten times the steps |\n" + "|---" * 5 + "|")
    for command, steps in COMMANDS.items():
        medians = np.median([one_round(command, steps) for _ in range(REPEATS)], axis=0)
        cells = " | ".join(f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in medians)
        print(f"| `{command}` | {steps:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
