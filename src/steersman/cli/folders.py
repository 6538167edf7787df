"""Where a command keeps its records if it is given no --out."""

import datetime
import itertools
import re
from pathlib import Path


def unused_run_folder(label: str) -> Path:
    """A path under runs/, named after `label` and the time. The folder is not made."""
    stem = re.sub(r"[^\w.-]+", "-", f"{label}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
    candidates = (Path("runs", f"{stem}-{count}" if count > 1 else stem) for count in itertools.count(1))
    return next(path for path in candidates if not path.exists())
