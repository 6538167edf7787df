"""`steersman measure`"""

import os
import shutil
import sys
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from steersman.cli.display import show_table
from steersman.cli.folders import unused_run_folder
from steersman.cli.terminal import Terminal, noted, show_changes, warn_of_claims
from steersman.errors import UsageError
from steersman.machine import MachineError, Stopped
from steersman.machine.folder import MATRIX
from steersman.machine.link import described
from steersman.machine.measuring import Measured, errors_beside, surveyed
from steersman.machine.restoring import NOT_RESTORED
from steersman.machine.survey import Survey

UNFINISHED = 3  # the exit status


def measure(
    file: Annotated[Path, Argument(metavar="MACHINE.toml", help="The knobs, limits and readings.")],
    out: Annotated[
        Path | None, Option(help="A new .csv file for the matrix. Its errors and a picture go beside it.")
    ] = None,
    confirm: Annotated[bool, Option("--confirm", help="Write, but ask before each move.")] = False,
    write: Annotated[bool, Option("--write", help="Write without asking.")] = False,
    model: Annotated[Path | None, Option(help="A Twiss table, lattice or earlier matrix, which saves shots.")] = None,
    records: Annotated[Path | None, Option(help="A new folder for the log.", show_default="one under runs/")] = None,
) -> None:
    """Measure the response matrix, and restore. Without --confirm or --write, only read and print the plan."""
    if confirm and write:
        raise UsageError("--confirm and --write exclude each other. Give one.")
    folder, terminal = records or unused_run_folder(f"measure-{file.stem}"), Terminal(live=write)
    copies = _copies(folder, out) if out else {}
    asks = terminal.confirm if confirm else None
    survey = Survey(file, model, out=folder, write=write, confirm=asks, on_shot=terminal.show_shot)
    terminal.description = survey.description
    plan = f"Measuring takes {survey.shots_needed} of the {survey.description.shots.budget} shots in the budget."
    if not (write or confirm):
        warn_of_claims(survey.description)
        with survey:
            show_changes("First move", survey.first_change(), survey.description.knobs)
        print(f"{plan} This was a dry run: nothing was written. To measure, add --confirm or --write.")
        return
    print(f"{plan} The initial settings and the log go to {folder}.", flush=True)
    warnings.filterwarnings("ignore", NOT_RESTORED)  # it is printed below
    try:
        with terminal:
            found = surveyed(survey, folder)
    except Stopped as error:
        print(error, *error.__notes__, file=sys.stderr)
        raise SystemExit(1 if survey.result and survey.result.state == "unrestored" else UNFINISHED) from None
    except BaseException as error:
        print(*getattr(error, "__notes__", [survey.outcome or "Nothing was written to the machine."]), file=sys.stderr)
        if isinstance(error, OSError | UsageError) and survey.result and survey.result.state != "untouched":
            raise MachineError(f"The run failed after it had moved the machine: {described(error)}") from error
        raise
    _deliver(found, folder, copies, f"Measured on {file.name}")
    assert survey.result
    matrix, errors, picture = copies.values() or _files(folder / MATRIX)
    rows = [("Shots", str(found.shots)), ("Matrix", str(matrix)), ("Errors", f"{errors}; {_typical(found)}")]
    rows += [("Picture", str(picture)), ("Records", str(folder)), *noted(survey.result)]
    if survey.result.masked:
        rows.append(("To steer by it", "list the masked monitors under masked in the machine file"))
    show_table(survey.outcome, rows + [("Found", finding) for finding in found.findings])


def _files(matrix: Path) -> tuple[Path, Path, Path]:
    return matrix, errors_beside(matrix), matrix.with_suffix(".png")


def _copies(folder: Path, out: Path) -> dict[Path, Path]:
    """Where each result in `folder` is to go, if it can."""
    if out.suffix.lower() != ".csv":
        raise UsageError(f"--out {out} does not end in .csv. The matrix is written as CSV, so name it so.")
    if out.resolve().parent == folder.resolve():
        raise UsageError(f"--out {out} lies in the records, which get the matrix anyway. Leave one out.")
    for path in filter(os.path.lexists, _files(out)):
        raise UsageError(f"{path} exists already, and is not overwritten. Move it, or choose another --out.")
    home = next(parent for parent in out.resolve().parents if parent.exists())
    if not (home.is_dir() and os.access(home, os.W_OK | os.X_OK)):
        raise UsageError(f"Cannot write {out} in {home}. Choose another place.")
    return dict(zip(_files(folder / MATRIX), _files(out), strict=True))


def _deliver(found: Measured, folder: Path, copies: dict[Path, Path], title: str) -> None:
    from steersman.plots.measured import plot_measured

    try:
        plot_measured(_files(folder / MATRIX)[-1], found.response, found.errors, title)
        for source, target in copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            with source.open("rb") as kept, target.open("xb") as new:  # it may have appeared meanwhile
                shutil.copyfileobj(kept, new)
    except OSError as error:
        raise MachineError(
            f"Cannot write {error.filename}: {error.strerror}. The machine is restored, and the matrix is in "
            f"{folder / MATRIX}."
        ) from None


def _typical(found: Measured) -> str:
    squares = [np.nansum(each.values**2, axis=0) for each in (found.errors, found.response)]
    return f"typically {np.median(np.sqrt(squares[0] / (squares[1] + 1e-300))):.2%} of a knob's response"
