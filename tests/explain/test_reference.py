"""The API reference has no gaps."""

from typing import NamedTuple

import pytest

from steersman.explain.glossary import SHARED
from steersman.explain.reference import read_entry, read_reference


def walk(entries):
    for entry in entries:
        yield entry
        yield from walk(entry.members)


def gaps(entries):
    """The entries without a docstring, and the arguments and fields without a meaning."""
    found = []
    for entry in walk(entries):
        found += [] if entry.doc else [entry.name]
        found += [f"{entry.name}({name})" for name, *_, meaning in entry.arguments + entry.options if not meaning]
    return found


@pytest.fixture(scope="module")
def reference():
    return read_reference()


@pytest.fixture(scope="module")
def entries(reference):
    return {entry.name.removeprefix("steersman."): entry for entry in walk(reference)}


class Kettle:
    """Holds so many `litres`. The word watts is not in backticks."""

    def __init__(self, litres, watts):
        raise NotImplementedError

    def boil(self, seconds, *cups, on_done, **settings):
        """Heats for so many `seconds`, and then calls `on_done(kettle)`."""
        raise NotImplementedError

    def pour(self):
        raise NotImplementedError

    def _descale(self):
        raise NotImplementedError


class QuietKettle(Kettle):
    """Does not whistle."""

    def boil(self, seconds, volume):
        raise NotImplementedError


class Cup(NamedTuple):
    """Has room for so many `litres`."""

    litres: float
    heat: float  # in °C
    count: int  # type: ignore[assignment]


def test_every_entry_and_every_argument_is_explained(reference):
    assert gaps(reference) == []


def test_an_empty_entry_and_an_unexplained_argument_are_found():
    assert gaps([read_entry("Kettle", Kettle)]) == [
        "Kettle(watts)",
        "Kettle.boil(cups)",
        "Kettle.boil(settings)",
        "Kettle.pour",
    ]


def test_a_comment_explains_a_field_unless_it_is_for_a_linter():
    assert read_entry("Cup", Cup).arguments == (("heat", "in °C"), ("count", ""))


def test_an_override_inherits_its_docstring_but_must_explain_what_it_adds():
    entry = read_entry("QuietKettle", QuietKettle)
    assert entry.members[0].doc == Kettle.boil.__doc__
    assert gaps([entry]) == ["QuietKettle.boil(volume)"]


def test_inner_steps_and_the_hooks_of_other_libraries_are_left_out(entries):
    assert "agents.DQN.update" in entries
    assert not {"agents.DQN.chance_of_random", "extend.Replay.teach", "dopamine.ActorCriticNetwork.setup"} & {*entries}


def test_the_methods_that_the_manual_builds_on_are_listed(entries):
    names = {"agents.DQN.loss_on", "agents.DQN.q", "extend.Optimizer.init", "extend.Optimizer.descend"}
    names |= {f"extend.Task.{name}" for name in ("observation_space", "action_space", "reset", "step")}
    names |= {f"extend.Algorithm.{name}" for name in ("init", "act", "exploit", "update")}
    assert names <= entries.keys()


def test_a_shared_argument_has_the_meaning_of_its_own_module(entries):
    names = ("Agent.q_value", "agents.DQN.act", "extend.Task.step", "dopamine.ActorCriticNetwork.critic")
    assert len({dict(entries[name].arguments)["state"] for name in names}) == len(names)


def test_every_shared_meaning_is_shown_somewhere(entries):
    shown = {argument for entry in entries.values() for argument in entry.arguments}
    assert {argument for words in SHARED.values() for argument in words.items()} - shown == set()


def test_dopamines_agents_show_the_arguments_that_they_take(entries):
    agent = entries["dopamine.JaxRainbowAgent"]
    assert "def __init__(self, num_actions, observation_shape," in agent.signature
    assert "vmax" in dict(agent.arguments)


def test_a_method_is_titled_with_its_class(entries):
    names = ("Agent.learn", "load", "replay.samplers", "replay.samplers.SumTree.find")
    assert [entries[name].title for name in names] == [
        "Agent.learn",
        "load",
        "steersman.replay.samplers",
        "SumTree.find",
    ]
