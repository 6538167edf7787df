"""What every release keeps: the names that the manual shows, and the arrays of checkpoints in stored/layout.txt.

That file has a heading for each thing, and its words indented below. To record an addition, run
STEERSMAN_RECORD=1 pytest tests/test_promises.py. That never drops or changes a record.
"""

import functools
import inspect
import os
import pkgutil
import re
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest

import steersman
from steersman.agents.registry import AGENTS
from steersman.core.learner import Learner
from steersman.envs import spaces
from steersman.envs.registry import TASKS
from steersman.envs.task import begin
from steersman.networks.weights import Weights
from steersman.options import options_of
from steersman.run.recipe import Recipe
from steersman.run.settings import defaults

HERE = Path(__file__).parent
ROOT = HERE.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# What the manual's short forms stand for.
OWNERS = {"steersman": "steersman", "dopamine": "steersman.dopamine", "agent": "steersman.Agent"}
# Other projects' names.
FOREIGN = {
    "check_env",
    "dqn_cartpole_moe",
    "iteration_statistics",
    "load_policy",
    "project_distribution",
    "sac_cale_100k",
    "steering_correctors_x",
    "steering_monitors_x",
}


def code_of(page):
    """Its Python blocks, and the code within its sentences and tables."""
    prose = re.sub(r"```.*?```", "", page, flags=re.S)
    return [*re.findall(r"```python\n(.*?)```", page, re.S), *re.findall(r"`([^`]+)`", prose)]


def python_names(page):
    """The whole path of each, with the keywords that the page calls it with."""
    for code in code_of(page):
        for module, names in re.findall(r"^from (steersman\S*) import ([\w, ]+)", code, re.M):
            yield from ((f"{module}.{name}", []) for name in re.findall(r"\w+", names))
        for owner, path, call in re.findall(rf"(?<![\w./'\"])({'|'.join(OWNERS)})((?:\.\w+)+)(\([^()]*\))?", code):
            if not re.search(r"\.(\d+|safetensors|toml|py)$", path):  # a file
                yield OWNERS[owner] + path, re.findall(r"[(,] ?(\w+)=", call)


def lost_names(page):
    for path, keywords in python_names(page):
        try:
            thing = pkgutil.resolve_name(path)
            if keywords:
                inspect.signature(thing).bind_partial(**dict.fromkeys(keywords))
        except (AttributeError, ImportError, TypeError):
            yield path
    # Options, keys, columns and the like stand alone, and need only be spelt somewhere in the code.
    yield from set(re.findall(r"`([a-z][a-z0-9]*(?:_[a-z0-9]+)+)[`=( ]", page)) - vocabulary()


@functools.cache
def vocabulary():
    files = [
        path for kind in ("py", "toml") for top in ("src", "benchmarks") for path in ROOT.glob(f"{top}/**/*.{kind}")
    ]
    return set(re.findall(r"\w+", "".join(path.read_text("utf-8") + f" {path.stem} " for path in files))) | FOREIGN


def with_its_extras(page):
    return pytest.param(page, id=page.stem, marks=[pytest.mark.heavy] * ("import torch" in page.read_text("utf-8")))


@pytest.mark.parametrize("page", [with_its_extras(page) for page in MANUAL])
def test_the_names_that_the_manual_shows_exist(page, require):
    if "import torch" in page.read_text("utf-8"):
        require("torch")
    assert sorted(lost_names(page.read_text("utf-8"))) == []


def test_a_name_that_is_gone_is_noticed():
    page = """`steersman.load(path, env=e)`, `steersman.beam.gone`, `agent.learn(1, folder=f)`,
`n_step` and `no_such_key`
```python
from steersman.extend import Task, Chore
```"""
    lost = ["no_such_key", "steersman.Agent.learn", "steersman.beam.gone", "steersman.extend.Chore"]
    assert sorted(lost_names(page)) == lost


def private_options(whole):
    chosen = [found for name, found in sorted(options_of(whole).items()) if name.startswith("_")]
    return [each for found in chosen for each in (found.name, *(f"{found.name}={word}" for word in found.choices))]


