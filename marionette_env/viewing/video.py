"""Streams frames to an MP4 or GIF file through ffmpeg, holding none of them."""

import errno
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import imageio_ffmpeg
import numpy as np

from marionette_env.writing import atomic_path

# A palette for each frame, since one for the whole film would need all of it in memory.
_GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_EVEN_SIDES = "scale=2*ceil(iw/2):2*ceil(ih/2)"
FORMATS = {
    ".mp4": f"-vcodec libx264 -pix_fmt yuv420p -crf 10 -vf {_EVEN_SIDES} -f mp4",
    ".gif": f"-vcodec gif -pix_fmt pal8 -vf {_GIF_FILTER} -f gif",
}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS or path.is_dir():
        raise ValueError(f"Cannot write a video to {path}. Give a file ending in .mp4 or .gif.")


@contextmanager
def open_video(
    path: Path, shape: tuple[int, ...], fps: float
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a uint8 frame of ``shape``. The file appears when whole.

    It runs ffmpeg itself, since imageio-ffmpeg's writer does not say when ffmpeg has failed.
    """
    check_video_path(path)
    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {fps} -i -"
    flags = f"{source} {FORMATS[path.suffix.lower()]}".split()
    with atomic_path(path) as partial, TemporaryFile() as log:
        ffmpeg = subprocess.Popen(
            [imageio_ffmpeg.get_ffmpeg_exe(), *flags, f"file:{partial}"],
            stdin=subprocess.PIPE,
            stderr=log,
            restore_signals=False,  # so that it reports a limit on file size
            # Ctrl-C must not reach it, so that the frames so far can be kept.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        pipe = ffmpeg.stdin
        assert pipe is not None

        def finish() -> None:
            ffmpeg.communicate()
            log.seek(0)
            said = log.read().decode(errors="replace").strip()
            if ffmpeg.returncode or said:
                full = any(words in said for words in ("No space left", "too large", "quota"))
                cause = f"ffmpeg could not write {path} ({said[-300:]}). Choose another place."
                raise OSError(errno.ENOSPC if full else errno.EIO, cause)

        def write(frame: np.ndarray) -> None:
            try:
                pipe.write(frame.tobytes())
            except BrokenPipeError:
                finish()
                raise

        try:
            yield write
            finish()
        finally:
            ffmpeg.kill()
            ffmpeg.wait()
            with suppress(OSError):
                pipe.close()
