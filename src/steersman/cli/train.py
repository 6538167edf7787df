"""`steersman train`"""

import gc
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Context, Option

from steersman.agents.registry import CLASSES
from steersman.cli.assignments import gather
from steersman.cli.display import show_selection, show_summary
from steersman.cli.folders import unused_run_folder
from steersman.envs.registry import names_file
from steersman.errors import UsageError
from steersman.hooks.collectors import find_collectors


def train(
    agent: Annotated[
        str | None, Argument(help="See `steersman list`, or module:Class.", show_default="per-naf2")
    ] = None,
    env: Annotated[
        str | None, Argument(help="A built-in task, a Gymnasium id, a Twiss file or a matrix.", show_default="awake")
    ] = None,
    steps: Annotated[int | None, Option(help="The total; raise it to extend a run.", show_default="the task's")] = None,
    seed: Annotated[int | None, Option(help="Decides every random number.", show_default="0")] = None,
    out: Annotated[Path | None, Option(help="The run folder.", show_default="a new one under runs/")] = None,
    preset: Annotated[str | None, Option(help="Settings to start from.", show_default="the task's")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of options, such as a run's config.toml.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="K=V", help="An option, or env.K=V for the environment's.")
    ] = None,
    checkpoint_every: Annotated[int | None, Option(help="Steps between checkpoints.", show_default="30 s")] = None,
    eval_episodes: Annotated[
        int | None, Option(help="Episodes of each evaluation.", show_default="25 on a simulator")
    ] = None,
    collectors: Annotated[
        list[str] | None,
        Option("--collector", metavar="NAME", help="Also record to console, csv, tensorboard, pickle or module:class."),
    ] = None,
    eval_every: Annotated[int | None, Option(help="Steps between evaluations, whose best agent is kept.")] = None,
    patience: Annotated[int | None, Option(help="Stop after so many evaluations without a better return.")] = None,
    target_return: Annotated[float | None, Option(help="Stop at an evaluation with this return.")] = None,
    callback: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Is given the agent and its metrics; False stops the run.")
    ] = None,
    callback_every: Annotated[int | None, Option(help="Steps between its calls.", show_default="1000")] = None,
    warm_start: Annotated[
        str | None,
        Option(metavar="SOURCE", help="A shot log, a trained agent to take over from, or an agent that steers first."),
    ] = None,
    warm_start_steps: Annotated[
        int | None, Option(help="How many of the steps that agent steers, or how many of a log's newest to use.")
    ] = None,
    context: Context = None,  # type: ignore[assignment]  # Typer fills it in
) -> None:
    """Train an agent. The same command with the same --out resumes."""
    options, env_options, run = gather(config, assignments)
    for key, given in (("agent", agent), ("env", env), ("preset", preset)):
        if "format" in run and given not in (None, run.get(key)):
            raise UsageError(
                f"{config} records every setting of a run with {key} {run.get(key)}, so it would override those of "
                f"{given}. Leave one of them out, or write a file with only the options that you want."
            )

    if warm_start_steps is not None and warm_start is None:
        raise UsageError("--warm-start-steps needs a source. Give --warm-start as well.")
    collectors = list(find_collectors(collectors or ()))
    gc.set_threshold(*gc.get_threshold()[:2], 200)  # full collections of what importing and tracing keep take a second

    from steersman.agent import agent_of
    from steersman.cli.starts import Start, start_as_recorded, start_warm
    from steersman.envs.source import Source
    from steersman.hooks.watching import Watching
    from steersman.options import Whole, checked
    from steersman.run.compiling import keep_executables
    from steersman.run.loading import as_recorded, resume
    from steersman.run.recipe import Recipe
    from steersman.run.settings import wants_host
    from steersman.storage.run_folder import RunFolder

    gc.freeze()  # or all that is imported by now would be searched again at the exit
    name = checked("agent", agent or run.get("agent", "per-naf2"), str)
    env = checked("env", env or run.get("env", "awake"), str)
    steps = checked("steps", run.get("steps") if steps is None else steps, Whole | None)
    preset = checked("preset", preset or run.get("preset"), str | None)
    seed = run.get("seed", 0) if seed is None else seed
    recipe = Recipe.new(name, Source.named(env, env_options, host=wants_host(options)), seed, preset, options)
    recipe = as_recorded(recipe, {**options, "run": run}) if "format" in run else recipe
    assert recipe.source
    # A module of the user's, once imported, could have changed anything.
    imports = name not in CLASSES.values() or ":" in repr([env, callback, warm_start, *collectors, *options.values()])
    if context and (context.obj or {}).get("own_process") and not imports:
        keep_executables()
    watching = Watching(callback, callback_every, eval_every, patience, target_return)
    watching.checked(recipe.settings)  # before a warm start takes steps
    if names_file(env):
        _show_beamline(recipe.source.task)
    steps = recipe.source.steps if steps is None else steps
    out = out or unused_run_folder(f"{name}-{recipe.source.label}")
    learner = agent_of(resume(recipe, out))
    if learner.steps > steps:
        raise UsageError(f"{out} has {learner.steps} steps already, more than {steps}. Raise --steps to extend it.")
    if learner.steps:
        print(f"Resuming {out} at step {learner.steps}.", file=sys.stderr)
    if warm_start is not None:
        start_warm(learner, Start(warm_start, warm_start_steps), steps, RunFolder(out))
    elif config:
        start_as_recorded(learner, config, run, steps, RunFolder(out))
    try:
        learner.learn(
            steps - learner.steps,
            out=out,
            checkpoint_every=checkpoint_every,
            eval_episodes=eval_episodes,
            collectors=collectors,
            progress_bar=True,
            **watching._asdict(),
        )
    except (KeyboardInterrupt, SystemExit):
        saved, where = RunFolder(out).saved_steps(), shlex.quote(str(out))
        print(f"Stopped, and saved at step {saved}. To resume, repeat the command with --out {where}", file=sys.stderr)
        raise
    finally:
        learner.close()
    show_summary(json.loads((out / "summary.json").read_text("utf-8")), out)


def _show_beamline(task: Any) -> None:
    show_selection(Console(stderr=True), task.monitors, task.correctors)
    reading, knob = (f" {unit}".rstrip() for unit in (task.reading_unit, task.knob_unit))
    print(
        f"threshold {task.threshold:g}{reading}, spread {task.spread:g}{knob}, trim {task.trim:g}{knob}",
        file=sys.stderr,
    )
