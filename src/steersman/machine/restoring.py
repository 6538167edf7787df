"""The way back to a run's initial settings, for the run itself and for whoever comes after it."""

import contextlib
import functools
import logging
import threading
from pathlib import Path

import numpy as np

from steersman.errors import UsageError
from steersman.machine.description import Changes
from steersman.machine.errors import Interference, MachineError
from steersman.machine.folder import Claim, Folder
from steersman.machine.guard import Guard
from steersman.machine.link import Link, Machine, described
from steersman.machine.signals import Signals
from steersman.machine.systems import reached

NOT_RESTORED = "The machine is NOT restored."
UNDER_WAY = "Restoring the initial settings. Ctrl-C waits for that; only kill -9 stops it."


def restore(out: Path | str, *, machine: Machine | None = None, keep: bool = False, dry_run: bool = False) -> Changes:
    """Takes a machine back, in limited steps, to the initial settings of the run in the folder `out`.

    Returns each knob's setting before and after. `keep` instead accepts the settings as they are, so that a new run
    may start from them; `dry_run` only reads.
    """
    if keep and dry_run:
        raise UsageError("keep and dry_run exclude each other. Leave one out.")
    folder, signals = Folder(out), Signals()
    description, initial = folder.read()
    claim = Claim(description.path)
    with contextlib.nullcontext() if dry_run else claim.locked():
        claim.check_clear(folder.path)
        if keep:
            claim.clear()
            return {}
        with reached(description, machine) as found, signals.caught():
            record = functools.partial(folder.note_write, description)
            guard = Guard(description.knobs, description.shots, Link(found, signals.check), record)
            planned = description.knobs.changes(guard.survey(), initial)
            if not dry_run:
                with signals.held():
                    if astray := go_back(guard, initial):
                        raise MachineError(f"{NOT_RESTORED} {astray} Mend that, and repeat this command.")
                    claim.clear()
            return planned


def go_back(guard: Guard, initial: np.ndarray) -> str:
    """Restores, and tells in a sentence what is still astray."""
    # From another thread, so that a blocked terminal cannot hold up the restore.
    notice = threading.Timer(1.0, logging.getLogger(__name__).warning, [UNDER_WAY])
    notice.daemon = True
    try:
        with contextlib.suppress(RuntimeError):  # no thread is to be had
            notice.start()
        astray = guard.restore(initial)
    except Interference as error:
        return f"{error} Nothing more was written, so as not to undo their work."
    except Exception as error:
        return described(error)
    finally:
        notice.cancel()
    return astray and f"{astray}."
