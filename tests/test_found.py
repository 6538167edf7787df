import pytest

from steersman import UsageError
from steersman.training.run_folder import find_checkpoint


def test_the_newest_agent_of_a_dopamine_folder_is_found_by_its_number(tmp_path):
    (folder := tmp_path / "checkpoints").mkdir()
    (folder / "sentinel_checkpoint_complete.9").touch()
    with pytest.raises(UsageError, match="only their own code"):
        find_checkpoint(tmp_path)
    for iteration in (9, 10):
        (folder / f"agent.{iteration}.safetensors").touch()
    assert find_checkpoint(tmp_path) == folder / "agent.10.safetensors"
