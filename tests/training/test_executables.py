"""Compiled functions that are found on disk without a trace. Each `Executables` stands for a new process."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Delayed

from steersman.core.optimizer import Optimizer
from steersman.run.compiling import Static
from steersman.run.executables import Executables, digest_of_code

TRACES = []


def scaled(factor, x):
    TRACES.append(factor)
    return {"solved": jnp.linalg.solve(2 * jnp.eye(len(x)), factor.value * x)}


def result(folder, factor, x):
    arguments, TRACES[:] = (Static(factor), np.float32(x)), []
    return Executables(folder).compiled(scaled, {}, arguments)(*arguments)["solved"].tolist(), len(TRACES)


def test_a_function_is_traced_once_for_each_form_of_its_arguments(tmp_path):
    assert result(tmp_path, 4, [1, 2]) == ([2, 4], 1)
    assert result(tmp_path, 4, [3, 5]) == ([6, 10], 0)
    assert result(tmp_path, 6, [1, 2]) == ([3, 6], 1)
    assert result(tmp_path, 4, [1, 2, 3]) == ([2, 4, 6], 1)


def test_a_damaged_file_is_made_anew(tmp_path):
    result(tmp_path, 4, [1, 2])
    (path,) = tmp_path.iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert [result(tmp_path, 4, [1, 2]) for _ in range(2)] == [([2, 4], 1), ([2, 4], 0)]


def test_a_cache_that_cannot_be_written_changes_no_result(tmp_path):
    (tmp_path / "file").touch()
    assert result(tmp_path / "file" / "cache", 4, [1, 2]) == ([2, 4], 1)


@pytest.mark.parametrize("foreign", [Delayed(), Static(lambda: 0), Static(scaled)])
def test_nothing_is_kept_that_may_depend_on_a_users_code(foreign, tmp_path):
    assert Executables(tmp_path).compiled(lambda *_: 1, {}, (foreign,)) is None
    assert Executables(tmp_path).compiled(lambda *_: 1, {}, (Optimizer(),))(Optimizer()) == 1


def test_a_call_back_into_python_runs_but_is_not_kept(tmp_path):
    def negated(x):
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct((), jnp.float32), x)

    assert Executables(tmp_path).compiled(negated, {}, (np.float32(1),))(np.float32(1)) == -1
    assert not list(tmp_path.iterdir())


def test_the_code_is_known_by_its_content_unless_it_has_changed_since_the_start(tmp_path):
    def digest(text, changed_at):
        (tmp_path / "module.py").write_text(text)
        os.utime(tmp_path / "module.py", (changed_at, changed_at))
        return digest_of_code(tmp_path)

    assert digest("x = 0.6", 1) == digest("x = 0.6", 2) != digest("x = 0.7", 2)
    assert digest("x = 0.6", time.time()) is None
