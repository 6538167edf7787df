"""`steersman tune`"""

import contextlib
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from steersman.cli.assignments import gather
from steersman.cli.display import show_table
from steersman.cli.folders import unused_run_folder
from steersman.cli.terminal import Terminal, noted, show_changes, warn_of_claims
from steersman.envs.registry import FILE_PRESET
from steersman.errors import UsageError, import_named
from steersman.machine import MachineEnv, MachineError, Panel, Stopped
from steersman.machine.generators import Driver
from steersman.machine.link import described
from steersman.machine.restoring import NOT_RESTORED

if TYPE_CHECKING:
    from steersman.machine.tuning import Tuner

GOAL_MISSED = 3  # the exit status
PRESETS = f"{FILE_PRESET}, or fel for an objective"


def tune(
    file: Annotated[
        Path, Argument(metavar="MACHINE.toml", help="The knobs and their limits, and an orbit or an objective.")
    ],
    agent: Annotated[
        str | None, Option(help="A new agent that learns on the machine, such as response or bayes.")
    ] = None,
    generator: Annotated[
        str | None, Option(metavar="MODULE:CLASS", help="A generator of gest-api instead, such as one of Xopt's.")
    ] = None,
    policy: Annotated[Path | None, Option(help="A trained agent or its run folder; frozen unless --learn.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the records.", show_default="one under runs/")] = None,
    confirm: Annotated[bool, Option("--confirm", help="Write, but ask before each step.")] = False,
    write: Annotated[bool, Option("--write", help="Write without asking.")] = False,
    learn: Annotated[bool, Option("--learn", help="Let the --policy explore and go on learning.")] = False,
    missteer: Annotated[
        bool, Option("--missteer", help="Spend all shots on episodes, with a random move between them.")
    ] = False,
    feedback: Annotated[
        bool, Option("--feedback", help="Hold the goal under drift until stopped, and leave the last settings.")
    ] = False,
    panel: Annotated[bool, Option("--panel", help="Also serve a live page, and print its address.")] = False,
    port: Annotated[int | None, Option(help="The port of the --panel.", show_default="a free one")] = None,
    shots: Annotated[int | None, Option(help="A lower budget.", show_default="the file's")] = None,
    warm_start: Annotated[Path | None, Option(help="The shots.csv of an earlier run, to learn from first.")] = None,
    seed: Annotated[int | None, Option(help="Of a new agent and of mis-steering.", show_default="0")] = None,
    preset: Annotated[str | None, Option(help="A new agent's settings.", show_default=PRESETS)] = None,
    config: Annotated[Path | None, Option(help="A TOML file of the agent's options.")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="K=V", help="An option of the agent.")] = None,
) -> None:
    """Steer or tune a live machine. Without --confirm or --write, only read it and print the first change."""
    options, env_options, run = gather(config, assignments)
    learns = learn or policy is None
    mistakes = {
        "Give either --agent or --policy, or else --generator.": [agent, policy, generator].count(None) != 2,
        "A --generator takes only its own options, by --set or --config. Leave the others out.": (
            generator and (learn or missteer or warm_start or preset or seed is not None)
        ),
        "--confirm and --write exclude each other. Give one.": confirm and write,
        "--panel shows a run that writes. Add --confirm or --write.": panel and not (confirm or write),
        "--port is that of a --panel. Add one, or leave it out.": port is not None and not panel,
        "A new --agent always learns. Leave --learn out.": learn and agent,
        "A --policy has its settings already. Leave --preset out.": policy and preset,
        "A frozen --policy takes no options and no --warm-start. Add --learn.": not learns and (options or warm_start),
        "--seed has no effect on a --policy without --missteer. Leave it out.": (
            policy and seed is not None and not missteer
        ),
        f"tune takes only the agent's options. Describe the machine in {file}.": env_options or run,
        "--warm-start takes a shot log, such as DIR/shots.csv. For a trained agent, use --policy DIR --learn.": (
            warm_start and warm_start.suffix.lower() != ".csv"
        ),
    }
    for message in filter(mistakes.get, mistakes):
        raise UsageError(message)
    out, terminal = out or unused_run_folder(f"tune-{file.stem}"), Terminal(live=write)
    env = MachineEnv(
        file,
        out=out,
        write=write,
        confirm=terminal.confirm if confirm else None,
        missteer=missteer,
        shots=shots,
        on_shot=terminal.show_shot,
        feedback=feedback,
        controls=terminal.controls,
    )
    terminal.description, page = env.description, Panel(env, port or 0) if panel else contextlib.nullcontext()
    if generator:
        tuner: Tuner | Driver = Driver(env, _generator(env, generator, options))
    else:
        tuner = _tuner(env, agent, policy, learns, warm_start, seed or 0, preset, options)
    if not (write or confirm):
        _dry_run(env, tuner, terminal)
        return
    print(f"{'' if generator else 'Compiling. '}The initial settings and the log go to {out}.", flush=True)
    own = None if isinstance(tuner, Driver) else tuner
    if own:
        own.rehearse(feedback)
    warnings.filterwarnings("ignore", NOT_RESTORED)  # it is printed below
    try:
        with page as served:
            if served:
                print(f"The live page is at {served.address}", flush=True)
            terminal.take_orders(from_a_page=panel)
            _tune(env, tuner, terminal, out, missteer, seed or 0, confirm and not feedback)
    except (OSError, UsageError) as error:
        if env.result and env.result.state != "untouched":  # too late for a refusal
            raise MachineError(f"The run failed after it had moved the machine: {described(error)}") from error
        raise
    result = env.result
    assert result
    terminal.conclude(out, result, bool(own and own.has_rough_matrix), bool(own and own.imagines))
    aim = env.description.aim
    if result.state == "unrestored":
        raise SystemExit(1)
    if not (feedback or result.reached or (aim and aim.goal is None and result.gain)):
        raise SystemExit(GOAL_MISSED)


