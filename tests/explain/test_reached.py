"""The statements that a page cites run when its agent trains."""

import contextlib
import sys
import tomllib
from unittest import mock

import jax
import numpy as np
import pytest
from gest_api.vocs import VOCS

import steersman
from steersman.core.learner import Learner
from steersman.envs.source import Source
from steersman.explain.course import PACKAGE, load_course
from steersman.explain.source import LOOPS
from steersman.run import compiled_loop, settings
from steersman.run.recipe import Recipe
from steersman.search import Bayes

pytestmark = pytest.mark.heavy

PAGES = load_course()
TASKS = {"discrete": "CartPole-v1", "continuous": "Pendulum-v1"}


@contextlib.contextmanager
def lines_run():
    lines, previous, package = set(), sys.gettrace(), str(PACKAGE)

    def note(frame, event, _):
        if event == "line":
            lines.add((frame.f_code.co_filename, frame.f_lineno))
        return note

    sys.settrace(lambda frame, *_: note if frame.f_code.co_filename.startswith(package) else None)
    try:
        yield lines
    finally:
        sys.settrace(previous)


def traced_lines(agent, options):
    """Tracing the compiled loop runs every line of Python that training would, and compiles nothing."""
    resolved = settings.resolve(agent, {}, options)
    with lines_run() as lines, mock.patch("jax.pure_callback", call_at_once):
        for kind in TASKS.keys() & resolved.algorithm.handles:
            task = (source := Source.of(TASKS[kind], host=False)).task
            fitted = Recipe(agent, 0, "", resolved, task.observation_space, task.action_space, source).algorithm()
            # Each call of this makes a new function, for which JAX has no trace in its caches.
            jax.eval_shape(lambda *inputs: train(*inputs), Learner(fitted, np.uint32(0)), task, np.zeros(1, np.uint32))
    return lines


def lines_of_bayes():
    """Its model runs in NumPy, so it is really run: with a wall, a prior, an outlier and a higher peak."""
    learner, task = steersman.Agent("bayes", "fel").run.learner, Source.of("fel", host=False).task
    bayes, key, obs = learner.algorithm, jax.random.key(0), np.full(4, 0.5, np.float32)
    with lines_run() as lines:
        jax.eval_shape(lambda *inputs: train(*inputs), learner, task, np.zeros(1, np.uint32))
        with mock.patch("jax.pure_callback", call_in_this_thread):
            bayes.exploit(state := bayes.init(key, obs), obs)
            bayes.act(state, key, obs, None, None)
        vocs = VOCS(
            variables={"x": [0, 1], "y": [0, 1]}, objectives={"f": "MAXIMIZE"}, constraints={"c": ["LESS_THAN", 1]}
        )
        search = Bayes(vocs, {"x": 0.3, "y": 0.4}, prior=[{"x": 0.5, "y": 0.5, "f": 1, "c": 0}])
        for shot in range(60):
            (point,) = search.suggest(1)
            height = np.exp(-((point["x"] - 0.5) ** 2 + (point["y"] - 0.5) ** 2) / 0.05) + 1e-3 * np.sin(shot**2)
            search.ingest([point | {"f": height * (shot != 30) + 5 * (shot > 55), "c": point["x"]}])
    return lines


def call_in_this_thread(function, result, *arguments, vmap_method):
    """XLA may run a callback in a thread of its own, which `lines_run` does not follow."""
    return function(*arguments)


def call_at_once(function, result, *arguments, vmap_method):
    """Runs a callback, which tracing would pass over, on arguments that are all ones."""
    return function(*(np.ones(np.shape(argument), jax.typeof(argument).dtype) for argument in arguments))


def train(learner, task, seeds):
    episodes, frames = compiled_loop.begin_all(task, seeds)
    world = compiled_loop.World(episodes, np.ones(1, bool), seeds)
    return compiled_loop.run_chunk.__wrapped__(learner, task, learner.init(frames), world, 1)


def unreached(statements, lines):
    def ran(statement):
        return any((str(statement.place.path), number) in lines for number in statement.lines)

    return [f"{statement.tag} at line {statement.place.line}" for statement in statements if not ran(statement)]


def on_host(statement):
    return LOOPS.get(statement.place.path.stem) == "host"


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_the_cited_statements_are_reached(page):
    for condition in {row.condition for row in page.rows}:
        cited = [statement for row in page.rows if row.condition == condition for statement in page.statements(row)]
        options = tomllib.loads(page.header.get("options", "")) | tomllib.loads(condition)
        lines = lines_of_bayes() if page.agent == "bayes" else traced_lines(page.agent, options)
        assert unreached([statement for statement in cited if not on_host(statement)], lines) == []


def test_the_statements_of_another_variant_are_not_reached():
    tags = PAGES["td3"].tags
    assert len(unreached(tags["ddpg.smooth"] + tags["ddpg.target"], traced_lines("ddpg", {}))) == 3


def test_the_cited_statements_of_the_host_loop_are_reached():
    agent = steersman.Agent("actor-critic", "CartPole-v1", loop="host", hidden_sizes=[2])
    with lines_run() as lines:
        agent.learn(1)
    cited = {statement for page in PAGES.values() for row in page.rows for statement in page.statements(row)}
    assert len(hosted := list(filter(on_host, cited))) >= 3
    assert unreached(hosted, lines) == []
