"""Turns recorded pictures into what the bridge's level camera would have seen from their place."""

from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from marionette_env.bridge.camera import Camera
from marionette_env.data.importers.take import Lens, Take

OVERSAMPLING = 2
MAX_SHIFT = 2.0  # the slope of the steepest look that a level camera is shifted to


class PictureReader:
    """Goes through a take's pictures once, in order, holding one at a time."""

    def __init__(self, take: Take, size: int) -> None:
        assert take.pictures is not None
        self.pictures, self.lens, self.size = enumerate(take.pictures), take.lens, size
        self.at, self.picture = -1, np.empty(0)

    def read(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        """``picture`` for rising source ``frames``, and with a lens, ``camera`` ``(frames, 5)``:
        position, yaw and shift."""
        found = []
        for frame in frames:
            while self.at < frame:
                self.at, self.picture = next(self.pictures, (None, None))  # type: ignore[assignment]
                if self.at is None:
                    raise ValueError(f"its pictures end before frame {frame}")
            found.append(self._level(Image.fromarray(self.picture), frame))
        arrays = {"picture": np.stack([picture for picture, _ in found])}
        if self.lens is not None:
            arrays["camera"] = np.array([camera for _, camera in found], np.float32)
        return arrays

    def count(self) -> int:
        """Of all the pictures. It uses up the rest."""
        return self.at + 1 + sum(1 for _ in self.pictures)

    def _level(self, image: Image.Image, frame: int) -> tuple[np.ndarray, list[float]]:
        side = OVERSAMPLING * self.size
        camera: list[float] = []
        if self.lens is None:
            short = min(image.size)
            left, top = ((length - short) / 2 for length in image.size)
            image = image.resize((side, side), box=(left, top, left + short, top + short))
        else:
            camera, warp = _level_camera(self.lens, frame, side)
            if (excess := image.height // (2 * side)) > 1:
                image = image.reduce(excess)
            warp = np.diag([*image.size, 1]) @ warp
            terms = (warp / warp[2, 2]).flatten()[:8].tolist()
            image = image.transform(
                (side, side), Image.Transform.PERSPECTIVE, terms, Image.Resampling.BILINEAR
            )
        return np.asarray(image.reduce(OVERSAMPLING)), camera


def video_pictures(path: Path, height: int) -> Iterator[np.ndarray]:
    """Every frame of a video, scaled down to at most ``height`` by ffmpeg."""
    scaling = ["-vf", f"scale=-2:'min({height},ih)'", "-fps_mode", "passthrough"]
    reader = imageio_ffmpeg.read_frames(str(path.absolute()), output_params=scaling)
    try:
        width, scaled = next(reader)["size"]
        for frame in reader:
            yield np.frombuffer(frame, np.uint8).reshape(scaled, width, 3)
    except (OSError, RuntimeError):
        raise ValueError(f"{path.name} is damaged or is no video") from None
    finally:
        reader.close()


def _level_camera(lens: Lens, frame: int, side: int) -> tuple[list[float], np.ndarray]:
    """The camera's five numbers, and the homography from its pixels to shares of the recorded
    picture. The two cameras differ by a rotation alone, so it is exact at any depth."""
    to_world = Rotation.from_quat(lens.rotation[frame]).as_matrix()
    x, y, z = -to_world[:, 2]
    yaw, shift = np.arctan2(x, z), np.clip(y / max(np.hypot(x, z), 1e-6), -MAX_SHIFT, MAX_SHIFT)
    level = Camera(torch.zeros(1, 3), torch.tensor([yaw]), torch.tensor([shift]))
    across, up = (each.flatten().tolist() for each in level.ray_slopes(side, side))
    step = across[1] - across[0]
    rays = np.array([[step, 0, across[0] - step / 2], [0, -step, up[0] + step / 2], [0, 0, 1]])
    axes = np.array([[-np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [np.sin(yaw), 0, np.cos(yaw)]])
    fx, fy, cx, cy = lens.intrinsics[frame]
    project = np.array([[fx, 0, -cx], [0, -fy, -cy], [0, 0, -1]])
    return [*lens.position[frame], yaw, shift], project @ to_world.T @ axes @ rays
