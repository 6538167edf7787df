"""Finding the agent to film, and its environment, on disk."""

import json
from pathlib import Path

from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.training.agent import Agent, load_policy
from steersman.training.collectors.plain_pickle import numbered


def open_saved(path: Path) -> tuple[Agent, Source | None]:
    """`path` is a saved agent, a run folder, a Dopamine `base_dir`, or one of the checkpoints in that."""
    base_dir = path.parent.parent if path.is_file() and path.parent.name == "checkpoints" else path
    iterations = list(numbered(path / "checkpoints", "agent.", ".safetensors").values())
    if not iterations and numbered(path / "checkpoints", "sentinel_checkpoint_complete."):
        raise UsageError(
            f"{path} holds the checkpoints of Dopamine itself or of an agent of your own, which only their own code "
            "can play. Train a built-in agent with steersman dopamine."
        )
    agent = load_policy(iterations[-1] if iterations else path)
    if not (described := base_dir / "environment.json").is_file():
        return agent, agent._recipe.source
    try:
        env = json.loads(described.read_bytes())
        return agent, Source.named(env["name"], dict(env["options"]), host=True)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{described} is damaged ({error!r}). Delete it, and say where to play.") from None
