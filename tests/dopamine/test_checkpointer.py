import collections
import pickle
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from steersman import UsageError
from steersman.dopamine import Checkpointer, get_latest_checkpoint_number

KEYS = st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.text() | st.binary()
NUMPY = arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
DATA = st.recursive(
    KEYS | st.floats() | NUMPY | arrays.from_dtype(np.dtype("float32")) | st.frozensets(st.integers(), max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS | st.tuples(KEYS), inner),
    max_leaves=8,
)


def spelt_out(value):
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict | list | tuple):
        return type(value), [spelt_out(part) for part in (value.items() if isinstance(value, dict) else value)]
    return repr(value)


@given(DATA)
def test_data_comes_back_as_it_was(tmp_path_factory, data):
    checkpointer = Checkpointer(tmp_path_factory.mktemp("data"))
    checkpointer.save_checkpoint(0, data)
    assert spelt_out(checkpointer.load_checkpoint(0)) == spelt_out(data)


def test_an_object_saves_its_jax_state_without_pickle(tmp_path):
    class Learner:
        def to_state_dict(self):
            return vars(self)

        def from_state_dict(self, state):
            vars(self).update(state)

    saved, restored, strided = Learner(), Learner(), np.arange(6).reshape(2, 3).T
    saved.moments = (optax.ScaleByAdamState(3, jnp.array([1.5], jnp.bfloat16), strided), optax.EmptyState())
    saved.key, saved.huge = jax.random.key(7), 7**9000
    with mock.patch.multiple(pickle, dumps=None, loads=None, dump=None, load=None):
        Checkpointer(tmp_path).save_checkpoint(5, saved)
        Checkpointer(tmp_path).load_checkpoint(get_latest_checkpoint_number(tmp_path), into=restored)
    adam = restored.moments[0]
    assert jax.tree.structure(restored.moments) == jax.tree.structure(saved.moments)
    assert (adam.mu.dtype, adam.mu[0], adam.nu.tolist()) == (jnp.bfloat16, 1.5, [[0, 3], [1, 4], [2, 5]])
    assert restored.key == saved.key
    assert restored.huge - saved.huge == 0
    adam.nu[0] = 9  # which a read-only view would refuse


@pytest.mark.parametrize("value", [object(), np.array([None]), collections.namedtuple("Local", "x")(1), print])
def test_what_needs_pickle_is_refused_by_its_place_and_the_last_checkpoint_stays(value, tmp_path):
    checkpointer = Checkpointer(tmp_path, checkpoint_duration=1)
    checkpointer.save_checkpoint(0, "kept")
    with pytest.raises(UsageError, match=r"The checkpoint\['replay'\]\[1\] is a "):
        checkpointer.save_checkpoint(1, {"replay": [0, value]})
    assert (get_latest_checkpoint_number(tmp_path), checkpointer.load_checkpoint(0)) == (0, "kept")


def test_frequency_duration_and_missing_or_damaged_files(tmp_path):
    assert (get_latest_checkpoint_number(tmp_path / "none"), get_latest_checkpoint_number(tmp_path, 0)) == (-1, 0)
    checkpointer = Checkpointer(tmp_path, "state", checkpoint_frequency=2, checkpoint_duration=2)
    for number in range(12):
        checkpointer.save_checkpoint(number, number)
    assert [checkpointer.load_checkpoint(number) for number in (6, 8, 10, 11)] == [None, 8, 10, None]
    with pytest.raises(UsageError, match="is at checkpoint 10"):
        checkpointer.save_checkpoint(0, "a new start")
    (path := tmp_path / "state.10.safetensors").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UsageError, match=r"state\.10\.safetensors is cut short"):
        checkpointer.load_checkpoint(10)
    (tmp_path / "state.3").write_bytes(pickle.dumps({}))
    with pytest.raises(UsageError, match="is a pickle of Dopamine's own"):
        checkpointer.load_checkpoint(3)
