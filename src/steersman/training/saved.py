"""Finding an agent that is only to play, and its environment, on disk."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.training.agent import Agent, agent_of
from steersman.training.core import Core


def load_policy(path: Path) -> Agent:
    """Like `load`, but only for acting."""
    return agent_of(Core.load_policy(path))


def open_saved(path: Path) -> tuple[Agent, Source | None]:
    """`path` is a saved agent, a run folder, a Dopamine `base_dir`, or one of the checkpoints in that."""
    base_dir = path.parent.parent if path.is_file() and path.parent.name == "checkpoints" else path
    with _read(base_dir / "experiment.json") as experiment:
        preprocessed = experiment and experiment["settings"]["environment"].get("use_ppo_preprocessing")
    if preprocessed:
        raise UsageError(
            f"{base_dir} learnt through use_ppo_preprocessing, which only its runner repeats. See its logs."
        )
    with _read(base_dir / "environment.json") as env:
        source = env and Source.named(env["name"], dict(env["options"]), host=True)
    agent = load_policy(path)
    return agent, source or agent._recipe.source


def where_to_play(agent: Agent, trained_on: Source | None, name: str | None, options: Mapping[str, Any]) -> Source:
    """The environment of that `name`, or else the one that `open_saved` gave, with `options` changed."""
    if name:
        return Source.named(name, options, host=agent._recipe.settings.on_host).for_run(agent._recipe.seed)
    if trained_on is None:
        raise UsageError("This agent was trained on an environment without a name. Name one after its path.")
    return Source.named(trained_on.name, {**trained_on.options, **options}, host=trained_on.prefers_gymnasium)


@contextlib.contextmanager
def _read(record: Path) -> Iterator[Any]:
    """The JSON in a `record` that a runner wrote, or None if there is no such file."""
    try:
        yield json.loads(record.read_bytes()) if record.is_file() else None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{record} is damaged ({error!r}). Move it away, and say where to play.") from None
