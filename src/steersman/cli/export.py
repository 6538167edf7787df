"""`steersman export`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from steersman.errors import UsageError, unknown
from steersman.export.formats import FORMATS
from steersman.machine.description import Description
from steersman.machine.fitting import check_devices, devices_of
from steersman.machine.folder import INITIAL, MACHINE
from steersman.machine.machine_file import read_description


def export(
    path: Annotated[Path, Argument(help="A run folder, a saved agent or a Dopamine base_dir.")],
    format: Annotated[str, Option(help="numpy, onnx or torch.")] = "numpy",
    out: Annotated[
        Path | None, Option(help="The file to write.", show_default="policy_FORMAT.py or policy.onnx in the folder")
    ] = None,
    machine: Annotated[
        Path | None, Option(help="A machine file to check and to take limits from.", show_default="a tuning run's")
    ] = None,
) -> None:
    """Write a policy as one file that runs without JAX."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if (path / INITIAL).is_file() and not (path / "checkpoints").is_dir():
        raise UsageError(f"No agent learnt in {path}. Export the --policy that ran, with --machine {path / MACHINE}.")
    machine = machine or (path / MACHINE if (path / MACHINE).is_file() else None)
    description = read_description(machine) if machine else None

    from steersman.export.exporting import write
    from steersman.run.loading import open_saved

    run, _ = open_saved(path)
    if description:
        check_devices(run.recipe.devices, description)
    stem = "policy" if format == "onnx" else f"policy_{format}"
    out = out or (path if path.is_dir() else path.parent) / f"{stem}{FORMATS[format]}"
    difference = write(run, out, format, description and _with_limits(description))
    print(f"Wrote {out}. On random observations it differs from the agent by at most {difference:.1g}.")
    if description:
        print(f"Its units, limits and references are those of {machine}.")
    elif run.recipe.devices:
        print("It has no limits, and the reference orbit of its training. For a machine's own, add --machine.")


def _with_limits(description: Description) -> dict[str, Any]:
    """All in the machine's units, which need not be those of training."""
    knobs, monitors = description.knobs, description.readings
    limits = {"low": knobs.low, "high": knobs.high, "max_step": knobs.max_step}
    limits |= {} if description.aim else {"abort": monitors.abort}
    return devices_of(description).recorded() | {name: values.tolist() for name, values in limits.items()}
