import io
import re
import subprocess
import sys

import pytest
from rich.console import Console

from steersman.explain.terminal import show


def printed(page, width=200, loop="host", changes=False):
    console = Console(file=io.StringIO(), width=width)
    show(page, console, loop, changes)
    return console.file.getvalue()


def explain(*arguments):
    command = [sys.executable, "-X", "utf8", "-X", "importtime", "-m", "steersman", "explain", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)


def test_pseudocode_and_code_stand_side_by_side(course):
    assert re.search(r"δ ← y − Q\(s, a; θ\) +agents/dqn.py  DQN.loss_on", printed(course["dqn"]))


@pytest.mark.parametrize("width", [50, 80])
def test_a_narrow_terminal_cuts_nothing_off(course, width):
    text = printed(course["dqn"], width)
    assert "…" not in text
    assert "self.mean(following)" in text


def test_the_loop_can_be_switched(course):
    text = printed(course["dqn"], loop="compiled")
    assert "compiled_loop.py" in text
    assert "host_loop.py" not in text


def test_a_variant_prints_whole_or_as_its_changes(course):
    whole, changes = printed(course["td3"]), printed(course["td3"], changes=True)
    kept, added, removed = "Make an empty replay memory", "every D updates", "y ← r + γ(1 − d)Q′(s′, a′)"
    assert [text in whole for text in (kept, added, removed)] == [True, True, False]
    assert [text in changes for text in (kept, added, removed)] == [False, True, True]


def test_a_base_names_its_variants(course):
    assert "Variants naf2, per-naf, per-naf2" in printed(course["naf"])


def test_the_command_needs_no_jax():
    done = explain("ppo")
    assert done.stdout.startswith("PPO: ")
    assert re.search(r"\| +rich$", done.stderr, re.M) and not re.search(r"\| +jax$", done.stderr, re.M)


@pytest.mark.parametrize(
    ("arguments", "message"), [(["dqm"], "Did you mean 'dqn'?"), (["dqn", "--changes"], "dqn is not a variant")]
)
def test_a_mistake_exits_with_a_message(arguments, message):
    done = explain(*arguments)
    assert (done.returncode, message in done.stderr) == (2, True)