def _tune(
    env: MachineEnv, tuner: "Tuner | Driver", terminal: Terminal, out: Path, missteer: bool, seed: int, asks: bool
) -> None:
    try:
        with contextlib.suppress(Stopped), terminal, env:
            with contextlib.suppress(Stopped):
                tuner.steer(env, missteer, seed)
            if asks and not env.result and not terminal.keep_best():
                raise Stopped("The best settings were declined.")
    except BaseException as error:
        if env.description.feedback and env.result and not isinstance(error, Exception):  # its usual end
            return
        print(env.outcome or "Nothing was written to the machine.", file=sys.stderr)
        if env.result and (rows := noted(env.result)):
            show_table("Found on the way", rows)
        raise
    finally:
        if env.result and not isinstance(tuner, Driver):
            tuner.save(out, env.result.masked)


def _dry_run(env: MachineEnv, tuner: "Tuner | Driver", terminal: Terminal) -> None:
    warn_of_claims(env.description)
    with env:
        action = tuner.look(env)
        terminal.show_beam()
        if action is not None:
            show_changes("Proposed change", env.preview(action), env.description.knobs)
    if env.result and (rows := noted(env.result)):
        show_table("Found on the way", rows)
    goal = f"The {'objective' if env.description.aim else 'orbit'} meets the goal already. " if action is None else ""
    print(f"{goal}This was a dry run: nothing was written. To tune, add --confirm or --write.")


def _generator(env: MachineEnv, name: str, options: dict[str, Any]) -> Any:
    """One that takes no constraints or context is made without them, and still cannot pass a limit."""
    kind, vocs = import_named("generator", name), env.vocs
    knobs = {name: vocs.variables[name] for name in env.description.knobs.names}
    for offered in (vocs, type(vocs)(variables=knobs, objectives=vocs.objectives)):
        try:
            return kind(vocs=offered, **options)
        except Exception as error:  # gest-api asks for a ValueError, but Xopt has errors of its own
            refusal = described(error)
    raise UsageError(f"Cannot make the generator {name}: {refusal}")


def _tuner(
    env: MachineEnv,
    name: str | None,
    policy: Path | None,
    learns: bool,
    log: Path | None,
    seed: int,
    preset: str | None,
    options: dict[str, Any],
) -> "Tuner":
    from steersman.agent import Agent, agent_of, load
    from steersman.machine.tuning import Tuner
    from steersman.options import Seed, checked
    from steersman.run import settings
    from steersman.run.loading import load_to_play

    checked("seed", seed, Seed)
    if policy:
        env.check_policy(agent := agent_of(load_to_play(policy)))
        if learns:
            agent = load(policy, env, **options)
    else:
        assert name is not None
        settings.check_names(name, options)
        agent = Agent(name, env, seed=seed, preset=preset, **options)
    if log:
        agent.warm_start(log)
    return Tuner(agent.run, learns)
