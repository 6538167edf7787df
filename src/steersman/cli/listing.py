"""`steersman list`"""

import json
import textwrap
from collections.abc import Mapping
from typing import Annotated, Any

import tomli_w
from typer import Argument

from steersman.agents.registry import AGENTS, add_installed_agents, find_agent
from steersman.cli.display import show_table
from steersman.envs import atari, dmc, minatar
from steersman.envs.registry import TASKS, default_task, is_task
from steersman.errors import unknown
from steersman.files import read_toml
from steersman.presets import all_presets
from steersman.study.shipped import all_studies


def list_all(name: Annotated[str | None, Argument(help="An agent, a task, a preset or a study.")] = None) -> None:
    """List the agents, tasks, presets and studies, or the options of one."""
    presets = all_presets()
    add_installed_agents()
    if name is None:
        show_table("Agents", ((name, entry.summary) for name, entry in AGENTS.items()))
        show_table(
            "Tasks (or a file such as line.tfs, a Gymnasium id, ALE/Pong-v5, MinAtar/Asterix-v0, dmc/cheetah-run)",
            ((name, entry.summary) for name, entry in TASKS.items()),
        )
        show_table("Presets", ((name, preset["summary"]) for name, preset in presets.items()))
        show_table("Studies", ((name, read_toml(path)["summary"]) for name, path in all_studies().items()))
        print("For the options of any of them: steersman list NAME")
    elif name in AGENTS or (":" in name and find_agent(name)):
        from steersman.run.settings import defaults

        _show_options(f"Options of {name}, with their defaults (--set NAME=VALUE)", defaults(name), AGENTS[name].fixed)
    elif atari.is_atari(name) or dmc.is_control(name):
        preprocessing = atari.Preprocessing() if atari.is_atari(name) else dmc.Preprocessing()
        _show_options(f"Options of {name}, with their defaults (--set env.NAME=VALUE)", preprocessing, {})
    elif name in minatar.GAMES:
        _show_options(f"Options of {name}, with their defaults (--set env.NAME=VALUE)", minatar.Rules(), {})
    elif is_task(name):
        _show_options(f"Options of {name}, with their defaults (--set env.NAME=VALUE)", default_task(name), {})
    elif name in presets and name not in all_studies():
        print(presets[name]["summary"], end="\n\n")
        for agents, table in presets[name].items():
            if agents != "summary":
                show_table(f"[{agents}]", ((option, json.dumps(value)) for option, value in table.items()))
    elif name not in all_studies():
        raise unknown("agent, task, preset or study", name, [*AGENTS, *TASKS, *presets, *all_studies()])
    if name in all_studies():
        if name in presets:  # as comments, so that the whole is still a study file
            preset = f"The preset {name}:\n{tomli_w.dumps(presets[name])}"
            print(textwrap.indent(preset, "# ", lambda line: True))
        print(f"# The study {name}. Save it as a TOML file to change it.\n{all_studies()[name].read_text('utf-8')}")


def _show_options(title: str, whole: Any, fixed: Mapping[str, Any]) -> None:
    from steersman.options import options_of, unmet

    options, rows = options_of(whole), []
    values = {name: found.value for name, found in options.items()}
    for found in options.values():
        condition = unmet(found, values)
        if found.name in fixed or (condition and found.only_if.keys() <= fixed.keys()):
            continue
        notes = [note for note in (condition and f"if {condition}", " | ".join(found.choices)) if note]
        meaning = f"{found.meaning} ({'; '.join(notes)})" if notes else found.meaning
        rows.append((f"{found.name}={json.dumps(found.value)}", meaning))
    show_table(title if rows else f"{title}: none", rows)
