"""Finding an agent that is only to play, and its environment, on disk."""

import json
from pathlib import Path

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
    if (record := base_dir / "experiment.json").is_file() and b'"use_ppo_preprocessing": true' in record.read_bytes():
        raise UsageError(
            f"{base_dir} learnt through use_ppo_preprocessing, which only its runner repeats. See its logs."
        )
    agent = load_policy(path)
    if not (described := base_dir / "environment.json").is_file():
        return agent, agent._recipe.source
    try:
        env = json.loads(described.read_bytes())
        return agent, Source.named(env["name"], dict(env["options"]), host=True)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{described} is damaged ({error!r}). Delete it, and say where to play.") from None
