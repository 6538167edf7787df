"""What every release keeps: the public surface in public.txt, and the arrays of checkpoints in stored/layout.txt.

Both files have a heading for each thing, and its words indented below. To record an addition, run
STEERSMAN_RECORD=1 pytest tests/test_promises.py. That never drops or changes a promise.
"""

import dataclasses
import importlib
import inspect
import itertools
import os
import pkgutil
import re
import runpy
import sys
import textwrap
from pathlib import Path
from typing import Literal, Protocol, get_args, get_origin, get_type_hints
from unittest import mock

import jax
import numpy as np
import pytest
import typer

import steersman
from steersman.agents.registry import AGENTS
from steersman.cli import app
from steersman.cli.assignments import RUN_KEYS
from steersman.dopamine.records import TAGS as DOPAMINE_TAGS
from steersman.envs import atari, dmc, spaces
from steersman.envs.registry import TASKS, default_task
from steersman.envs.task import begin
from steersman.export import FORMATS
from steersman.machine.description import KEYS as MACHINE_KEYS
from steersman.machine.systems import SYSTEMS
from steersman.networks.weights import Weights
from steersman.nodes import Node
from steersman.options import options_of
from steersman.presets import all_presets
from steersman.study.shipped import all_studies
from steersman.study.study_file import GRID_KEYS, STUDY_KEYS
from steersman.study.tables import SCORES
from steersman.training.collectors.dispatch import BUILT_IN
from steersman.training.collectors.recorder import EPISODE_TAGS, EVALUATION_TAGS
from steersman.training.episodes import COLUMNS
from steersman.training.learner import Learner
from steersman.training.recipe import Recipe
from steersman.training.settings import defaults
from steersman.video.layout import NAMED

HERE = Path(__file__).parent
MODULES = ["steersman", *(f"steersman.{name}" for name in (*steersman._MODULES, "replay.samplers"))]
# Of these classes, only the members named here are public, and their options as keywords.
PARTLY_PUBLIC = {
    "AgentAdapter": "begin_episode bundle_and_checkpoint end_episode set_collector_dispatcher step unbundle",
    "Algorithm": "handles actions needs torso optimizer init first_carry act exploit update "
    "value q_value probabilities check",
    "Batch": "action discount next_obs obs reward weight",
    "Episodes": "",
    "Optimizer": "init descend",
    "QNetwork": "forward forward_mu forward_q forward_v",
    "Replay": "",
    "Response": "values monitors correctors reading_unit knob_unit plane",
    "Rollout": "",
    "SumTree": "empty find get set total",
    "Torso": "__call__",
}
PLAIN = bool | int | float | str | tuple | None


def word(name, default=inspect.Parameter.empty):
    if default is inspect.Parameter.empty:
        return name
    return f"{name}={default!r}".replace(" ", "") if isinstance(default, PLAIN) else f"{name}=..."


def parameters(function):
    """As in Python: "/" follows those without a keyword, and "*" precedes those that need one."""
    found = [each for each in inspect.signature(function).parameters.values() if not re.match(r"_|self$", each.name)]
    words = []
    for kind, group in itertools.groupby(found, lambda each: each.kind):
        stars = {kind.VAR_POSITIONAL: "*", kind.VAR_KEYWORD: "**"}.get(kind, "")
        words += ["*"] * (kind == kind.KEYWORD_ONLY)
        words += [word(stars + each.name, each.default) for each in group]
        words += ["/"] * (kind == kind.POSITIONAL_ONLY)
    return words


