import functools
import hashlib
import http.server
import pickle
import socket
import threading

import numpy as np
import pandas as pd
import pytest

from steersman.beam import linac4
from steersman.errors import UsageError

NUMBERS = np.arange(34.0 * 31).reshape(34, 31)
MADE_UP = pickle.dumps(pd.DataFrame(NUMBERS, index=[f"L4X.BPM.{row}-H-ST/Samples" for row in range(34)]))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty user cache on an offline machine, where the table to trust is the made-up one."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(linac4, "URL", f"http://127.0.0.1:{closed.getsockname()[1]}/linac4_rm.pcl")
    monkeypatch.setattr(linac4, "SHA256", hashlib.sha256(MADE_UP).hexdigest())
    monkeypatch.setattr(linac4.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.delenv("STEERSMAN_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def published(cache, tmp_path, monkeypatch):
    """The file that a server on loopback hands out."""
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(linac4, "URL", f"http://127.0.0.1:{server.server_port}/linac4_rm.pcl")
        yield tmp_path / "site" / "linac4_rm.pcl"
        server.shutdown()


def test_the_measured_table_has_the_published_figures(linac4_data):
    matrix, monitors, *_ = linac4.response("x")
    assert matrix.shape == (16, 16)
    assert matrix[0, 0] == pytest.approx(-0.24708, abs=1e-5)
    assert np.linalg.norm(matrix) == pytest.approx(5.660, abs=1e-3)
    assert np.sum(np.linalg.svd(matrix).S < 0.005) == 3
    assert (monitors[0], monitors[-1]) == ("L4D.BPM.303-H-ST/Samples", "L4T.BPUSE.0237-H-ST/Samples")
    assert linac4.response("y").monitors == tuple(name.replace("-H-", "-V-") for name in monitors)


def test_the_table_is_fetched_once(published):
    published.write_bytes(MADE_UP)
    np.testing.assert_array_equal(linac4.response("x").values, NUMBERS[1:17, :16])
    published.unlink()
    np.testing.assert_array_equal(linac4.response("y").values, NUMBERS[18:, 16:])


@pytest.mark.parametrize(("content", "cause"), [(b"<html>Sign in</html>", "wrong SHA-256"), (None, "HTTPError")])
def test_a_bad_download_is_not_kept(published, cache, content, cause):
    if content:
        published.write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        linac4.response("x")
    assert not list(cache.iterdir())


def test_offline_the_advice_says_which_file_to_put_where_and_works(cache):
    with pytest.raises(UsageError) as refusal:
        linac4.response("x")
    assert all(part in str(refusal.value) for part in (linac4.URL, str(cache), "STEERSMAN_DATA"))
    (cache / "linac4_rm.pcl").write_bytes(MADE_UP)
    assert linac4.response("x").monitors[0] == "L4X.BPM.1-H-ST/Samples"


def test_a_silent_server_is_given_up(cache, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(linac4, "URL", f"http://127.0.0.1:{silent.getsockname()[1]}/linac4_rm.pcl")
        monkeypatch.setattr(linac4, "TIMEOUT", 0.1)
        with pytest.raises(UsageError, match="Timeout"):
            linac4.response("x")


def test_a_named_folder_is_the_only_place_looked_in(published, tmp_path, monkeypatch):
    published.write_bytes(MADE_UP)
    monkeypatch.setenv("STEERSMAN_DATA", str(tmp_path / "data"))
    with pytest.raises(UsageError, match=r"data.linac4_rm\.pcl: No such file"):
        linac4.response("x")


def test_a_changed_file_is_never_unpickled(cache, tmp_path, monkeypatch):
    (tmp_path / "linac4_rm.pcl").write_bytes(MADE_UP + b"\n")
    monkeypatch.setenv("STEERSMAN_DATA", str(tmp_path))
    monkeypatch.setattr(pd, "read_pickle", lambda _: pytest.fail("unpickled"))
    with pytest.raises(UsageError, match="SHA-256"):
        linac4.response("x")
