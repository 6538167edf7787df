"""`steersman evaluate`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from steersman.cli.assignments import gather
from steersman.cli.display import show_summary
from steersman.errors import UsageError


def evaluate(
    path: Annotated[Path, Argument(help="A run folder, a saved agent or a Dopamine base_dir.")],
    env: Annotated[str | None, Argument(help="Where to evaluate.", show_default="where it was trained")] = None,
    episodes: Annotated[int, Option(help="The number of fixed starts.")] = 25,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="env.K=V", help="An option of the environment.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a trained agent's deterministic policy."""
    options, env_options, _ = gather(None, assignments)
    if options:
        raise UsageError(f"evaluate changes only the environment's options. Did you mean env.{next(iter(options))}?")

    from steersman.envs.source import Source
    from steersman.training.saved import open_saved

    agent, trained_on = open_saved(path)
    if env:
        source = Source.named(env, env_options, host=agent._recipe.settings.on_host).for_run(agent._recipe.seed)
    elif trained_on:
        source = Source.named(trained_on.name, {**trained_on.options, **env_options}, host=trained_on.prefers_gymnasium)
    else:
        raise UsageError(f"{path} was trained on an environment without a name. Name one: steersman evaluate PATH ENV.")
    scores, before = agent.evaluate(episodes, source), trained_on.options if trained_on else {}
    settings = json.loads(json.dumps(source.settings(), default=str))
    changes = ", ".join(f"{name}={value}" for name, value in settings.items() if before.get(name) != value)
    evaluation = {"env": f"{source.name} ({changes})" if changes else source.name, **scores}
    summary = {**agent.summary(), "evaluation": evaluation}
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        show_summary(summary)
