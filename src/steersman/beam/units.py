"""The units of readings and knobs. Lengths and angles convert; any other unit, such as A, is only a name."""

import re
from pathlib import Path

from steersman.beam.optics import Response
from steersman.errors import UsageError

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
RADIANS = {"rad": 1.0, "mrad": 1e-3, "urad": 1e-6}


def plain_unit(unit: str) -> str:
    unit = re.sub("[µμ]", "u", unit)
    return unit.lower() if unit.lower() in METRES | RADIANS else unit


def size_in(unit: str, other: str) -> float | None:
    """That of `unit` in the `other`, if both are lengths, both are angles, or they are the same."""
    unit, other = plain_unit(unit), plain_unit(other)
    for sizes in METRES, RADIANS, {unit: 1.0}:
        if unit in sizes and other in sizes:
            return sizes[unit] / sizes[other]
    return None


def converted(path: Path, response: Response, reading_unit: str, knob_unit: str) -> Response:
    """In those units; "" keeps the file's. Where the file states none, they only say what its numbers are."""
    reading_unit, per_reading = _target(path, "reading_unit", response.reading_unit, reading_unit, METRES)
    knob_unit, per_knob = _target(path, "knob_unit", response.knob_unit, knob_unit, RADIANS)
    values = response.values * per_reading * per_knob**-1
    return response._replace(values=values, reading_unit=reading_unit, knob_unit=knob_unit)


def _target(path: Path, option: str, stated: str, wanted: str, sizes: dict[str, float]) -> tuple[str, float]:
    """The unit to convert to, and the size of the `stated` one in it."""
    wanted = plain_unit(wanted) or stated
    if (size := size_in(stated or wanted, wanted)) is None:
        fix = f"Choose one of {', '.join(sizes)}" if stated in sizes else f"Use {stated}"
        raise UsageError(f"{option} cannot be {wanted}: {path} gives {stated}, with no way to convert. {fix}.")
    return wanted, size
