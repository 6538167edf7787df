"""Time and memory of sweeps: python -m benchmarks.study_speed scaling, or python -m benchmarks.study_speed STUDY OUT"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SCALING = 'agents = "per-naf2"\ntasks = "awake"\npreset = "published-awake"\nfirst_seed = 100\n'
RUNS = 160


def measured(*arguments):
    """The seconds that a sweep takes from its command to its end, and the most megabytes in any of its processes."""
    started, peak = time.perf_counter(), 0
    sweep = subprocess.Popen(
        [sys.executable, "-m", "steersman", "sweep", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    while sweep.poll() is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(sweep.pid)
            peak = max(peak, *(process.memory_info().rss for process in (parent, *parent.children())))
        with contextlib.suppress(subprocess.TimeoutExpired):
            sweep.wait(2)  # looking more often would take time from the workers
    if sweep.returncode:
        raise SystemExit(sweep.returncode)
    return time.perf_counter() - started, peak / 1e6


def scaling():
    with tempfile.TemporaryDirectory() as folder:
        (study := Path(folder, "study.toml")).write_text(SCALING)
        measured(study, "--out", Path(folder, "compile"), "--seeds", 1)
        print("| Runs | Cores | Seconds | MB in the largest process |\n|---|---|---|---|")
        for runs, cores in ((RUNS // 10, 2), (RUNS, 2), (RUNS, 1)):
            out = Path(folder, f"{runs}-{cores}")
            seconds, peak = measured(study, "--out", out, "--seeds", runs, "--workers", cores)
            print(f"| {runs} | {cores} | {seconds:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("out", nargs="?")
    arguments = parser.parse_args()
    if arguments.study == "scaling":
        scaling()
    else:
        seconds, peak = measured(arguments.study, *(["--out", arguments.out] if arguments.out else []))
        print(f"{seconds / 60:.1f} minutes, and {peak:.0f} MB in the largest process")
