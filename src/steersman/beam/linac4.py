"""The response matrix measured at CERN's LINAC4 in 2019.

The table is published under the MIT licence at github.com/MathPhysSim/linac4-rl-benchmark.
"""

import hashlib
import io
import os
from pathlib import Path

import platformdirs

from steersman.beam.optics import Plane, Response
from steersman.errors import UsageError

FILE = "linac4_rm.pcl"
COMMIT = "2d3b3fefecc506f9da7741473f22bb9a3a5ee1d4"
URL = f"https://raw.githubusercontent.com/MathPhysSim/linac4-rl-benchmark/{COMMIT}/{FILE}"
SHA256 = "6bc541f9c33603554ed06509952aff2af3ad205f5ea603eb4e3cc1da572408f8"
TIMEOUT = 5  # seconds of silence before a download is given up

# Rows and columns of each plane. The published benchmark leaves out the first monitor.
BLOCKS = {"x": (slice(1, 17), slice(0, 16)), "y": (slice(18, 34), slice(16, 31))}


def response(plane: Plane) -> Response:
    """16 monitors by 16 correctors in plane x, and by 15 in plane y. The table states no units."""
    content = verified_bytes()
    import pandas as pd

    block = pd.read_pickle(io.BytesIO(content)).iloc[BLOCKS[plane]]
    return Response(block.to_numpy(float), tuple(block.index), tuple(block.columns), plane=plane)


def verified_bytes() -> bytes:
    """The content of the published file. Unpickling can run code, so these very bytes are the ones to unpickle."""
    folder = os.environ.get("STEERSMAN_DATA")
    path = Path(folder).expanduser() / FILE if folder else _cached()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Download {URL} to that place, "
            "or unset STEERSMAN_DATA to have it fetched."
        ) from None
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise UsageError(
            f"{path} was not opened, because its SHA-256 is not that of the published table. Replace it with {URL}"
        )
    return content


def _cached() -> Path:
    path = platformdirs.user_cache_path("steersman") / FILE
    if not path.exists():
        import pooch

        download = pooch.HTTPDownloader(timeout=TIMEOUT)
        try:
            pooch.retrieve(URL, f"sha256:{SHA256}", fname=FILE, path=path.parent, downloader=download)
        except (OSError, ValueError) as error:
            cause = "what arrived has the wrong SHA-256" if isinstance(error, ValueError) else type(error).__name__
            raise UsageError(
                f"LINAC4 needs the file {FILE}, which could not be fetched ({cause}). Download {URL} "
                f"and put it in {path.parent}, or in a folder that you name in the variable STEERSMAN_DATA."
            ) from None
    return path
