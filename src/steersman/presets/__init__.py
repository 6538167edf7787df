"""Presets: TOML files with a `summary`, a table for each family of agents, and tables that refine single agents.

One that `extends` another also has those of the other's tables that it lacks.
"""

import functools
import tomllib
from importlib import resources
from typing import Any


@functools.cache
def all_presets() -> dict[str, dict[str, Any]]:
    files = sorted((file for file in resources.files(__name__).iterdir() if file.name.endswith(".toml")), key=str)
    presets = {file.name.removesuffix(".toml"): tomllib.loads(file.read_text("utf-8")) for file in files}
    return {name: presets[own.pop("extends")] | own if "extends" in own else own for name, own in presets.items()}
