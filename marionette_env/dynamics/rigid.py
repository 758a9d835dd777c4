"""PoseGPT's last layer for a rigid skeleton: it predicts each bone's direction, not its length."""

import torch
from torch import Tensor, nn

from marionette_env.precision import full_precision
from marionette_env.state.bodies import Body

LEAST_LENGTH = 1e-4  # metres; it keeps a bone of no length from dividing by zero


class RigidBones(nn.Module):
    """For one body. A bone is named by the joint at its end, the root aside."""

    is_rigid: Tensor  # (bones,): 1 or 0, set from the recordings
    differences: Tensor  # (joints, bones)
    sums: Tensor  # (bones, joints)

    def __init__(self, body: Body) -> None:
        super().__init__()
        count = len(body.joints) - 1
        differences, sums = torch.eye(count), torch.eye(count)
        for joint, parent in enumerate(body.parents):
            if parent > 0:
                differences[parent - 1, joint - 1] = -1
                sums[:, joint - 1] += sums[:, parent - 1]
        self.register_buffer("is_rigid", torch.zeros(count))
        self.register_buffer("differences", differences, persistent=False)
        self.register_buffer("sums", sums, persistent=False)
        self.channels = slice(3, 3 + 3 * count)

    def bones(self, motion: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors ``(..., 3, bones)`` and lengths ``(..., bones)``, from the body's channels."""
        along = motion[..., self.channels].unflatten(-1, (-1, 3)).mT @ self.differences
        return along, (along.square().sum(-2) + LEAST_LENGTH**4).sqrt()

    def forward(self, motion: Tensor, current: Tensor) -> Tensor:
        """``motion`` with each rigid bone as long as in ``current``."""
        with full_precision(motion.device):
            (along, lengths), (_, wanted) = self.bones(motion), self.bones(current)
            stretch = (wanted - lengths) / lengths.clamp_min(LEAST_LENGTH) * self.is_rigid
            shifts = ((along * stretch[..., None, :]) @ self.sums).mT.flatten(-2)
        return motion + nn.functional.pad(shifts, (3, motion.shape[-1] - self.channels.stop))
