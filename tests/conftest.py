import importlib
import os
import signal
import sys
import uuid
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from steersman.agents.registry import AGENTS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore Ctrl-C

# Most of the tests' time is compiling. The tutorials and the installed wheel are tested without these flags.
if "optimization_level" not in (FLAGS := os.environ.get("XLA_FLAGS", "")):
    plain = "--xla_cpu_use_fusion_emitters=false" if metadata.version("jaxlib").startswith("0.10.") else ""
    os.environ["XLA_FLAGS"] = f"{FLAGS} --xla_backend_optimization_level=0 {plain}".strip()

# Third parties' files, which are not in the repository: steering/linac4_rm.pcl, dopamine/gin and dopamine/baselines.
if DATA := os.environ.get("STEERSMAN_TEST_DATA"):
    os.environ["STEERSMAN_DATA"] = str(Path(DATA, "steering"))


LIGHT = {"gin", "gymnasium", "os", "statsmodels", "tensorboard", "tensorboardX"}  # what `make test` installs


def missing(reason):
    """Skips a test that lacks an extra or its data, except in CI, where nothing may be left out."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(name="missing")
def missing_fixture():
    return missing


@pytest.fixture
def data():
    def find(name):
        if not DATA or not Path(DATA, name).exists():
            missing(f"STEERSMAN_TEST_DATA does not name a folder that holds {name}")
        return Path(DATA, name)

    return find


@pytest.fixture
def linac4_data(data):
    return data("steering/linac4_rm.pcl").parent


@pytest.fixture
def require(request):
    def import_extra(module):
        # Or a quick test would pass wherever `make test-all` has run, and fail in a fresh checkout.
        assert module.partition(".")[0] in LIGHT or request.node.get_closest_marker("heavy"), "Mark this test heavy"
        try:
            return importlib.import_module(module)
        except ImportError:
            missing(f"{module} is not installed; `make test-all` installs it")

    return import_extra


@pytest.fixture(autouse=True)
def only_the_shipped_agents():
    """Forgets the agents that a test registers."""
    with mock.patch.dict(AGENTS):
        yield


@pytest.fixture(autouse=True)
def claims_of_its_own(tmp_path_factory, monkeypatch):
    """Keeps a test's locks on channels apart from other tests', and from those of a real control room."""
    monkeypatch.setenv("STEERSMAN_CLAIMS", str(tmp_path_factory.getbasetemp() / f"claims-{uuid.uuid4().hex}"))


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    """Each compiled function holds some memory maps, and a process that passes Linux's 65,530 of them crashes."""
    yield
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        sys.modules["jax"].clear_caches()
