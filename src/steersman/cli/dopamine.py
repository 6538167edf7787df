"""`steersman dopamine`"""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from steersman.errors import UsageError


def dopamine(
    base_dir: Annotated[Path, Option("--base_dir", help="The folder for logs and checkpoints.")],
    gin_files: Annotated[
        list[Path] | None, Option("--gin_files", help="A gin file, or the name of one that we ship. May be repeated.")
    ] = None,
    gin_bindings: Annotated[
        list[str] | None, Option("--gin_bindings", metavar="X.Y=Z", help="A binding, which wins over the files.")
    ] = None,
    agent: Annotated[
        str | None, Option(help="An agent_name, in place of that of the files. Those of Atari 100k go by their name.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Build everything and print the settings, as JSON.")] = False,
) -> None:
    """Run a Dopamine experiment from its gin files. The same command resumes."""
    if not gin_files and not gin_bindings:
        raise UsageError("There is nothing to run. Give a file with --gin_files, or settings with --gin_bindings.")

    from steersman.dopamine.gin_files import find_file
    from steersman.dopamine.loading import load_gin_configs

    load_gin_configs(gin_files or (), gin_bindings or ())
    for path in gin_files or ():
        if (found := find_file(Path(path))) != Path(path):
            print(f"{path} is steersman's own: {found}", file=sys.stderr)

    from steersman.dopamine.config import Arguments
    from steersman.dopamine.factories import create_either_runner

    runner = create_either_runner(base_dir, agent)
    settings = runner.settings
    if dry_run:
        print(json.dumps(settings, indent=2))
        return
    seed = f", seed {settings['agent']['seed']}" if "seed" in settings["agent"] else ""
    print(f"{settings['agent']['name']} on {settings['environment']['name']}{seed}, in {base_dir}", file=sys.stderr)
    try:
        runner.run_experiment()
    except (KeyboardInterrupt, SystemExit):
        went_back = Arguments("get_latest_checkpoint_number")["override_number"] is not None
        without = " without override_number" if went_back else ""
        print(f"Stopped. Repeat the command{without} to go on from the last checkpoint.", file=sys.stderr)
        raise
