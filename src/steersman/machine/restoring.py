"""The way back to a run's initial settings, for the run itself and for whoever comes after it."""

import contextlib
import functools
import logging
import threading
from collections.abc import Collection
from pathlib import Path

import numpy as np

from steersman.errors import UsageError
from steersman.machine.claim import Claim
from steersman.machine.description import Changes, Description
from steersman.machine.errors import Blocked, Interference, MachineError
from steersman.machine.folder import Folder
from steersman.machine.guard import Guard, Watch, unwatched
from steersman.machine.link import Link, Machine, described
from steersman.machine.lookout import Lookout
from steersman.machine.signals import Signals
from steersman.machine.systems import reached

NOT_RESTORED = "The machine is NOT restored."
UNDER_WAY = "Restoring the initial settings. Ctrl-C waits for that; only kill -9 stops it."


def restore(out: Path | str, *, machine: Machine | None = None, keep: bool = False, dry_run: bool = False) -> Changes:
    """Takes a machine back, in limited steps, to the initial settings of the run in the folder `out`.

    With beam, it watches the orbit and the losses, and turns back rather than drive one past its limit. Returns each
    knob's setting before and after. `keep` instead accepts the settings as they are, so that a new run may start from
    them; `dry_run` only reads. `machine` stands in for the [machine] table of the run's file.
    """
    if keep and dry_run:
        raise UsageError("keep and dry_run exclude each other. Leave one out.")
    folder, signals = Folder(out), Signals()
    description, initial = folder.read()
    claim = Claim(description)
    with contextlib.nullcontext() if dry_run else claim.locked():
        claim.check_clear(folder.path)
        if keep:
            claim.clear()
            return {}
        with reached(description, machine) as found, signals.caught():
            record = functools.partial(folder.note_write, description)
            link = Link(found, description.knobs.channels, signals.check)
            guard = Guard(description.knobs, description.shots, link, record)
            planned = description.knobs.changes(guard.survey(), initial)
            if not dry_run:
                with signals.held():
                    if astray := go_back_watched(description, link, guard, initial, folder.masked()):
                        raise MachineError(f"{NOT_RESTORED} {astray}")
                    claim.clear()
            return planned


def go_back_watched(
    description: Description, link: Link, guard: Guard, initial: np.ndarray, masked: Collection[str]
) -> str:
    """`go_back` on a machine that may be another by now, where the old settings would lose the beam."""
    start, lookout = guard.settings, Lookout(description.watched, link, initial, masked)
    try:
        if astray := go_back(guard, initial, lookout):
            return f"{astray} Mend that, and restore again."
        if guard.has_written:
            lookout.look(guard.settings)
    except Blocked as error:
        left = "Nothing was written."
        if guard.has_written:
            astray = go_back(guard, np.where(description.knobs.inside(start), start, initial))
            left = astray or "The knobs are back where the restore found them."
        return (
            f"{error} {left} Without beam, steersman restore goes all the way; with --keep, it accepts the settings "
            "as they are."
        )
    return ""


def go_back(guard: Guard, initial: np.ndarray, watch: Watch = unwatched) -> str:
    """Restores, and tells in a sentence what is still astray."""
    # From another thread, so that a blocked terminal cannot hold up the restore.
    notice = threading.Timer(1.0, logging.getLogger(__name__).warning, [UNDER_WAY])
    notice.daemon = True
    try:
        with contextlib.suppress(RuntimeError):  # no thread is to be had
            notice.start()
        astray = guard.restore(initial, watch)
    except Blocked:
        raise
    except Interference as error:
        return f"{error} Nothing more was written, so as not to undo their work."
    except Exception as error:
        return described(error)
    finally:
        notice.cancel()
    return astray and f"{astray}."
