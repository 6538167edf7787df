import jax
import pytest

from steersman.extend import Algorithm, Rollout, Task


@pytest.mark.parametrize("base", [Task, Algorithm, Rollout])
def test_compiled_code_tells_classes_with_equal_fields_apart(base):
    first, second = (type(name, (base,), {})() for name in ("First", "Second"))
    assert jax.tree.structure(first) != jax.tree.structure(second)
    assert jax.tree.structure(first) == jax.tree.structure(type(first)())
