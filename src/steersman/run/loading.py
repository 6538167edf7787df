"""Finding a run, and its environment, on disk."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.options import with_values
from steersman.replay.windows import MAX_N_STEP
from steersman.run.own_parts import OWN
from steersman.run.recipe import Recipe
from steersman.run.run import Run
from steersman.run.stored import check_optimizer, has_masks, migrated
from steersman.storage import checkpoint
from steersman.storage.run_folder import RunFolder, find_checkpoint, former_defaults
from steersman.storage.trees import from_arrays


def load_run(path: Path, env: Any, options: Mapping[str, Any]) -> Run:
    saved = checkpoint.read(find_checkpoint(path))
    return Run(Recipe.from_header(saved.header, env, options), saved)


def load_to_play(path: Path, offered: Mapping[str, Any] = {}) -> Run:
    """The replay, which may be gigabytes, stays on disk. The user's own objects are taken from those `offered`."""
    header, groups = checkpoint.read(find_checkpoint(path))
    options = dict(header["options"])
    if "replay_capacity" in options:
        options["replay_capacity"] = options["num_envs"] * MAX_N_STEP  # the least that suits every n_step
    own = {name: value for name, value in offered.items() if str(options.get(name)).startswith(OWN)}
    run = Run(Recipe.from_header({**header, "options": options}, None, own))
    if has_masks(groups["progress"]):
        run.expect_masks()
    check_optimizer(run.learner, groups["progress"], run.progress)
    wanted = {"policy": run.progress.policy, "clock": run.progress.clock}
    run.progress = run.progress._replace(**from_arrays(migrated(groups["progress"], run.progress), wanted))
    run.log.restore(groups["log"])
    return run


def as_recorded(recipe: Recipe, config: Mapping[str, Any]) -> Recipe:
    """With the defaults that the run of this `config` had, where they have changed since."""
    return recipe._replace(settings=with_values(recipe.settings, former_defaults(config, recipe.given)))


def resume(recipe: Recipe, out: Path) -> Run:
    """The run of `recipe` at the newest checkpoint in `out`, or else at its start. Refuses another run's folder."""
    folder = RunFolder(out)
    recipe = as_recorded(recipe, folder.settings())
    folder.check_holds(recipe.config(0))
    if not (checkpoints := folder.checkpoints()):
        return Run(recipe)
    saved = checkpoint.read(checkpoints[-1])
    return Run(recipe._replace(warm_start=saved.header.get("warm_start"), origin=saved.header.get("origin", {})), saved)


def open_saved(path: Path) -> tuple[Run, Source | None]:
    """`path` is a saved agent, a run folder, a Dopamine `base_dir`, or one of the checkpoints in that."""
    base_dir = path.parent.parent if path.is_file() and path.parent.name == "checkpoints" else path
    with _read(base_dir / "experiment.json") as experiment:
        preprocessed = experiment and experiment["settings"]["environment"].get("use_ppo_preprocessing")
        overridden = experiment and experiment["settings"]["agent"].get("overrides")
    if preprocessed or overridden:
        cause = "use_ppo_preprocessing" if preprocessed else "a subclass's own methods"
        raise UsageError(f"{base_dir} learnt through {cause}, which only its runner repeats. See its logs.")
    with _read(base_dir / "environment.json") as env:
        source = env and Source.named(env["name"], dict(env["options"]), host=True)
    run = load_to_play(path)
    return run, source or run.recipe.source


def where_to_play(recipe: Recipe, trained_on: Source | None, name: str | None, options: Mapping[str, Any]) -> Source:
    """The environment of that `name`, or else the one that `open_saved` gave, with `options` changed."""
    if name:
        return Source.named(name, options, host=recipe.settings.on_host).for_run(recipe.seed)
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
