"""What an operator sees and is asked while a machine is tuned."""

import functools
import math
import shlex
import sys
import time
import warnings
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from steersman.cli import keys
from steersman.cli.display import show_table
from steersman.cli.views import ObjectiveView, OrbitView
from steersman.machine.claim import Claim
from steersman.machine.controls import TITLES, Controls
from steersman.machine.description import Changes, Description, Knobs
from steersman.machine.ending import Result
from steersman.machine.errors import Halted
from steersman.machine.folder import MATRIX, restore_command

REDRAW, QUIET = 0.1, 60.0  # seconds between a feedback's pictures, and between its lines


class Terminal:
    """A line for each shot. If it is `live`, a terminal also shows the latest beam below those."""

    description: Description

    def __init__(self, live: bool) -> None:
        self._console, self._row = Console(highlight=False), dict[str, Any]()  # the latest good one
        self._live = Live(self, console=self._console, auto_refresh=False) if live else None
        self.controls, self._listens, self._waits = Controls(self.tell), False, False
        self._stepped, self._drawn, self._printed = False, -math.inf, -math.inf

    @functools.cached_property
    def _view(self) -> OrbitView | ObjectiveView:
        return (ObjectiveView if self.description.aim else OrbitView)(self.description)

    def __rich__(self) -> Text:
        picture = self._view.picture(self._row, self._console.size) if self._row else Text()
        if self._live and self.description.feedback and self._row:
            picture = Text("\n", no_wrap=True).join([self._line(self._row), picture])
        return picture.append(f"\n{keys.HELP}", "dim") if self._live and self._listens else picture

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._listens = False
        if self._live:
            self._live.stop()
            self._console.line(1 if self._console.is_terminal else 2)  # elsewhere its last line has no end

    def take_orders(self, from_a_page: bool) -> None:
        """From the keyboard, if there is one. Answers that come through a pipe are read only when they are due."""
        self._listens = bool(sys.stdin and sys.stdin.isatty())
        self._waits = self._listens or from_a_page
        if self._listens:
            keys.listen(self.controls, self.tell)

    def tell(self, note: str) -> None:
        self._console.print(Text(note, "bold"))

    def show_shot(self, row: dict[str, Any]) -> None:
        if row["valid"]:
            self._row = row
            self._view.note(row)
        if not self.description.feedback or (now := time.monotonic()) > self._printed + QUIET:
            self._printed = time.monotonic()
            self._console.print(self._line(row))  # which redraws the beam
        elif self._live and now > self._drawn + REDRAW:
            self._drawn = now
            self._live.refresh()

    def show_beam(self) -> None:
        self._console.print(self, end="\n\n")

    def confirm(self, why: str, changes: Changes) -> bool:
        self.show_beam()
        show_changes(TITLES[why], changes, self.description.knobs)
        if (agreed := self._agrees("Write this?", TITLES[why], changes)) is None:
            raise Halted
        self._stepped |= agreed
        return agreed

    def keep_best(self) -> bool:
        question = "End at the best settings seen? If not, the initial ones come back, or those last made by hand."
        return not self._stepped or self._agrees(question, question, {}) is not False

    def _agrees(self, question: str, title: str, changes: Changes) -> bool | None:
        """Only a yes does; None stands for a pause or a stop. A slip is asked about again, so as not to end the run."""
        if self._waits:
            self._console.print(
                Text(f"{question} [y/n]  {keys.HELP}" if self._listens else f"{question} See the page.")
            )
            return self.controls.put(title, changes)
        while True:
            try:
                answer = input(f"{question} [y/n] ").strip().lower()
            except EOFError:
                return False
            if answer in keys.ANSWERS:
                return keys.ANSWERS[answer]

    def _line(self, row: dict[str, Any]) -> Text:
        told = self._view.line(row) if row["valid"] else Text(row["problem"], "yellow")
        return Text.assemble(f"shot {row['shot']:>4}  {row['why']:<8}  ", told)

    def conclude(self, out: Path, result: Result, rough: bool, imagines: bool) -> None:
        rows = {"Ended": result.reason, "Shots": str(result.shots)}
        rows |= {} if result.state in ("initial", "unrestored") else self._view.rows(result)
        if imagines:
            rows["Imagination"] = "on"
        rows["Records"] = str(out)
        if (out / MATRIX).exists():
            rows["Agent's matrix"] = f"{out / MATRIX}{'; too rough for svd, but a start for response' * rough}"
        rows["For the logbook"] = f"steersman report {shlex.quote(str(out))}"
        if result.state in ("best", "kept"):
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
