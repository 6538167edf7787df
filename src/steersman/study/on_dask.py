"""Running jobs on a Dask cluster whose workers see the study's folder."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

from steersman.errors import UsageError, import_extra
from steersman.study.job import Job
from steersman.study.on_local import cores

SECONDS_TO_CONNECT = 10


class Dask:
    """Without a `scheduler`, starts a cluster on this machine's loopback."""

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        self._distributed = import_extra("distributed", "dask")
        if workers and scheduler:
            raise UsageError("--workers has no effect on a cluster that is already running. Leave it out.")
        self._workers, self._scheduler = workers or len(cores()), scheduler

    def __call__(self, jobs: list[Job], retry: bool) -> Generator[int, None, None]:
        distributed = self._distributed
        with self._client() as client:
            folder = jobs[0].folder
            if blind := [worker for worker, sees in client.run(folder.plan_file.exists).items() if not sees]:
                raise UsageError(f"The worker {blind[0]} cannot see {folder.path}. Put --out on a shared file system.")
            futures = {client.submit(job, pure=False, priority=-place): len(job.runs) for place, job in enumerate(jobs)}
            for future in distributed.as_completed(futures):
                if future.status == "finished":
                    yield futures[future]
                elif future.status == "error" and not isinstance(error := future.exception(), distributed.KilledWorker):
                    raise UsageError(
                        f"A worker cannot start a run ({error!r}). Install this steersman on every worker."
                    )
                elif future.status != "error":
                    raise UsageError("The Dask scheduler was lost. Start it again, and repeat the command.")

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        distributed = self._distributed
        with contextlib.ExitStack() as stack:
            cluster = self._scheduler or stack.enter_context(
                distributed.LocalCluster(
                    n_workers=self._workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its HTTP server runs even so
                    memory_limit=0,
                )
            )
            try:
                client = distributed.Client(cluster, timeout=SECONDS_TO_CONNECT)
            except (OSError, ValueError) as error:
                raise UsageError(f"No Dask scheduler answers at {cluster} ({error}). Check --scheduler.") from None
            yield stack.enter_context(client)
