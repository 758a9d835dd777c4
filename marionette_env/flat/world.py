"""A flat world and its folder."""

import hashlib
import os
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from marionette_env import migrations, storage, writing
from marionette_env.checks import Record
from marionette_env.flat.encoding import Memory
from marionette_env.flat.first_model import FirstModel
from marionette_env.flat.heads import NetworkSizes
from marionette_env.flat.layout import Layout
from marionette_env.flat.model import Model
from marionette_env.flat.network import TypedModel
from marionette_env.flat.source import Source
from marionette_env.flat.survey import Survey
from marionette_env.flat.transitions import Transitions
from marionette_env.isolation import isolated
from marionette_env.state.trees import named_tensors, pop_branch
from marionette_env.worlds.folder import BUNDLED, FLAT_WORLD_FILE, WEIGHTS_FILE, load_world
from marionette_env.worlds.world import World

SAMPLES_FILE = "samples.safetensors"
OF_SKELETONS = ("manifest", "bodies", "body_index", "skeleton", "terrain", "moves", "commands")


class NeedsSkeletons(ValueError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` finds no such thing in a flat world."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "A flat world has only a vector of numbers: no bodies, moves, terrain or pictures. "
            "So it cannot render either. For those, use the arena, the lair or imported motion."
        )


@dataclass
class Samples:
    """What a world keeps of its data."""

    starts: Tensor  # (count, size): first observations of episodes
    visited: Tensor  # (count, size): observations from anywhere in them
    best_observations: Tensor  # of the episodes with the highest returns
    best_actions: Tensor
    held_out: Transitions  # that the model was neither fitted to nor calibrated on
    visited_memory: Memory = field(default_factory=dict)  # what came before each of ``visited``
    best_memory: Memory = field(default_factory=dict)
    uses: dict[str, Tensor] = field(default_factory=dict)  # of each step; see ``splitting.uses_of``
    # Of a machine's log, whose "best" steps are any: the observations ``following`` those. If it
    # has outside inputs, also the fields of ``LoggedInputs``, and the step of each of ``visited``.
    log: dict[str, Tensor] = field(default_factory=dict)

    @property
    def logged_steps(self) -> tuple[Tensor, Tensor, Tensor]:
        """From all over a machine's log, as a known reward takes them."""
        return self.best_observations, self.best_actions, self.log["following"]


def uses_by_episode(uses: dict[str, Tensor]) -> dict[bytes, deque[Tensor]]:
    """By each episode's hash. In a small env, several episodes may be just alike."""
    found: dict[bytes, deque[Tensor]] = defaultdict(deque)
    if uses:
        pieces = uses["steps"].split(uses["lengths"].tolist())
        for each, steps in zip(uses["hashes"].numpy(), pieces, strict=True):
            found[each.tobytes()].append(steps)
    return found


@dataclass(eq=False)
class FlatWorld:
    """A fitted model of a Gymnasium env, with samples of its data."""

    source: Source
    sizes: NetworkSizes
    weights: dict[str, Tensor]
    samples: Samples
    circles: tuple[tuple[int, int], ...] = ()  # entries that the data shows to be a cosine and sine
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it is immutable)
    layout: Layout | None = None  # each column's kind, and the history; None in format 1
    survey: Survey | None = None  # what the fit found out about the data; likewise
    ancestors: tuple[str, ...] = ()  # the hashes of the worlds that its weights descend from

    kind: ClassVar[str] = "flat"
    default_fields: ClassVar[str] = "all"

    @property
    def imports(self) -> set[str]:
        """Each "module:name" of a user's that making the real env would import."""
        return self.source.imports

    def ppo_presets(self, *_: object) -> list[str]:
        """One suits every env."""
        return ["flat"]

    @property
    def dynamics_names(self) -> list[str]:
        """The values of ``dynamics=`` that it can be played with: "learned", then "game"."""
        return ["learned", "game"] if self.source.env_id else ["learned"]

    @property
    def columns(self) -> list[str]:
        """The name of each number in an observation, as rules and a known reward get it."""
        return [column.name for column in self.source.columns]

    @property
    def data_return(self) -> float:
        """The mean return of the recorded episodes. A world of format 1 has only held-out ones."""
        if self.survey:
            return self.survey.mean_return
        return self.samples.held_out.mean_return(self.source.max_episode_steps)

    def fitted_share(self, data: Transitions) -> float:
        """Of the steps in ``data``: those that it was fitted to, going by whole episodes."""
        known = uses_by_episode(self.samples.uses)
        uses = [known[each][0] for each in data.episode_hashes() if each in known]
        return sum(int((each == 0).sum()) for each in uses) / len(data)

    @cached_property
    def hash(self) -> str:
        """SHA-256 of all that decides the world's states."""
        digest = hashlib.sha256(self.source.model_dump_json(exclude_defaults=True).encode())
        digest.update(repr(self.circles).encode())
        tensors = self.weights | {"starts": self.samples.starts, "visited": self.samples.visited}
        if self.layout:
            digest.update(self.layout.model_dump_json().encode())
            tensors |= named_tensors(self.samples.visited_memory, "visited_memory.")
            tensors |= named_tensors(self.samples.log, "log.")
        for name in sorted(tensors):
            digest.update(name.encode() + tensors[name].numpy().tobytes())
        return digest.hexdigest()

    @cached_property
    @isolated
    def model(self) -> Model:
        with torch.device("meta"):  # so that no random weights are drawn
            model = (
                TypedModel(self.sizes, self.layout)
                if self.layout
                else FirstModel(self.sizes, self.source)
            )
        model.load_state_dict(self.weights, assign=True)
        return model.to(self.device).requires_grad_(False)

    def to(self, device: torch.device) -> "FlatWorld":
        return self if device == self.device else replace(self, device=device)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(migrations.pickled_flat_world(saved))

    def __getattr__(self, name: str) -> Any:
        raise NeedsSkeletons() if name in OF_SKELETONS else AttributeError(name)


class _Index(Record):
    source: Source
    sizes: NetworkSizes
    circles: tuple[tuple[int, int], ...]
    sha256: dict[str, str]
    layout: Layout | None = None
    survey: Survey | None = None
    ancestors: tuple[str, ...] = ()


def is_flat(world: object) -> bool:
    """Whether ``world`` is a flat world, or the path of one."""
    if not isinstance(world, str | os.PathLike) or str(world) in BUNDLED:
        return isinstance(world, FlatWorld)
    return (Path(world).expanduser() / FLAT_WORLD_FILE).is_file()


def load_any_world(world: Any) -> World | FlatWorld:
    """A ``FlatWorld`` or a ``World``."""
    return load_flat_world(world) if is_flat(world) else load_world(world)


def save_flat_world(world: FlatWorld, folder: Path) -> None:
    files = {WEIGHTS_FILE: world.weights, SAMPLES_FILE: named_tensors(world.samples)}
    with writing.staged(folder, FLAT_WORLD_FILE) as staged:
        for name, tensors in files.items():
            storage.write_tensors(staged / name, "flat-world", tensors)
        sha256 = {name: storage.file_hash(staged / name) for name in files}
        own = {name: getattr(world, name) for name in _Index.model_fields if name != "sha256"}
        index = _Index(sha256=sha256, **own)
        storage.write_json(staged / FLAT_WORLD_FILE, "flat-world", index.model_dump(mode="json"))


@isolated
def load_flat_world(source: Any) -> FlatWorld:
    """From a folder's path. A ``FlatWorld`` is passed on. Envs share it, so never change it."""
    if isinstance(source, FlatWorld):
        return source
    folder = Path(source).expanduser().resolve()
    files = [folder / name for name in (FLAT_WORLD_FILE, WEIGHTS_FILE, SAMPLES_FILE)]
    return _read(folder, storage.stamps(files))


@lru_cache(maxsize=4)
def _read(folder: Path, file_stamps: object) -> FlatWorld:
    path = folder / FLAT_WORLD_FILE
    index = _Index.parse(storage.read_json(path, "flat-world"), f"{path} is damaged")
    weights, samples = (
        storage.read_checked(folder / name, "flat-world", index.sha256.get(name), path.name)
        for name in (WEIGHTS_FILE, SAMPLES_FILE)
    )
    try:
        held_out = Transitions(**pop_branch(samples, "held_out."))
        tables = {
            n: pop_branch(samples, f"{n}.")
            for n in ("visited_memory", "best_memory", "uses", "log")
        }
        kept = Samples(held_out=held_out, **tables, **samples)  # type: ignore[arg-type]
        own = {name: value for name, value in index if name != "sha256"}
        world = FlatWorld(weights=weights, samples=kept, **own)
        _ = world.model
    except (TypeError, RuntimeError, IndexError):
        raise ValueError(
            f"The tensors in {folder} do not fit {path.name}. Restore the folder from a copy, or "
            "fit it again."
        ) from None
    return world
