"""Loading an environment through Badger's factory, with no window and no change to Badger's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from steersman.errors import UsageError, import_extra, unknown
from steersman.options import checked


def without_dialogs() -> None:
    """Making a `BadgerError` opens a dialog. Outside a Qt program that kills the process, and nothing is restored."""
    errors = import_extra("badger.errors", "badger")
    if import_extra("PyQt5.QtWidgets", "badger").QApplication.instance() is None:
        errors.BadgerError.show_message_box = lambda _: None


def plugged_in(name: str, parameters: Mapping[str, Any], plugins: str | None, beside: Path) -> Any:
    """The environment `name`, with its interface. The folder `plugins` is by default that of Badger's settings."""
    parameters = checked("machine.parameters", parameters, dict[str, Any])
    factory = _factory(
        None if plugins is None else beside / Path(checked("machine.plugins", plugins, str)).expanduser()
    )
    if name not in factory.list_env():
        raise unknown(f"environment in {factory.BADGER_PLUGIN_ROOT}:", name, factory.list_env())
    kind, configs = factory.get_env(name)
    for key in parameters:
        if key not in configs["params"]:  # which Badger would ignore
            raise unknown(f"parameter of {name}:", key, configs["params"])
    try:
        return import_extra("badger.environment", "badger").instantiate_env(kind, configs | {"params": parameters})
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UsageError(f"The environment {name} refuses its parameter {key}: {first['msg']}.") from None


def _factory(given: Path | None) -> Any:
    setting = import_extra("badger.settings", "badger").init_settings().config.BADGER_PLUGIN_ROOT
    if not (named := given or setting.value):
        raise UsageError("Badger's settings name no folder of plug-ins. Give it as plugins under [machine].")
    if not ((root := Path(named).resolve()) / "environments").is_dir():
        raise UsageError(f"{root} has no folder environments. Give Badger's plug-in root as plugins under [machine].")
    # The factory reads this once, as it is imported. It is changed in memory only, and only for that moment.
    saved, setting.value = setting.value, str(root)
    try:
        factory = import_extra("badger.factory", "badger")
    finally:
        setting.value = saved
    if Path(factory.BADGER_PLUGIN_ROOT).resolve() != root:
        raise UsageError(
            f"Badger has loaded the plug-ins of {factory.BADGER_PLUGIN_ROOT}. Use {root} in a new process."
        )
    return factory
