"""The `steersman` command. Its commands import JAX only once they run."""

import io
import signal
import sys
import warnings
from typing import Any

import typer

from steersman.cli.dopamine import dopamine
from steersman.cli.evaluate import evaluate
from steersman.cli.explain import explain
from steersman.cli.export import export
from steersman.cli.listing import list_all
from steersman.cli.measure import measure
from steersman.cli.optics import optics
from steersman.cli.report import report
from steersman.cli.restore import restore
from steersman.cli.site import site
from steersman.cli.sweep import sweep
from steersman.cli.train import train
from steersman.cli.tune import tune
from steersman.cli.watch import watch
from steersman.errors import NonFiniteError, UsageError
from steersman.machine import MachineError

app = typer.Typer(
    help="Reinforcement learning that steers beams in few shots.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(train)
app.command()(evaluate)
app.command("list")(list_all)
app.command()(watch)
app.command()(optics)
app.command()(measure)
app.command()(tune)
app.command()(restore)
app.command()(export)
app.command()(sweep)
app.command()(report)
app.command()(dopamine)
app.command()(explain)
app.command()(site)


def command() -> None:
    """`main` in a process of its own, where no script has run before it."""
    main(own_process=True)


def main(arguments: list[str] | None = None, own_process: bool = False) -> None:
    """Exits with 2 on a user's mistake, 1 on a NaN or a machine's fault, and 128 + the signal's number when stopped."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without arrows or bars must not end a run
    sys.path.append("")  # so that my_module:MyLine-v0 finds a file in the current folder
    try:
        app(arguments, prog_name="steersman", obj={"own_process": own_process})
    except (UsageError, NonFiniteError, MachineError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
