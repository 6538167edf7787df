"""One small study through real processes, a real Dask cluster and a real SLURM, with workers killed on the way."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.heavy

STUDY = """
seeds = 3
agents = "per-naf"
steps = 60
eval_episodes = 2
keep_runs = true
set = { hidden_sizes = [8], batch_size = 8 }
[[grid]]
tasks = "awake"
[[grid]]
tasks = "Pendulum-v1"
preset = "default"
set.loop = "host"
task_wrappers = "trap:Trap"
"""
TRAP = """
import os, pathlib, signal, time
import gymnasium

HERE = pathlib.Path(__file__).parent


class Trap(gymnasium.wrappers.TransformReward):
    '''Holds one run at its 30th step for each file named armed-*, until the test has dealt with its process.'''

    def __init__(self, env):
        super().__init__(env, float)
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30 and (HERE / "fatal").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        for armed in sorted(HERE.glob("armed-*"))[: self.steps == 30]:
            try:
                armed.rename(held := HERE / armed.name.replace("armed", "held"))
            except FileNotFoundError:
                break
            held.write_text(f"{os.getpid()} {os.getenv('SLURM_ARRAY_JOB_ID')}_{os.getenv('SLURM_ARRAY_TASK_ID')}")
            while held.exists():
                time.sleep(0.05)
        return super().step(action)
"""


class Bench:
    def __init__(self, home):
        self.home, self.inside, self.variables, self.started = home, [], {}, []
        (home / "study.toml").write_text(STUDY)
        (home / "trap.py").write_text(TRAP)

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen([*self.inside, *command], cwd=self.home, env=os.environ | self.variables, **pipes)
        self.started.append(process)
        return process

    def sweep(self, *flags):
        return self.start(sys.executable, "-m", "steersman", "sweep", "study.toml", "--out", "out", *flags)

    def arm(self, name):
        (self.home / f"armed-{name}").touch()

    @contextlib.contextmanager
    def held(self, name, sweep):
        """The ids of the process and the SLURM job that the trap holds."""
        held, deadline = self.home / f"held-{name}", time.monotonic() + 400
        while not (held.exists() and held.read_text()):
            assert sweep.poll() is None, sweep.communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.1)
        process, job = held.read_text().split()
        yield int(process), job
        held.unlink()

    def results(self):
        files = sorted((self.home / "out").glob("runs/*/seed-*.json"))
        found = {f"{path.parent.name}/{path.name}": json.loads(path.read_text()) for path in files}
        return {name: {**result, "seconds": None} for name, result in found.items()}


def finish(process, status=0):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


@pytest.fixture
def bench(tmp_path):
    yield (bench := Bench(tmp_path))
    for held in tmp_path.glob("held-*"):
        held.unlink()
    for process in bench.started:
        process.kill()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("undisturbed"))
    finish(bench.sweep("--workers", "1"))
    results = bench.results()
    assert [result["status"] for result in results.values()] == ["done"] * 6
    assert len({result["scores"]["eval_return"] for result in results.values()}) == 6
    return results


@pytest.fixture
def slurm(bench, tmp_path_factory, require, missing):
    require("submitit")
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "ip", "nsenter"))) or os.geteuid():
        missing("a one-node SLURM needs root, and Debian's slurm-wlm, munge and iproute2")
    folder, script = tmp_path_factory.mktemp("slurm"), Path(__file__).with_name("one_node_slurm.sh")
    with subprocess.Popen(
        ["bash", script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as cluster:
        if not (process := cluster.stdout.readline().strip()):
            missing("the one-node SLURM did not start; it needs the right to make a network namespace")
        bench.inside = ["nsenter", "--net", "--target", process]
        bench.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        yield


@pytest.mark.parametrize("on", ["local", "dask"])
def test_a_killed_worker_loses_no_run(bench, expected, on, require):
    require({"dask": "distributed"}.get(on, "os"))
    bench.arm("kill")
    sweep = bench.sweep("--on", on)
    with bench.held("kill", sweep) as (worker, _):
        os.kill(worker, signal.SIGKILL)
    assert "6 of 6 runs" in finish(sweep)
    assert bench.results() == expected


def test_a_killed_sweep_takes_its_workers_along_and_goes_on_where_it_was(bench, expected):
    bench.arm("kill")
    sweep = bench.sweep("--seeds", "2", "--workers", "1")
    with bench.held("kill", sweep) as (worker, _):
        process = psutil.Process(worker)
        sweep.kill()
        time.sleep(1)
    finish(sweep, -signal.SIGKILL)  # its output ends only once the worker has
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    assert list((bench.home / "out").glob("runs/Pendulum*/seed-0/checkpoints/step-0000000030.*"))
    (done,) = (bench.home / "out").glob("runs/*/seed-*.json")
    written = done.stat().st_mtime_ns
    finish(bench.sweep())
    assert bench.results() == expected
    assert done.stat().st_mtime_ns == written


def test_a_run_that_always_kills_its_process_is_recorded_and_the_rest_go_on(bench):
    (bench.home / "fatal").touch()
    assert "died 3 times" in finish(bench.sweep("--seeds", "1", "--workers", "1"), 1)
    assert {name[:5]: result["status"] for name, result in bench.results().items()} == {
        "Pendu": "failed",
        "awake": "done",
    }


def test_slurm_splits_arrays_and_survives_a_requeue_a_time_limit_and_a_kill(bench, expected, slurm):
    for name in ("1-requeue", "2-limit", "3-kill"):
        bench.arm(name)
    sweep = bench.sweep("--on", "slurm", "--workers", "3", "--slurm", "time=9")
    with bench.held("1-requeue", sweep) as (worker, job):
        process = psutil.Process(worker)
        finish(bench.start("scontrol", "requeue", job))
        process.wait(60)
    with bench.held("2-limit", sweep) as (worker, _):
        os.kill(worker, signal.SIGUSR2)  # what SLURM sends before the time limit
    with bench.held("3-kill", sweep) as (worker, _):
        os.kill(worker, signal.SIGKILL)
    assert "6 of 6 runs" in finish(sweep)
    assert bench.results() == expected
    jobs = finish(bench.start("scontrol", "show", "jobs"))
    assert jobs.count("Restarts=0") <= jobs.count("Restarts=") - 1
    assert "ArrayTaskId=1" in jobs
    assert "ArrayTaskId=2" not in jobs
