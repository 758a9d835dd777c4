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


def random_capture(rng, count, habit, frames=6):
    """BVH text in centimetres of a random rig in smooth motion, and its joints in metres."""
    parents, path = [-1], [0]
    for joint in range(1, count):  # depth first, as the file has them
        path = path[: rng.integers(1, len(path) + 1)]
        parents.append(path[-1])
        path.append(joint)
    bones = Rotation.random(count, rng=rng).apply([1, 0, 0]) * rng.uniform(15, 40, (count, 1))
    time, lines, columns = np.arange(frames)[:, None], ["HIERARCHY"], []
    points, turns, depths = {-1: 0}, {-1: Rotation.identity()}, {-1: -1}
    for joint, parent in enumerate(parents):
        slides, offset = joint == 0 or rng.random() < 0.4, bones[joint]
        local = offset + slides * time * rng.uniform(-0.3, 0.3, 3)
        order = "".join(rng.permutation(list("XYZ")))
        angles = rng.uniform(-80, 80, 3) + time * rng.uniform(-2, 2, 3)
        channels = {f"{axis}rotation": angles[:, at] for at, axis in enumerate(order)}
        if slides:
            values = local - offset * (habit == "changes")
            places = {f"{'XYZ'[at]}position": values[:, at] for at in rng.permutation(3)}
            channels = places | channels if rng.random() < 0.5 else channels | places
            if habit == "zero offsets" or (habit == "leftover" and joint == 0):
                offset = np.array([0, 90, -500]) * (habit == "leftover")
            if habit == "leftover" and joint == 0:
                local[:, 1] += 100
                channels["Yposition"] = local[:, 1]
        points[joint] = points[parent] + turns[parent].apply(local)
        turns[joint] = turns[parent] * Rotation.from_euler(order, angles, degrees=True)
        depths[joint] = depths[parent] + 1
        lines += ["}"] * (depths[joint - 1] + 1 - depths[joint])
        lines += [
            f"{'JOINT' if joint else 'ROOT'} j{joint}",
            "{",
            "OFFSET {} {} {}".format(*offset),
        ]
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        columns += channels.values()
    lines += ["}"] * (depths[count - 1] + 1) + ["MOTION", f"Frames: {frames}", "Frame Time: 0.05"]
    lines += [" ".join(map(str, row)) for row in np.column_stack(columns)]
    return "\n".join(lines), np.stack([points[joint] for joint in range(count)], 1) / 100
