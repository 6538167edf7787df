"""From a trained agent to a video file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from rich.console import Console
from rich.progress import track

from steersman.agent import Agent, agent_of
from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.options import Count, Real, Whole, checked
from steersman.run.loading import open_saved
from steersman.video import encoding
from steersman.video.film import Film, shoot, simulator
from steersman.video.layout import Layout, columns_of, default_layout, frames, is_steering
from steersman.video.screen import natural_rate

EPISODES, STEPS = 8, 2000  # whichever comes first ends a video, unless a limit is given
Side = Annotated[int, Field(ge=120, le=4096, multiple_of=2)]


def record(
    agent: Agent | Path | str,
    out: Path | str,
    panels: Layout | None = None,
    *,
    env: Any = None,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    fps: float | None = None,
    size: tuple[int, int] = (1280, 720),
    progress_bar: bool = False,
) -> None:
    """Writes `out`, an MP4 or a GIF of the deterministic policy. Training is not disturbed.

    `agent` may be a saved agent, a run folder or a Dopamine `base_dir`. `panels` are the columns from left to right,
    each a `Panel`, a panel's name, or a list of those to stack. It plays in a copy of `env`, by default the agent's
    own, which must be a simulator. It stops after so many `episodes` or `steps`: 8 or 2,000 if you give neither. `seed`
    decides the episodes. `fps` is the frames per second, by default real time where that is known. `size` is the width
    and the height in pixels, both even. `progress_bar` shows how far the drawing has come.
    """
    out, columns = Path(out), None if panels is None else columns_of(panels)
    encoding.check_target(out)
    if episodes is None and steps is None:
        episodes, steps = EPISODES, STEPS
    episodes, steps = checked("episodes", episodes, Count | None), checked("steps", steps, Count | None)
    seed, size = checked("seed", seed, Whole), checked("size", size, tuple[Side, Side])
    fastest = encoding.FASTEST[out.suffix.lower()]
    fps = checked("fps", fps, Annotated[Real, Field(ge=0.01, le=fastest)] | None)
    run, source = (agent.run, agent.run.recipe.source) if isinstance(agent, Agent) else open_saved(Path(agent))
    agent = agent if isinstance(agent, Agent) else agent_of(run)
    if env is not None:
        source = Source.of(env, host=run.recipe.settings.on_host).for_run(run.recipe.seed)
    if source is None:
        raise UsageError("This agent's environment has no name to make it again by. Say which one to play in.")
    run.recipe.check_spaces(source)
    with simulator(source) as playing:
        film = shoot(agent, playing, seed, episodes, steps)
        unit = "shots" if is_steering(film) else "steps"
        title = f"{run.recipe.agent} on {source.name}, trained for {agent.steps:,} {unit}"
        drawn = frames(film, columns or columns_of(default_layout(film)), title, size)
        if progress_bar:
            drawn = iter(track(drawn, "Drawing", len(film.moments), console=Console(stderr=True), transient=True))
        encoding.encode(drawn, out, size, fps or min(_natural_fps(film), fastest))


def _natural_fps(film: Film) -> float:
    """Real time. Where that is unknown and episodes are short, slow enough to follow each step."""
    short = max(moment.step for moment in film.moments) < 20
    return natural_rate(film.env) or (1 if is_steering(film) else 4 if short else 30)
