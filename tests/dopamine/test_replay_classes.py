"""Dopamine's replay, in its parts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steersman import UsageError, dopamine
from steersman.dopamine import ReplayBuffer, SumTree, TransitionAccumulator, TransitionElement

pytestmark = pytest.mark.usefixtures("load")
quickly = settings(max_examples=60, derandomize=True, deadline=None)


def prioritized(capacity=4, **more):
    sampler = dopamine.PrioritizedSamplingDistribution(0, max_capacity=capacity, priority_exponent=2)
    return ReplayBuffer(TransitionAccumulator(2, 1, 0.5), sampler, batch_size=5, max_capacity=capacity, **more)


def fill(buffer, numbers):
    for number in numbers:
        buffer.add(TransitionElement(np.full(3, number, np.uint8), number, 1.0, False), priority=float(number))
    return buffer


def test_items_are_those_of_a_slow_transcription():
    @quickly
    @given(st.integers(1, 4), st.integers(1, 4), st.lists(st.tuples(st.integers(1, 8), st.booleans()), max_size=3))
    def check(stack, n, episodes):
        accumulator, frame = TransitionAccumulator(stack, n, 0.5), np.zeros(1)
        for length, terminal in episodes:
            items = []
            for t in range(length):
                frame[:], last = t + 1, t == length - 1  # the environment uses one array again and again
                items += accumulator.accumulate(TransitionElement(frame, t, t + 1.0, terminal and last, last))
            assert [item.action for item in items] == list(range(length if terminal else length - n))
            for t, item in enumerate(items):
                assert item.reward == sum(0.5**k * (t + k + 1) for k in range(min(n, length - t)))
                assert item.is_terminal == (t + n >= length)
                assert item.state[0].tolist() == [max(t + 2 - stack + k, 0) for k in range(stack)]
                if not item.is_terminal:
                    assert item.next_state[0].tolist() == [max(t + n + 2 - stack + k, 0) for k in range(stack)]

    check()


def test_a_sum_tree_agrees_with_a_running_sum():
    @quickly
    @given(st.lists(st.integers(0, 9), min_size=1, max_size=20))
    def check(values):
        tree = SumTree(len(values))
        tree.set(np.arange(len(values)), np.array(values))
        assert (tree.root, tree.max_recorded_priority) == (sum(values), max(1, *values))
        assert tree.query(np.arange(sum(values))).tolist() == np.repeat(range(len(values)), values).tolist()

    check()


def test_a_full_buffer_draws_its_latest_items_by_priority():
    buffer = fill(prioritized(), range(8))  # each of the items 3 to 6 came with the priority of the step after it
    buffer.update(np.array([3, 6]), priorities=np.array([0.0, 1.0]))
    batch, drawn = buffer.sample(2000, with_sample_metadata=True)
    chances = np.array([0, 0, 0, 0, 25, 36, 1]) / 62
    np.testing.assert_allclose(drawn.probabilities, chances[batch.action])
    np.testing.assert_allclose(np.bincount(drawn.keys) / 2000, chances, atol=0.03)
    np.testing.assert_equal(batch.next_state[:, 0], np.stack([batch.action, batch.action + 1], axis=1))
    assert (batch.state.dtype, buffer.add_count) == (np.uint8, 7)


@pytest.mark.parametrize("compress", [True, False])
def test_a_loaded_buffer_goes_on_as_the_saved_one_does(compress, tmp_path):
    saved, loaded = prioritized(compress=compress, checkpoint_duration=2), prioritized(compress=compress)
    for iteration in range(3):
        fill(saved, range(3 * iteration, 3 * iteration + 3)).sample()
        saved.save(tmp_path / "new", iteration)
    loaded.load(tmp_path / "new", 2)
    np.testing.assert_equal(*(vars(fill(buffer, [9, 10]).sample(20)) for buffer in (saved, loaded)))
    assert sorted(path.name.split(".")[1] for path in tmp_path.glob("new/*")) == ["1", "2"]
    with pytest.raises(UsageError, match="max_capacity of 4 or more"):
        prioritized(2, compress=compress).load(tmp_path / "new", 2)


@pytest.mark.parametrize(("sort", "keys"), [(True, [1, 3, 5]), (False, [5, 1, 3])])
def test_the_sequential_sampler_keeps_its_order_through_removals(sort, keys):
    sampler = dopamine.SequentialSamplingDistribution(0, sort)
    for key in (4, 5, 2, 1, 3, 6):
        sampler.add(key)
    for key in (4, 2):
        sampler.sample(1)
        sampler.remove(key)
    assert sampler.sample(3).keys.tolist() == keys


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: SumTree(3).set(3, 1.0), "below the capacity"),
        (lambda: SumTree(3).set(0, np.nan), "finite"),
        (lambda: SumTree(3).query(0.0), "below the root"),
        (lambda: prioritized().sample(), "nothing to sample"),
        (lambda: fill(prioritized(), range(8)).update(0, priorities=1.0), "not held"),
        (lambda: fill(prioritized(), range(8)).update(5, priorities=-1.0), "0 or more"),
        (lambda: prioritized().load("nowhere", 0), "nowhere"),
        (lambda: type("A", (TransitionAccumulator,), {"_make_replay_element": print}), "never be called"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse()
