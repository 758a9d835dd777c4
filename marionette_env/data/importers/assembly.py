"""Builds a world from staged takes, and an episode of that world from each piece."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import tokens
from marionette_env.data.episode import NO_COMMAND, Episode
from marionette_env.data.importers import rigs
from marionette_env.data.importers.conventions import standing_height
from marionette_env.data.importers.staging import Piece, StagedTake
from marionette_env.data.importers.take import ImportOptions, Track
from marionette_env.data.importers.vocabulary import moves_from_labels
from marionette_env.data.labels import label_frames
from marionette_env.data.placing import frames_from_points
from marionette_env.state.bodies import FRAMES_PER_SECOND, Attachment, Body, Footprint, Move, Vitals
from marionette_env.state.geometry import horizontal, separation
from marionette_env.state.trees import map_tensors, take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER, Manifest, Starts, World

SAMPLE_PIECES, SAMPLE_FRAMES = 256, 60_000  # that sizes, clusters and starts are taken from
STARTS = 1024
FRAMES_PER_CLUSTER = 16  # at least, on average
FLAT_CELLS = 8
MAX_TERRAIN_BYTES = 2**30
ROOT_IN_BODY = 0.25  # share of the body's height that such a root is above its lowest joint
NEAR_START = 20.0  # metres
VITALS = ("health", "stamina")


class Assembler:
    """All but the names of moves and the terrain comes from the takes that are not held out."""

    def __init__(
        self, takes: list[StagedTake], fitted: list[Piece], options: ImportOptions
    ) -> None:
        self.tracks, self.rng = takes[0].tracks, np.random.default_rng(options.seed)
        everything = [piece for take in takes for piece in take.pieces]
        sample = [fitted[at] for at in sorted(self.rng.permutation(len(fitted))[:SAMPLE_PIECES])]
        self.terrains = list(dict.fromkeys(piece.terrain for piece in everything))
        self.compasses: list[rigs.Compass | None] = []
        self.renumbered: set[int] = set()  # the bodies whose tokens lost the source's numbers
        self.sizes: list[float] = []  # each body's height in metres
        bodies = [self._body(index, takes, everything, sample) for index in range(len(self.tracks))]
        has_health = ["health" in track.columns for track in self.tracks]
        manifest = Manifest(
            bodies=tuple(bodies),
            commands={"idle": bodies[PLAYER].move_names[0]},
            terrain_cell_size=next((take.cell_size for take in takes if take.cell_size), 1.0),
            task="reach" if len(bodies) == 1 else "hunt" if all(has_health) else "keep_near",
            learned_vitals=any(name in track.columns for name in VITALS for track in self.tracks),
        )
        self.world = World(manifest, _terrain_bank(self.terrains), Starts(*torch.empty(4, 0)))
        self._add_clusters(sample, options)
        self._add_starts_and_footprints(sample)

    def episode(self, piece: Piece) -> Episode:
        frames = self._with_ledger(self._frames(piece), piece)
        commands = frames.ledger.move[:, PLAYER].clone()
        commands[0] = NO_COMMAND
        info = {"take": piece.take, "source_frame": piece.source_frame}
        labels, rewards = label_frames(frames, self.world), torch.zeros(piece.frames)
        return Episode(frames, commands, rewards, labels, info, self._footage(piece))

    def _some_frames(self, piece: Piece, pieces: int) -> np.ndarray:
        return np.sort(self.rng.permutation(piece.frames)[: SAMPLE_FRAMES // pieces])

    def _body(
        self, index: int, takes: list[StagedTake], everything: list[Piece], sample: list[Piece]
    ) -> Body:
        track, placed, velocities = self.tracks[index], [], []
        for piece in sample:
            (joints,), chosen = (
                piece.read(f"{index}.joints"),
                self._some_frames(piece, 8 * len(sample)),
            )
            placed.append(joints[chosen])
            velocities.append(np.gradient(joints[:, 0], axis=0)[chosen] * FRAMES_PER_SECOND)
        joints, compass = np.concatenate(placed), None
        if "headings" not in track.columns:
            velocity = np.concatenate(velocities)
            compass = rigs.find_compass(track.joint_names, track.parents, joints, velocity)
        self.compasses.append(compass)
        heights = [height for take in takes if (height := take.tracks[index].height)]
        self.sizes.append(float(np.median(heights or standing_height(joints))))
        clearance = np.median(joints[:, 0, 1] - joints[..., 1].min(1))

        moves: tuple[Move, ...] = (Move(name="motion_0"),)
        if "tokens" in track.columns:
            labels = (piece.read(f"{index}.tokens")[0] for piece in everything)
            moves, is_new = moves_from_labels(labels, {t.tracks[index].numbered for t in takes})
            self.renumbered |= {index} if is_new else set()
        full = {
            name: max(take.tracks[index].full[name] for take in takes)
            for name in VITALS
            if name in track.columns
        }
        return Body(
            name=track.name,
            joints=track.joint_names,
            parents=track.parents,
            moves=moves,
            attachment=_weapon(track, is_player=index == len(self.tracks) - 1),
            vitals=Vitals.model_validate(full),
            root_in_body=bool(clearance > ROOT_IN_BODY * self.sizes[-1]),
        )

    def _add_clusters(self, sample: list[Piece], options: ImportOptions) -> None:
        bodies, codebooks = list(self.world.bodies), {}
        for index, points in enumerate(self.world.skeleton.point_slices):
            if "tokens" in self.tracks[index].columns:
                continue
            described = []
            for piece in sample:
                frames = self._frames(piece)
                motion = tokens.describe_motion(frames.pose[:, points], frames.turns[:, index])
                described.append(motion[self._some_frames(piece, len(sample))])
            count = min(options.tokens, max(sum(map(len, described)) // FRAMES_PER_CLUSTER, 2))
            codebooks[str(index)] = book = tokens.fit_codebook(
                torch.cat(described), count, options.seed
            )
            moves = tuple(Move(name=f"motion_{token}") for token in range(len(book) - 1))
            bodies[index] = bodies[index].model_copy(update={"moves": moves})
        self._use(bodies, codebooks=codebooks)

    def _add_starts_and_footprints(self, sample: list[Piece]) -> None:
        parts = [
            take_rows(
                self._with_ledger(self._frames(piece), piece), self._some_frames(piece, len(sample))
            )
            for piece in sample
        ]
        frames = map_tensors(lambda *each: torch.cat(each), *parts)
        gaps = separation(frames.roots)
        # An episode begins with every body alive and on its first move, so such frames suit best.
        labelled = torch.tensor(["tokens" in track.columns for track in self.tracks])
        flaws = ((frames.ledger.move != 0) & labelled).sum(1) + (gaps > NEAR_START)
        flaws += 4 * (frames.ledger.health <= 0).any(1)
        best = np.flatnonzero(flaws <= flaws.kthvalue(min(32, len(flaws))).values)
        start = take_rows(frames, np.sort(self.rng.permutation(best)[:STARTS]))

        skeleton = self.world.skeleton
        extent = horizontal(skeleton.offsets(frames.pose)).norm(dim=-1)
        radii = torch.stack([extent[:, at].amax(1).median() / 2 for at in skeleton.point_slices])
        # So that the collision rule allows what was recorded.
        room = float(gaps.quantile(0.01) / radii.sum().clamp_min(1e-6)) if len(radii) == 2 else 1
        bodies = []
        for body, girth in zip(self.world.bodies, radii.clamp_min(0.05).tolist(), strict=True):
            radius = round(max(girth * min(room, 1), 0.05), 3)
            footprint = Footprint(radius=radius, mass=round(radius**2, 4))
            bodies.append(
                body.model_copy(update={"footprint": footprint, "girth": round(girth, 3)})
            )
        self._use(bodies, starts=Starts(start.pose, start.headings, start.roots, start.terrain))

    def _use(self, bodies: list[Body], **changes: object) -> None:
        commands = {name: name for name in bodies[PLAYER].move_names}
        manifest = self.world.manifest.model_copy(
            update={"bodies": tuple(bodies), "commands": commands}
        )
        self.world = replace(self.world, manifest=manifest, **changes)  # type: ignore[arg-type]

    def _frames(self, piece: Piece) -> WorldState:
        """With a fresh ledger."""
        points, headings = [], []
        for index, compass in enumerate(self.compasses):
            arrays = piece.read_body(index)
            parts = [arrays[name] for name in ("joints", "weapon") if name in arrays]
            points.append(torch.from_numpy(np.concatenate(parts, 1)))
            headings.append(compass.headings(arrays["joints"]) if compass else arrays["headings"])
        turned = torch.from_numpy(np.stack(headings, 1)).float()
        return frames_from_points(points, turned, self.terrains.index(piece.terrain), self.world)

    def _with_ledger(self, frames: WorldState, piece: Piece) -> WorldState:
        ledger = frames.ledger
        for index, body in enumerate(self.world.bodies):
            columns = self.tracks[index].columns
            if "tokens" in columns:
                known = {name: token for token, name in enumerate(body.move_names)}
                labels = piece.read(f"{index}.tokens")[0].tolist()
                ledger.move[:, index] = torch.tensor([known.get(label, 0) for label in labels])
            else:
                ledger.move[:, index] = tokens.nearest_tokens(frames, self.world, index)
            for name in columns.keys() & VITALS:
                values = torch.from_numpy(piece.read(f"{index}.{name}")[0]).float()
                getattr(ledger, name)[:, index] = values.clamp(0, getattr(body.vitals, name))
        return tokens.with_tokens(frames, ledger.move, ledger.health, ledger.stamina, self.world)

    def _footage(self, piece: Piece) -> dict[str, Tensor]:
        footage = {
            name: torch.from_numpy(each) for name, each in piece.read_all("footage.").items()
        }
        if "camera" in footage:
            # The player's ground is at zero. The other body is drawn where it was beside them.
            names = [f"{index}.ground" for index in range(len(self.tracks))]
            ground = torch.from_numpy(np.stack(piece.read(*names), 1))
            footage["camera"][:, 1] -= ground[:, PLAYER]
            footage["lift"] = ground - ground[:, PLAYER:]
        return footage


def _weapon(track: Track, is_player: bool) -> Attachment | None:
    if "weapon" not in track.columns:
        return None
    points = tuple(f"weapon_{point}" for point in range(track.columns["weapon"].shape[1]))
    return Attachment(name="weapon" if is_player else f"{track.name}_weapon", points=points)


def _terrain_bank(files: list[Path | None]) -> Tensor:
    """Square and of one size: a smaller map is continued level from its edges."""
    maps = [np.load(file, mmap_mode="r") if file else np.zeros((FLAT_CELLS,) * 2) for file in files]
    cells = max(max(each.shape) for each in maps)
    if 4 * len(maps) * cells**2 > MAX_TERRAIN_BYTES:
        raise ValueError(
            f"The takes have {len(maps):,} height maps of up to {cells:,} cells a side, over the "
            "limit of 1 GiB. Use coarser maps, or let takes share one."
        )
    padded = [np.pad(each, [(0, cells - side) for side in each.shape], "edge") for each in maps]
    return torch.from_numpy(np.stack(padded).astype(np.float32))
