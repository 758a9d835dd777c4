"""Streams frames to an MP4 or GIF file through ffmpeg, holding none of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from marionette_env.storage import atomic_path

# A palette for each frame, since one for the whole film would need all of it in memory.
_GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"macro_block_size": 2, "quality": 8, "output_params": ["-f", "mp4"]},
    ".gif": {
        "macro_block_size": 1,
        "quality": None,
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "output_params": ["-vf", _GIF_FILTER, "-f", "gif"],
    },
}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS or path.is_dir():
        raise ValueError(f"Cannot write a video to {path}. Give a file ending in .mp4 or .gif.")


@contextmanager
def open_video(
    path: Path, shape: tuple[int, ...], fps: float
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a uint8 frame of ``shape``. The file appears when whole."""
    check_video_path(path)
    with atomic_path(path.absolute()) as partial:
        writer = imageio_ffmpeg.write_frames(
            str(partial),
            (shape[1], shape[0]),
            fps=fps,
            ffmpeg_log_level="error",
            **FORMATS[path.suffix.lower()],
        )
        writer.send(None)
        try:
            yield lambda frame: writer.send(np.ascontiguousarray(frame))
        finally:
            writer.close()