def arrays(tree):
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='.')}:{leaf.dtype}{list(leaf.shape)}".replace(" ", "")
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def agent_layout(name, env=None, **options):
    """The arrays of a checkpoint, and the order in which each network's layers are packed into its vector."""
    known = defaults(name)
    if env is None:
        built_on_a_model = AGENTS[name].source.startswith("steersman.agents.model_based")
        env = "awake" if built_on_a_model else "Pendulum-v1" if "continuous" in known.algorithm.handles else "catch"
    sizes = {"hidden_sizes": (8,), "replay_capacity": 256}
    options = {option: size for option, size in sizes.items() if option in options_of(known)} | options
    recipe = Recipe.new(name, env, 0, "default", options)
    frames = spaces.blank_frame(recipe.observation_space)[None]
    progress = jax.eval_shape(Learner.init, Learner(recipe.algorithm(), np.uint32(0)), frames)
    title = " ".join([name, "on", env, *(f"{key}={value!r}".replace(" ", "") for key, value in options.items())])
    yield title, arrays(progress._replace(metrics=None))
    nodes = jax.tree.leaves(progress, is_leaf=lambda node: isinstance(node, Weights))
    networks = dict.fromkeys((node.layout, node.shapes) for node in nodes if isinstance(node, Weights))
    for number, (tree, shapes) in enumerate(networks):
        layers = arrays(tree.unflatten(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
        yield f"{title}: network {number}", [layer.removeprefix("params.").replace(":float32", "") for layer in layers]


def layouts():
    for name in sorted(AGENTS):
        yield from agent_layout(name, "fel" if name == "bayes" else None)
    yield from agent_layout("nelder-mead", "fel")
    yield from agent_layout("ppo", "catch", network="impala")
    yield from agent_layout("dqn", "CartPole-v1")
    yield from agent_layout("naf", "awake", imagination=True)
    for name in sorted(TASKS):
        if not name.startswith("linac4"):  # which needs data, and has the state of awake
            yield f"episode of {name}", arrays(jax.eval_shape(begin, steersman.make(name).task, np.uint32(0))[0])
    private = {each for name in AGENTS for each in private_options(defaults(name))}
    yield from ((f"private option {each}", []) for each in sorted(private))


def check(path, found):
    entries = re.findall(r"^(\S.*)\n((?: .*\n)*)", path.read_text("utf-8"), re.MULTILINE)
    promised, found = {heading: words.split() for heading, words in entries}, dict(found)
    broken = [
        f"{heading}\n  was {' '.join(words)}\n  is  {' '.join(found.get(heading, ['gone']))}"
        for heading, words in promised.items()
        if found.get(heading) != words
    ]
    if broken:
        advice = "Undo it, or convert the old arrays on loading, test that on a stored file, and edit the record."
        pytest.fail("\n".join([f"Saved agents would no longer load. {advice}", *broken]), pytrace=False)
    if os.environ.get("STEERSMAN_RECORD"):
        wrap = textwrap.TextWrapper(120, "    ", "    ", break_long_words=False, break_on_hyphens=False).wrap
        lines = (line for heading, words in found.items() for line in (heading, *wrap(" ".join(words))))
        path.write_text("\n".join(lines) + "\n", "utf-8")
    elif added := [heading for heading, words in found.items() if promised.get(heading) != words]:
        pytest.fail(
            f"{path.name} lacks what is new in: {', '.join(added)}. Record it with "
            "STEERSMAN_RECORD=1 pytest tests/test_promises.py",
            pytrace=False,
        )


def test_checkpoints_keep_their_arrays():
    check(HERE / "stored/layout.txt", layouts())


@pytest.mark.parametrize("record", ["", "1"])
@pytest.mark.parametrize("found", [{"a": ["x", "z"], "b": []}, {"a": ["x", "y"]}])
def test_a_broken_promise_fails_and_is_never_recorded(found, record, tmp_path, monkeypatch):
    monkeypatch.setenv("STEERSMAN_RECORD", record)
    (path := tmp_path / "promised.txt").write_text(promised := "a\n    x y\nb\n")
    with pytest.raises(pytest.fail.Exception, match="no longer load"):
        check(path, found)
    assert path.read_text() == promised


def test_an_addition_fails_until_it_is_recorded(tmp_path, monkeypatch):
    (path := tmp_path / "promised.txt").write_text("a\n    x y\n")
    monkeypatch.delenv("STEERSMAN_RECORD", raising=False)
    with pytest.raises(pytest.fail.Exception, match="lacks what is new in: b"):
        check(path, found := {"a": ["x", "y"], "b": []})
    monkeypatch.setenv("STEERSMAN_RECORD", "1")
    check(path, found)
    assert path.read_text() == "a\n    x y\nb\n"
