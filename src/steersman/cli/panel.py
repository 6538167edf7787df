"""What an operator sees and is asked while a machine is tuned."""

import functools
import warnings
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from steersman.cli.display import show_table
from steersman.cli.views import ObjectiveView, OrbitView
from steersman.machine.claim import Claim
from steersman.machine.description import Changes, Description, Knobs
from steersman.machine.folder import MATRIX, restore_command
from steersman.machine.shift import Result

REASONS = {
    "step": "Proposed change",
    "missteer": "Random mis-steering",
    "best": "Back toward the best settings",
    "back": "Back from a shot that broke a constraint, or failed",
    "check": "There and back, to check that the monitors follow the beam",
    "measure": "A move to measure the response",
}


class Panel:
    """A line for each shot. If it is `live`, a terminal also shows the latest beam below those."""

    description: Description

    def __init__(self, live: bool) -> None:
        self._console, self._picture = Console(highlight=False), Text()
        self._live = Live(self, console=self._console, auto_refresh=False) if live else None
        self._stepped = False

    @functools.cached_property
    def _view(self) -> OrbitView | ObjectiveView:
        return (ObjectiveView if self.description.aim else OrbitView)(self.description)

    def __rich__(self) -> Text:
        return self._picture

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self._live:
            self._live.stop()
            self._console.line(1 if self._console.is_terminal else 2)  # elsewhere its last line has no end

    def show_shot(self, row: dict[str, Any]) -> None:
        if row["valid"]:
            told, self._picture = self._view.line(row), self._view.picture(row)
        else:
            told = Text(row["problem"], "yellow")
        self._console.print(Text.assemble(f"shot {row['shot']:>4}  {row['why']:<8}  ", told))  # which redraws the beam

    def show_beam(self) -> None:
        self._console.print(self._picture, end="\n\n")

    def confirm(self, why: str, changes: Changes) -> bool:
        self.show_beam()
        show_changes(REASONS[why], changes, self.description.knobs)
        self._stepped |= (agreed := _agrees("Write this?"))
        return agreed

    def keep_best(self) -> bool:
        return not self._stepped or _agrees("End at the best settings seen? If not, the initial ones come back.")

    def conclude(self, out: Path, result: Result, rough: bool, imagines: bool) -> None:
        rows = {"Shots": str(result.shots)} | (self._view.rows(result) if result.state in ("best", "untouched") else {})
        if imagines:
            rows["Imagination"] = "on"
        rows["Records"] = str(out)
        if (out / MATRIX).exists():
            rows["Agent's matrix"] = f"{out / MATRIX}{'; too rough for svd, but a start for response' * rough}"
        if result.state == "best":
            rows["To undo"] = restore_command(out)
        show_table(result.outcome, [*rows.items(), *noted(result)])


def warn_of_claims(description: Description) -> None:
    for folder in {mark.folder for mark in Claim(description).marks()}:
        warnings.warn(f"The run in {folder} is still at work, or has not put this machine back.", stacklevel=1)


def noted(result: Result) -> list[tuple[str, str]]:
    """What a run has found out about the devices."""
    rows = [("Masked", f"{name}: {reason}") for name, reason in result.masked.items()]
    rows += [("Left out", f"{name}: the agent distrusts it") for name in result.distrusted]
    if result.unchecked:
        rows.append(
            ("Unchecked", f"{', '.join(result.unchecked)}: hardly moved, so the goal was judged without them too")
        )
    return rows + [("Agent" if result.first_rms is not None else "Found", finding) for finding in result.findings]


def show_changes(title: str, changes: Changes, knobs: Knobs) -> None:
    rows = []
    for name, (old, new) in changes.items():
        digits, unit = (13, " Hz") if name == knobs.rf else (6, "")
        rows.append((name, f"{old:>11.{digits}g} → {new:>11.{digits}g}  ({new - old:+.4g}{unit})"))
    show_table(f"{title}, in {knobs.unit}", rows)


def _agrees(question: str) -> bool:
    """Only a typed yes does. A slip is asked about again, so that it does not end the run."""
    while True:
        try:
            answer = input(f"{question} [y/n] ").strip().lower()
        except EOFError:
            return False
        if answer in ("y", "yes", "n", "no"):
            return answer.startswith("y")
