"""SciPy's searches without derivatives as agents: COBYLA (Powell 1994) and the simplex of Nelder and Mead (1965)."""

import functools
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.agents.model_based.climber import Climber
from steersman.agents.model_based.controller import Corrector
from steersman.core.algorithm import Choice
from steersman.core.feed import Clock, Report, Step
from steersman.core.informed import Surroundings
from steersman.core.moments import unit_for
from steersman.envs.source import Manner
from steersman.options import Count, Share, option

FINEST, FINEST_IN_NOISE = 1e-3, 0.2  # of the first radius: where a search ends, on an orbit and on an objective
NEAR = 0.1  # of a move: how close counts as there, and how little progress counts as blocked

Moves = Float[Array, "shots knobs"]  # the actions that were applied in the episode under way


class DirectSearch(Corrector):
    """Minimises the observation's RMS. The frame stack holds the episode so far, and the next move follows from it."""

    method: ClassVar[str]

    radius: Annotated[Share, Field(gt=0)] = option(0.5, "the first moves, on actions that span [−1, 1]")
    memory: Annotated[Count, Field(ge=2, le=2000)] = option(
        200, "shots after which it stops moving, or on an objective begins anew"
    )

    @property
    def keeps_lessons(self) -> bool:
        return False

    def manner(self, usual: Manner) -> Manner:
        return "blind"

    def inform(self, surroundings: Surroundings) -> Any:
        if surroundings.devices and surroundings.devices.tuning:
            search = ObjectiveSearch(actions=self.actions, method=self.method, memory=self.memory, radius=self.radius)
            return search.inform(surroundings)
        return super().inform(surroundings).replace(needs=self.needs.replace(frame_stack=self.memory + 1))

    def init(self, key: PRNGKeyArray, obs: Array) -> Moves:
        return jnp.zeros((self.memory, self.actions.size))

    def first_carry(self) -> Scalar:
        """The shots of this episode so far."""
        return jnp.int32(0)

    def exploit(self, state: Moves, obs: Array) -> Array:
        return self.move(obs, state, known=jnp.int32(0))

    def act(self, state: Moves, key: PRNGKeyArray, obs: Array, carry: Scalar, clock: Clock) -> Choice:
        return Choice(self.move(obs, state, known=carry), carry + 1, extras=carry)

    def update(self, state: Moves, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[Moves, Report]:
        return state.at[shot.extras].set(shot.action, mode="drop"), Report(jnp.float32(0))  # alg: record

    def move(self, obs: Array, moves: Moves, known: Scalar) -> Array:
        frames = obs.reshape(self.memory + 1, -1)
        frames /= unit_for(jnp.abs(frames).max())  # only ratios of the costs count
        costs = jnp.sqrt(jnp.mean(frames**2, axis=1))  # alg: cost
        shape = jax.ShapeDtypeStruct((self.actions.size,), jnp.float32)
        first = (frames != 0).any(axis=1).argmax()  # zeros precede an episode
        on_host = functools.partial(_on_host, self.method)
        return jax.pure_callback(on_host, shape, costs, first, moves, known, self.radius, vmap_method="sequential")


class COBYLA(DirectSearch):
    """Lays a plane through the latest shots, and steps down it."""

    method = "COBYLA"


class NelderMead(DirectSearch):
    """Reflects the worst corner of a simplex through the others."""

    method = "Nelder-Mead"

    radius: Annotated[Share, Field(gt=0)] = option(1.0, "the first moves, on actions that span [−1, 1]")


class Trail(NamedTuple):
    settings: Float[Array, "shots knobs"]
    costs: Float[Array, " shots"]
    broken: Array
    held: Scalar


class ObjectiveSearch(Climber):
    """What a `DirectSearch` becomes on an objective. It goes by the settings, so an episode's end means nothing."""

    method: str = struct.field(pytree_node=False, default="")
    memory: int = struct.field(pytree_node=False, default=0)
    radius: float = 1.0

    @property
    def keeps_lessons(self) -> bool:
        return False

    def init(self, key: PRNGKeyArray, obs: Array) -> Trail:
        costs = jnp.zeros(self.memory)
        return Trail(jnp.zeros((self.memory, self.actions.size)), costs, costs > 0, jnp.int32(0))

    def as_prior(self, state: Trail) -> Trail:
        return state._replace(held=jnp.int32(0))

    def exploit(self, state: Trail, obs: Array) -> Array:
        best = jnp.where(jnp.arange(self.memory) < state.held, state.costs, jnp.inf).argmin()
        return self.toward(state.settings[best], obs) * (state.held > 0)

    def act(self, state: Trail, key: PRNGKeyArray, obs: Array, carry: None, clock: Clock) -> Choice:
        here = self.view(obs).settings
        settings = jax.pure_callback(self._asked, here, state, here, self.radius, vmap_method="sequential")
        return Choice(self.toward(settings, obs))

    def update(self, state: Trail, key: PRNGKeyArray, shot: Step, clock: Clock) -> tuple[Trail, Report]:
        seen, row = self.view(shot.next_obs), state.held % self.memory
        values = seen.settings, -shot.reward, self.is_broken(seen)
        columns = (column.at[row].set(value) for column, value in zip(state, values, strict=False))
        return Trail._make([*columns, row + 1]), Report(jnp.float32(0))

    def _asked(self, state: Trail, here: Any, radius: Any) -> np.ndarray:
        settings, costs, broken = (np.asarray(column)[: int(state.held)] for column in state[:3])
        if not len(costs):
            return np.asarray(here)
        applied, walls = (
            tuple(map(tuple, (np.diff(settings, axis=0) * self.spans).tolist())),
            tuple(np.flatnonzero(broken).tolist()),
        )
        search = Search(self.method, len(here), float(radius), FINEST_IN_NOISE)
        move = next_move(search, tuple((costs / (abs(costs[0]) or 1)).tolist()), applied, walls)
        return (settings[-1] + move / self.spans).astype(np.float32)


class Search(NamedTuple):
    method: str
    knobs: int
    radius: float
    finest: float

    def options(self, start: np.ndarray, shots: int) -> dict[str, Any]:
        last, most = self.finest * self.radius, shots + self.knobs + 2
        if self.method == "COBYLA":
            return {"rhobeg": self.radius, "tol": last, "maxiter": most}
        simplex = start + self.radius * np.eye(self.knobs + 1, self.knobs, -1)
        return {"initial_simplex": simplex, "xatol": last, "fatol": np.inf, "maxiter": most, "adaptive": self.knobs > 4}


def _on_host(method: str, *arguments: Any) -> np.ndarray:
    costs, first, moves, known, radius = map(np.asarray, arguments)
    if first == 0:  # the start has left the stack, or nothing at all is off
        return np.zeros(moves.shape[1], np.float32)
    applied = tuple(map(tuple, moves[:known].tolist()))
    search = Search(method, moves.shape[1], float(radius), FINEST)
    return next_move(search, tuple((costs[first:] / (costs[first] or 1)).tolist()), applied)


class _Unmeasured(Exception):
    """Stops SciPy where it asks for a shot that has not been taken."""


@functools.lru_cache(1024)  # an evaluation asks again for each episode that has ended, until all have
def next_move(
    search: Search, costs: tuple[float, ...], applied: tuple[Any, ...], walls: tuple[int, ...] = ()
) -> np.ndarray:
    """Runs SciPy from the start on the `costs` so far. Moves beyond the `applied` ones are taken to be as asked.

    A way ends at the shots in `walls`.
    """
    from scipy.optimize import minimize

    here, shots = np.zeros(search.knobs), 0

    def cost_at(point: np.ndarray) -> float:
        nonlocal here, shots
        near = NEAR * min(1, np.abs(point - here).max())
        while (distance := np.abs(point - here).max()) > near:  # alg: travel
            move = ((point - here) / max(1, distance)).astype(np.float32)  # alg: travel
            if shots + 1 == len(costs):
                raise _Unmeasured(move)
            here, shots = here + (applied[shots] if shots < len(applied) else move), shots + 1
            # A machine's first move is only a feeler, and no sign of a limit.
            if shots in walls or (shots > 1 and distance - np.abs(point - here).max() < near):  # alg: blocked
                break
        return costs[shots]

    try:
        while True:  # alg: again
            options = search.options(here, len(costs))
            cost_at(minimize(cost_at, here, method=search.method, options=options).x)  # alg: search
    except _Unmeasured as asked:
        return asked.args[0]