def members(kind):
    """The public attributes that this package gives a class."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("steersman")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names -= {"replace"}  # Flax's
    return sorted(name for name in names if name[0] != "_" or name in ("__call__", "__enter__", "__len__"))


def python_names():
    for module in map(importlib.import_module, MODULES):
        yield module.__name__, sorted(module.__all__)
        for name in sorted(module.__all__):
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    with mock.patch.dict(sys.modules, torch=mock.Mock(nn=mock.Mock(Module=object))):
        source = runpy.run_path(str(Path(steersman.export.__file__).with_name("torch_naf.py")))
    yield from described("steersman.export.QNetwork", source["QNetwork"])
    for path in sorted(set(re.findall(r"steersman\.[\w.]+:\w+", "".join(map(Path.read_text, all_studies().values()))))):
        assert pkgutil.resolve_name(path)
        yield f"in study files: {path}", []


def described(path, thing):
    if not inspect.isclass(thing):
        yield f"{path}()", parameters(thing)
        return
    if issubclass(thing, Exception):
        yield f"{path} is", [base.__name__ for base in thing.__mro__[1:-2]]
        return
    names = PARTLY_PUBLIC[thing.__name__].split() if thing.__name__ in PARTLY_PUBLIC else members(thing)
    if issubclass(thing, Node):
        options = [each for each in dataclasses.fields(thing) if "meaning" in each.metadata and each.name[0] != "_"]
        yield f"{path}()", ["*", *(word(each.name, each.default) for each in options)]
    elif issubclass(thing, tuple):
        yield f"{path}()", [each for each in parameters(thing) if each.partition("=")[0] in names]
    elif Protocol not in thing.__bases__:
        yield f"{path}()", parameters(thing)
    yield path, names
    for name in names:
        if inspect.isroutine(member := getattr(thing, name, None)):
            yield f"{path}.{name}()", parameters(member)


def commands():
    group = typer.main.get_command(app)
    yield "commands", sorted(group.commands)
    for name, command in sorted(group.commands.items()):
        words, flags = [], ["*"]
        for each in command.params:
            default = inspect.Parameter.empty if each.required else each.default
            if each.param_type_name == "argument":
                words.append(word(each.name.upper(), default))
            else:
                flags += [word(flag + "..." * each.multiple, default) for flag in (*each.opts, *each.secondary_opts)]
            if get_origin(kind := get_type_hints(command.callback)[each.name]) is Literal:
                yield f"steersman {name} {each.opts[0]}", sorted(get_args(kind))
        yield f"steersman {name} ()", words + flags


def option_words(whole, private=False):
    chosen = [found for name, found in sorted(options_of(whole).items()) if name.startswith("_") == private]
    return [each for found in chosen for each in (found.name, *(f"{found.name}={word}" for word in found.choices))]


def names_and_options():
    named = {"agents": AGENTS, "tasks": TASKS, "presets": all_presets(), "studies": all_studies()}
    named |= {"collectors": BUILT_IN, "panels": NAMED, "export formats": FORMATS}
    named |= {"keys of a study": STUDY_KEYS | GRID_KEYS, "keys under [run]": RUN_KEYS}
    named |= {f"keys under [{table}] of a machine file": keys for table, keys in MACHINE_KEYS.items()}
    named |= {"control systems": SYSTEMS, "columns of episodes.csv": COLUMNS, "scores of a study": SCORES}
    named |= {"tags for collectors": [*EPISODE_TAGS.values(), *EVALUATION_TAGS.values(), *DOPAMINE_TAGS.values()]}
    for kind, names in named.items():
        yield kind, sorted(set(names))
    for name in sorted(AGENTS):
        yield f"agent {name}", option_words(defaults(name))
    for name in (*sorted(TASKS), "FILE.tfs"):
        yield f"task {name}", option_words(default_task(name))
    yield "task ALE/GAME-v5", option_words(atari.Preprocessing())
    yield "task dmc/TASK", option_words(dmc.Preprocessing())


def arrays(tree):
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='.')}:{leaf.dtype}{list(leaf.shape)}".replace(" ", "")
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def agent_layout(name, env=None, **options):
    """The arrays of a checkpoint, and the order in which each network's layers are packed into its vector."""
    known = defaults(name)
    if env is None:
        built_on_a_model = AGENTS[name].source.startswith("steersman.control")
        env = "awake" if built_on_a_model else "Pendulum-v1" if "continuous" in known.algorithm.handles else "catch"
    sizes = {"hidden_sizes": (8,), "replay_capacity": 256}
    options = {option: size for option, size in sizes.items() if option in options_of(known)} | options
    recipe = Recipe.new(name, env, 0, "default", options)
    frames = spaces.blank_frame(recipe.observation_space)[None]
    progress = jax.eval_shape(Learner.init, Learner(recipe.algorithm(), np.uint32(0)), frames)
    title = " ".join([name, "on", env, *itertools.starmap(word, options.items())])
    yield title, arrays(progress)
    nodes = jax.tree.leaves(progress, is_leaf=lambda node: isinstance(node, Weights))
    networks = dict.fromkeys((node.layout, node.shapes) for node in nodes if isinstance(node, Weights))
    for number, (tree, shapes) in enumerate(networks):
        layers = arrays(tree.unflatten(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
        yield f"{title}: network {number}", [layer.removeprefix("params.").replace(":float32", "") for layer in layers]


def layouts():
    for name in sorted(AGENTS):
        yield from agent_layout(name)
    yield from agent_layout("ppo", "catch", network="impala")
    yield from agent_layout("dqn", "CartPole-v1")
    for name in sorted(TASKS):
        if not name.startswith("linac4"):  # which needs data, and has the state of awake
            yield f"episode of {name}", arrays(jax.eval_shape(begin, steersman.make(name).task, np.uint32(0))[0])
    private = {each for name in AGENTS for each in option_words(defaults(name), private=True)}
    yield from ((f"private option {each}", []) for each in sorted(private))


def compatible(heading, old, new):
    """Whether all that worked with the `old` words works with the `new`."""
    if not set(old) - {"*"} <= set(new):
        return False
    if not heading.endswith("()"):
        return True
    places = list(itertools.takewhile(lambda each: each[0] != "*", old))
    optional = all("=" in each or each[0] == "*" for each in set(new) - set(old))
    return optional and new[: len(places)] == places


def check(path, found, keeps, advice):
    entries = re.findall(r"^(\S.*)\n((?: .*\n)*)", path.read_text("utf-8"), re.MULTILINE)
    promised, found = {heading: words.split() for heading, words in entries}, dict(found)
    broken = [
        f"{heading}\n  was {' '.join(words)}\n  is  {' '.join(found.get(heading, ['gone']))}"
        for heading, words in promised.items()
        if heading not in found or not keeps(heading, words, found[heading])
    ]
    if broken:
        pytest.fail("\n".join([f"This breaks what {path.name} promises. {advice}", *broken]), pytrace=False)
    if os.environ.get("STEERSMAN_RECORD"):
        wrap = textwrap.TextWrapper(120, "    ", "    ", break_long_words=False, break_on_hyphens=False).wrap
        lines = (line for heading, words in found.items() for line in (heading, *wrap(" ".join(words))))
        path.write_text("\n".join(lines) + "\n", "utf-8")
    elif added := [heading for heading, words in found.items() if promised.get(heading) != words]:
        pytest.fail(
            f"{path.name} lacks what is new in: {', '.join(added)}. If that is to be kept for ever, record it with "
            "STEERSMAN_RECORD=1 pytest tests/test_promises.py",
            pytrace=False,
        )


def test_the_public_surface_only_grows():
    surface = itertools.chain(python_names(), commands(), names_and_options())
    check(HERE / "public.txt", surface, compatible, "Keep the old form working, and give what is new a default.")


def test_checkpoints_keep_their_arrays():
    advice = "Saved agents would no longer load. Undo it, or raise the format, convert on loading, and edit the file."
    check(HERE / "stored/layout.txt", layouts(), lambda _, old, new: old == new, advice)


@pytest.mark.parametrize(
    ("new", "works"),
    [
        ("a b=1 c=2 * d=3 e=4", True),
        ("a b=1 d=3", True),
        ("a * d=3", False),
        ("a b=2 * d=3", False),
        ("a c=2 b=1 * d=3", False),
        ("a * b=1 d=3", False),
        ("a b=1 / * d=3", False),
        ("a b=1 * d=3 e", False),
    ],
)
def test_a_signature_may_change_only_so_that_every_old_call_works(new, works):
    assert compatible("f()", ["a", "b=1", "*", "d=3"], new.split()) == works


@pytest.mark.parametrize("record", ["", "1"])
@pytest.mark.parametrize("found", [{"a": ["x", "z"], "b": []}, {"a": ["x", "y"]}])
def test_a_broken_promise_fails_and_is_never_recorded(found, record, tmp_path, monkeypatch):
    monkeypatch.setenv("STEERSMAN_RECORD", record)
    (path := tmp_path / "promised.txt").write_text(promised := "a\n    x y\nb\n")
    with pytest.raises(pytest.fail.Exception, match="This breaks"):
        check(path, found, compatible, "")
    assert path.read_text() == promised


def test_an_addition_fails_until_it_is_recorded(tmp_path, monkeypatch):
    (path := tmp_path / "promised.txt").write_text("a\n    x\n")
    monkeypatch.delenv("STEERSMAN_RECORD", raising=False)
    with pytest.raises(pytest.fail.Exception, match="lacks what is new in: a, b"):
        check(path, found := {"a": ["x", "y"], "b": []}, compatible, "")
    monkeypatch.setenv("STEERSMAN_RECORD", "1")
    check(path, found, compatible, "")
    assert path.read_text() == "a\n    x y\nb\n"
