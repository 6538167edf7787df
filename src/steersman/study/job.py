"""The piece of a sweep that is sent to a worker. It imports JAX only once it is called."""

import dataclasses
import os
import sys
from pathlib import Path

from steersman.study.folder import StudyFolder
from steersman.study.plan import Run


@dataclasses.dataclass(frozen=True)
class Job:
    """Safe to call twice, and to kill at any moment."""

    folder: StudyFolder
    runs: list[Run]
    keep: bool
    width: int  # of the vmap; 1 is none
    home: str = dataclasses.field(default_factory=lambda: str(Path.cwd()))  # where the user's own modules are

    def __call__(self) -> None:
        # XLA sums in another order on more threads, and times its GPU kernels to choose between them.
        os.environ.setdefault("PJRT_NPROC", "1")
        if "autotune_level" not in (flags := os.environ.get("XLA_FLAGS", "")):
            os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_autotune_level=0"
        if self.home not in sys.path:
            sys.path.append(self.home)
        from steersman.study import trials

        if self.width > 1:
            trials.run_together(self.folder, self.runs, self.width)
        else:
            for run in self.runs:
                trials.run_alone(self.folder, run, self.keep)
