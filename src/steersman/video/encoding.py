"""Frames into a file, by the ffmpeg that imageio brings.

It is run from here, since imageio does not check how ffmpeg ended, and keeps all the frames of a GIF in memory.
"""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from steersman.errors import UsageError, import_extra
from steersman.files import replacing

MP4 = "-c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart -f mp4"
LOSSLESS = "-c:v libx264rgb -preset ultrafast -qp 0 -pix_fmt rgb24"
GIF = "-lavfi paletteuse=dither=none:diff_mode=rectangle -f gif"
FASTEST = {".mp4": 240, ".gif": 50}  # frames a second; browsers slow a faster GIF down to 10


def check_target(out: Path) -> None:
    """Refuses, before anything is played, what could not be written afterwards."""
    if out.suffix.lower() not in FASTEST or out.is_dir():
        raise UsageError(f"Cannot make a video as {out}. Give a file's name that ends in .mp4 or .gif.")
    import_extra("imageio_ffmpeg", "video")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in out.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another place.") from None


def encode(frames: Iterable[np.ndarray], out: Path, size: tuple[int, int], fps: float) -> None:
    raw = f"-f rawvideo -pix_fmt rgba -s {size[0]}x{size[1]} -r {fps} -i -".split()
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out.absolute()) as scratch:  # ffmpeg would take a relative "a:b" for a protocol
        if out.suffix.lower() == ".mp4":
            _ffmpeg([*raw, *MP4.split(), scratch], frames)
            return
        with tempfile.TemporaryDirectory() as folder:  # a GIF's colours are chosen once all its frames are known
            whole, palette = Path(folder, "whole.nut"), Path(folder, "palette.png")
            _ffmpeg([*raw, *LOSSLESS.split(), whole], frames)
            _ffmpeg(["-i", whole, "-vf", "palettegen", "-update", "1", palette])
            _ffmpeg(["-i", whole, "-i", palette, *GIF.split(), scratch])


def _ffmpeg(arguments: list[str | Path], frames: Iterable[np.ndarray] = ()) -> None:
    command = [import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe(), "-y", "-v", "error", *arguments]
    with tempfile.TemporaryFile() as errors:
        with (
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors) as run,
        ):
            assert run.stdin
            for frame in frames:
                run.stdin.write(frame.data)
        if run.wait():
            errors.seek(0)
            raise UsageError(f"ffmpeg could not write the video: {errors.read().decode(errors='replace')[-400:]}")
