"""Whether what a policy has learnt applies to a machine."""

import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from steersman.errors import UsageError
from steersman.machine.description import Description

if TYPE_CHECKING:
    from steersman.envs.task import Devices


def check_devices(trained: "Devices | None", description: Description) -> None:
    """Names, order, units and scales must agree. The reference need not: observations are offsets from it."""
    refusal = f"This policy does not fit {description.path}:"
    if trained is None:
        raise UsageError(f"{refusal} it was trained without named devices. Train it on a steering task or a machine.")
    knobs, monitors = description.knobs, description.readings
    sides = (
        ("knobs", knobs, trained.knobs, trained.knob_unit, "step", trained.step),
        ("readings", monitors, trained.readings, trained.reading_unit, "weight", trained.reading_scale),
    )
    for title, group, names, unit, key, scales in sides:
        if tuple(names) != group.names:
            raise UsageError(f"{refusal} {_difference(title, names, group.names)}.")
        if not unit:
            warnings.warn(f"The policy states no unit for its {title}, so {group.unit} is not checked.", stacklevel=2)
        elif _plain(unit) != _plain(group.unit):
            raise UsageError(f"{refusal} it has its {title} in {unit}, not {group.unit}. Train it in {group.unit}.")
        for index in np.flatnonzero(~np.isclose(scales, given := getattr(group, key), rtol=1e-5, atol=0))[:1]:
            fix = "Use the policy's, and for smaller moves set max_step" if key == "step" else "Use the policy's"
            raise UsageError(
                f"{refusal} for {names[index]} it has {key} = {scales[index]:.7g}, not {given[index]:.7g}. {fix}."
            )


def _difference(title: str, trained: Sequence[str], given: Sequence[str]) -> str:
    if absent := [name for name in trained if name not in given]:
        return f"it needs {', '.join(absent)} among the {title}. Add or unmask that, or train a policy without"
    if extra := [name for name in given if name not in trained]:
        return f"it was trained without the {title} {', '.join(extra)}. Leave that out, or train a policy with it"
    return f"its {title} are in another order. List them as {', '.join(trained)}"


def _plain(unit: str) -> str:
    return re.sub("[µμ]", "u", unit)
