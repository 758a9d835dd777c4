"""A made-up dancer, written as BVH in many dialects, with its true positions worked out apart."""

import numpy as np
from scipy.spatial.transform import Rotation

# name, parent, offset in metres. It stands 1.7 m tall, faces +Z, and has +X on its left.
RIG = [
    ("Hips", -1, (0, 0, 0)),
    ("Spine", 0, (0, 0.3, 0)),
    ("Head", 1, (0, 0.4, 0)),
    ("LeftHand", 1, (0.3, 0.1, 0.1)),
    ("RightHand", 1, (-0.3, 0.1, 0.1)),
    ("LeftUpLeg", 0, (0.1, -0.05, 0)),
    ("LeftFoot", 5, (0, -0.9, 0)),
    ("RightUpLeg", 0, (-0.1, -0.05, 0)),
    ("RightFoot", 7, (0, -0.9, 0)),
]
NAMES, PARENTS, OFFSETS = (list(column) for column in zip(*RIG, strict=True))
Z_UP = Rotation.from_euler("x", 90, degrees=True)


def dance(frames=80, fps=20, phase=0.0):
    """The root's path ``(frames, 3)``, and each joint's rotation."""
    time = np.arange(frames)[:, None] / fps + phase
    root = np.hstack([np.sin(0.7 * time) + phase, 1 + 0.02 * np.sin(3 * time), 0.4 * time])
    rotations = [
        Rotation.from_rotvec(0.2 * np.sin(time * (2, 1.3, 3) + joint)) for joint in range(len(RIG))
    ]
    rotations[0] = Rotation.from_euler("y", 0.5 * time) * rotations[0] ** 0.2
    return root, rotations


def positions(root, rotations):
    """``(frames, joints, 3)``."""
    points, turns = [root], [rotations[0]]
    for joint, parent in enumerate(PARENTS[1:], 1):
        points.append(points[parent] + turns[parent].apply(np.array(OFFSETS[joint], float)))
        turns.append(turns[parent] * rotations[joint])
    return np.stack(points, 1)


def bvh_text(
    root, rotations, fps=20, unit=0.01, z_up=False, orders=("ZXY",), placed=(0,), prefix=""
):
    """``placed`` are the joints with position channels. ``orders`` repeat over the joints."""
    turn, lines, columns = Z_UP if z_up else Rotation.identity(), ["HIERARCHY"], []

    def write(joint):
        order, offset = orders[joint % len(orders)], turn.apply(OFFSETS[joint]) / unit
        channels = [f"{axis}rotation" for axis in order]
        if joint in placed:
            channels = ["Xposition", "Yposition", "Zposition", *channels]
            columns.append(np.tile(offset, (len(root), 1)) if joint else turn.apply(root) / unit)
        columns.append((turn * rotations[joint] * turn.inv()).as_euler(order, degrees=True))
        lines.extend([f"{'JOINT' if joint else 'ROOT'} {prefix}{NAMES[joint]}", "{"])
        lines.append("OFFSET {:.6f} {:.6f} {:.6f}".format(*offset))
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        if joint not in PARENTS:
            lines.extend(["End Site", "{", "OFFSET 0 0 0", "}"])
        for child in np.flatnonzero(np.equal(PARENTS, joint)):
            write(child)
        lines.append("}")

    write(0)
    lines += ["MOTION", f"Frames: {len(root)}", f"Frame Time: {1 / fps:.7f}"]
    lines += [" ".join(f"{value:.6f}" for value in row) for row in np.hstack(columns)]
    return "\n".join(lines) + "\n"


def write_duets(folder, takes=3, frames=120):
    for take in range(takes):
        (folder / f"take{take}").mkdir(parents=True)
        for name, phase in (("lead", take), ("follow", take + 0.8)):
            text = bvh_text(*dance(frames, phase=phase))
            (folder / f"take{take}" / f"{name}.bvh").write_text(text)
    return folder


def joints_of(recording, index=0, body=-1):
    world = recording.world
    return world.skeleton.joints(recording[index].frames)[world.bodies[body].name].numpy()
