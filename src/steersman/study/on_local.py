"""Running jobs on this machine: one lasting process on each core, or on each GPU."""

import collections
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator
from multiprocessing.connection import Connection, wait

import psutil

from steersman.errors import UsageError
from steersman.study.job import Job

SPAWN = multiprocessing.get_context("spawn")  # a fork of a process that has started JAX can deadlock
SECONDS_TO_SAVE = 60


def cores() -> list[int]:
    """Those that this process may use."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(psutil.cpu_count()))


def gpus() -> list[str]:
    """Those that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    import jax  # not at the top, since a worker must choose its GPU before JAX starts

    numbers = [str(device.id) for device in jax.local_devices() if device.platform == "gpu"]
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(numbers)).split(",")[: len(numbers)]


class Local:
    def __init__(self, workers: int | None, gpus: list[str]) -> None:
        self._gpus, self._cores = gpus, cores()
        if workers and workers > len(self._cores):
            raise UsageError(f"--workers {workers} is more than the {len(self._cores)} cores here. Lower it.")
        self._workers = workers or len(gpus) or len(self._cores)

    def __call__(self, jobs: list[Job], retry: bool) -> Generator[int, None, None]:
        waiting, busy = collections.deque(jobs), {}
        processes = []

        def hand_out(place: int, pipe: Connection | None = None) -> None:
            if waiting:
                if pipe is None:
                    pipe, theirs = SPAWN.Pipe()
                    gpu = self._gpus[place % len(self._gpus)] if self._gpus else None
                    # With cores to spare, pinning would crowd every sweep on this machine onto the first few.
                    core = self._cores[place] if self._workers == len(self._cores) and not self._gpus else None
                    processes.append(SPAWN.Process(target=_serve, args=(theirs, core, gpu)))
                    processes[-1].start()
                    theirs.close()
                busy[pipe] = place, (job := waiting.popleft())
                with contextlib.suppress(OSError):  # a death shows when the answer is read
                    pipe.send(job)

        try:
            for place in range(self._workers):
                hand_out(place)
            while busy:
                for pipe in wait(busy):
                    assert isinstance(pipe, Connection)
                    place, job = busy.pop(pipe)
                    try:
                        pipe.recv()
                    except (EOFError, OSError):
                        hand_out(place)
                    else:
                        hand_out(place, pipe)
                        yield len(job.runs)
        finally:
            for process in processes:
                process.terminate()  # a long run saves itself first
            for process in processes:
                process.join(SECONDS_TO_SAVE)
                process.kill()


def _serve(pipe: Connection, core: int | None, gpu: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the sweep's to pass on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    if core is not None and sys.platform == "linux":
        os.sched_setaffinity(0, {core})
    with contextlib.suppress(EOFError):
        while True:
            pipe.recv()()
            pipe.send(None)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
