import subprocess
import sys

import jax
import pytest

from steersman.agents.dqn import DQN
from steersman.extend import Algorithm, Rollout, Task
from steersman.options import options_of


@pytest.mark.parametrize("base", [Task, Algorithm, Rollout])
def test_compiled_code_tells_classes_with_equal_fields_apart(base):
    first, second = (type(name, (base,), {})() for name in ("First", "Second"))
    assert jax.tree.structure(first) != jax.tree.structure(second)
    assert jax.tree.structure(first) == jax.tree.structure(type(first)())


@pytest.mark.heavy
def test_dispatch_is_made_synchronous_before_a_task_starts_jax():
    program = "import jax, steersman; steersman.make('awake'); print(jax.config.read('jax_cpu_enable_async_dispatch'))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_new_default_keeps_an_option_of_a_second_base():
    class Mixed(Algorithm):
        pass

    class Slow(Mixed, DQN):
        target_period = 7

    assert options_of(Slow())["target_period"].value == 7
