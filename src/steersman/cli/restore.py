"""`steersman restore`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from steersman import machine
from steersman.cli.terminal import show_changes
from steersman.machine.folder import Folder


def restore(
    folder: Annotated[Path, Argument(metavar="DIR", help="The records of `steersman tune` or `measure`.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only print what would change.")] = False,
    keep: Annotated[
        bool, Option("--keep", help="Move nothing, and let new runs start from the present settings.")
    ] = False,
) -> None:
    """Take a machine back to its settings before a run, in limited steps."""
    changes = machine.restore(folder, keep=keep, dry_run=dry_run)
    if keep:
        print("Nothing was written. A new run will take the present settings as its initial ones.")
        return
    show_changes("Would restore" if dry_run else "Restored", changes, Folder(folder).read()[0].knobs)
    print("This was a dry run: nothing was written." if dry_run else "The machine is back at its initial settings.")
