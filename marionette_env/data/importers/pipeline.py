"""What all importers share: read each take, keep those that agree, and write the recording."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from marionette_env import writing
from marionette_env.checks import one_of, raise_if_interrupted
from marionette_env.data.importers import rigs
from marionette_env.data.importers.assembly import Assembler
from marionette_env.data.importers.staging import StagedTake, stage
from marionette_env.data.importers.take import ImportOptions, ImportReport, Loader, Take
from marionette_env.data.recording import RECORDING_FILE, Recording
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar

HELD_OUT_FOLDER = "held-out"
SHOWN_PROBLEMS = 20


def check_destination(out: Path, takes: Collection[str], options: ImportOptions) -> None:
    writing.check_empty(out)
    names = [*map(rigs.composed, takes)]
    for name in options.hold_out:
        one_of("take", name, names)
    if set(options.hold_out) == set(names):
        raise ValueError("--hold-out names every take. Leave some to fit on.")


@isolated
def import_takes(
    loaders: Mapping[str, Loader], out: Path, options: ImportOptions, report: ImportReport
) -> ImportReport:
    """Holds one take in memory at a time. ``out`` is filled only once all is ready."""
    check_destination(out, loaders, options)
    names = rigs.distinct_names(map(rigs.composed, loaders))
    loaders = dict(zip(names, loaders.values(), strict=True))
    with writing.new_folder(out, RECORDING_FILE) as folder, writing.scratch(out) as scratch:
        takes = _agreeing(_stage_all(loaders, scratch, options, report), report)
        fitted = [piece for t in takes if t.name not in options.hold_out for piece in t.pieces]
        if not fitted:
            shown = report.problems[:SHOWN_PROBLEMS]
            raise ValueError("\n".join(["Nothing could be imported.", *shown]))
        assembler = Assembler(takes, fitted, options)
        _write(assembler, takes, folder, options, report)
    _describe(assembler, takes, report)
    return report


def _stage_all(
    loaders: Mapping[str, Loader], scratch: Path, options: ImportOptions, report: ImportReport
) -> list[StagedTake]:
    staged, order = [], list[str]()
    for number, (name, load) in enumerate(progress_bar(loaders.items(), "read", unit="take")):
        try:
            take = load()
        except (ValueError, OSError) as error:
            raise_if_interrupted(error)
            report.problems.append(str(error))
            continue
        take.tracks = [replace(track, name=rigs.composed(track.name)) for track in take.tracks]
        names = [track.name for track in take.tracks]
        if names[::-1] == order:
            take.tracks.reverse()
        elif len(names) > len(order):
            order = names
        try:
            staged.append(
                stage(name, _with_player_last(take, options.player), scratch / str(number), options)
            )
        except ValueError as error:
            raise_if_interrupted(error)
            report.problems.append(f"Take {name}: {str(error).removesuffix('.')}.")
    return staged


def _with_player_last(take: Take, player: str | None) -> Take:
    """And with names that rules and flags can spell."""
    tracks = take.tracks
    if player is not None:
        one_of("--player", player, [track.name for track in tracks])
        tracks = sorted(tracks, key=lambda track: track.name == player)
    plain = (re.sub(r"^(?=[0-9]|weapon$|$)", "_", rigs.plain_name(track.name)) for track in tracks)
    names = rigs.distinct_names(plain)
    return replace(take, tracks=[replace(t, name=n) for t, n in zip(tracks, names, strict=True)])


def _agreeing(takes: list[StagedTake], report: ImportReport) -> list[StagedTake]:
    """The takes with the commonest bodies and size of terrain cell."""
    if not takes:
        return []
    layouts = Counter(take.layout for take in takes)
    usual = max(takes, key=lambda take: (layouts[take.layout], sum(p.frames for p in take.pieces)))
    cell_sizes = Counter(take.cell_size for take in takes if take.cell_size).most_common(1)
    kept = []
    for take in takes:
        if take.layout != usual.layout:
            theirs = (
                "the same counts, under other names or parents"
                if take.describe() == usual.describe()
                else usual.describe()
            )
            fault = f"it has {take.describe()}, and take {usual.name} has {theirs}"
        elif take.cell_size and take.cell_size != cell_sizes[0][0]:
            fault = f"its cell_size is {take.cell_size:g}, and others have {cell_sizes[0][0]:g}"
        else:
            kept.append(take)
            continue
        report.problems.append(f"Take {take.name}: {fault}. Import it alone.")
    return kept


def _write(
    assembler: Assembler,
    takes: list[StagedTake],
    folder: Path,
    options: ImportOptions,
    report: ImportReport,
) -> None:
    recordings = {False: Recording.create(folder, assembler.world)}
    if any(take.name in options.hold_out for take in takes):
        recordings[True] = Recording.create(folder / HELD_OUT_FOLDER, assembler.world)
    pieces = [piece for take in takes for piece in take.pieces]
    for piece in progress_bar(pieces, "write", unit="episode"):
        recording = recordings[is_held_out := piece.take in options.hold_out]
        recording.add(len(recording), assembler.episode(piece))
        piece.path.unlink()
        report.frames += piece.frames * (not is_held_out)
        report.held_out_frames += piece.frames * is_held_out
    report.takes, report.episodes = len(takes), len(recordings[False])


def _describe(assembler: Assembler, takes: list[StagedTake], report: ImportReport) -> None:
    world = assembler.world
    report.task = world.manifest.task
    report.cut = +sum((take.cut for take in takes), report.cut)
    report.inferred["fps"] = sorted({round(take.fps, 3) for take in takes})
    report.inferred["terrain"] = "height map" if any(t.cell_size for t in takes) else "flat"
    report.inferred["floor_m"] = round(max(takes, key=lambda take: abs(take.floor)).floor, 3)
    report.inferred["pictures"] = any(take.has_pictures for take in takes)
    for index, (body, compass) in enumerate(zip(world.bodies, assembler.compasses, strict=True)):
        described = {
            "name": body.name,
            "joints": len(body.joints),
            "height_m": round(assembler.sizes[index], 3),
            "tokens": len(body.moves),
            "tokens_from": "clusters" if str(index) in world.codebooks else "labels",
            "heading_from": [body.joints[compass.left], body.joints[compass.right]]
            if compass
            else [],
            "vitals": sorted(assembler.tracks[index].full),
        }
        report.bodies.append(described)
        if index in assembler.renumbered:
            mapping = ", ".join(f"{at} = {name}" for at, name in enumerate(body.move_names))
            report.warnings.append(
                f"The tokens of {body.name} cannot keep their numbers, which are negative, far "
                f"apart, or named otherwise in some takes. They are now {mapping}."
            )
