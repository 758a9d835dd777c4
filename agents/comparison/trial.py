"""One arm on one seed: trained, scored and filmed in a run folder of its own."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marionette_env import storage
from marionette_env.agents import ppo, runs
from marionette_env.agents.comparison.config import SETTINGS_FILE
from marionette_env.agents.evaluation import play_episodes
from marionette_env.agents.players import make_player, play_out
from marionette_env.agents.run_settings import places
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.checks import Record
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import FrameWatcher
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.viewing.panels import Panels
from marionette_env.viewing.video import open_video

SCORES_FILE = "scores.json"
CLIP_FILE = "clip.mp4"
CLIP_SECONDS = 20
CLIP_SIZE = 128


class Played(Record):
    """One entry for each scored episode."""

    returns: tuple[float, ...]
    wins: tuple[int, ...]
    diverged: int


class Scores(Record):
    steps: int  # that the policy had been trained for
    episodes: int
    worlds: dict[str, Played]  # by dynamics
    split: str = "train"


@dataclass(frozen=True)
class Trial:
    root: Path
    arm: str
    seed: int
    ppo: runs.PPOConfig
    env: Settings
    episodes: int
    device: str
    score_split: str = "train"

    @property
    def folder(self) -> Path:
        return self.root / self.arm / f"seed-{self.seed}"

    def settings(self, **changes: Any) -> Settings:
        """For scoring. A world that has no game has no test split either. An arm that
        trained without some looks is scored on the first of those."""
        split = self.score_split if "game" in places(self.env) else self.env.split
        look = next(iter(self.env.excluded_looks), self.env.look)
        return replace(replace(self.env, device=self.device, split=split, look=look), **changes)

    def steps_done(self) -> int:
        done = runs.read_run(self.folder).steps_done if runs.is_run(self.folder) else 0
        return min(done, self.ppo.steps)

    def scores(self) -> Scores | None:
        """Those on disk, unless they are of another policy or of other episodes."""
        if not (path := self.folder / SCORES_FILE).is_file():
            return None
        scores = Scores.parse(storage.read_json(path, "scores"), f"{path} is damaged")
        wanted = (runs.read_run(self.folder).steps_done, self.episodes, self.settings().split)
        return scores if (scores.steps, scores.episodes, scores.split) == wanted else None

    def play(self, player: str, place: str, **changes: Any) -> Played:
        """Arms share their episodes, and each seed has its own."""
        settings = self.settings(dynamics=places(self.env)[place], **changes)
        played = play_episodes(player, settings, self.episodes, self.seed)
        return Played(
            returns=played.returns.round(3).tolist(),
            wins=played.wins.astype(int).tolist(),
            diverged=played.diverged,
        )


def complete(trial: Trial) -> None:
    """Do whatever of ``trial`` is not on disk yet."""
    if not (trial.root / SETTINGS_FILE).is_file():
        raise ValueError(f"A worker cannot see {trial.root}. Choose an --out that all nodes share.")
    folder, env = trial.folder, trial.env
    run = ppo.train_run(folder, trial.ppo, env, trial.seed, trial.device)
    if trial.scores() is None:
        worlds = {name: trial.play(str(folder), name) for name in places(env)}
        split = trial.settings().split
        scores = Scores(steps=run.steps_done, episodes=trial.episodes, worlds=worlds, split=split)
        storage.write_json(folder / SCORES_FILE, "scores", scores.model_dump(mode="json"))
    if trial.seed == 0 and not (folder / CLIP_FILE).exists():
        _film(trial, [*places(env).values()][-1])


def _film(trial: Trial, dynamics: str) -> None:
    """The first scored episode: in the view that the arm was trained on, and in the game's."""
    simulation = Simulation(1, trial.settings(dynamics=dynamics))
    own = [trial.settings().view] if simulation.engine.has_pixels else []
    views = list(dict.fromkeys([*own, simulation.skeleton_engine.renderer.views[-1]]))
    panels, seed = Panels(simulation, views, CLIP_SIZE), first_row_seed(Use.EVALUATION, trial.seed)
    simulation.reset([seed])
    shape, frames = (CLIP_SIZE, len(views) * CLIP_SIZE), CLIP_SECONDS * FRAMES_PER_SECOND
    with open_video(trial.folder / CLIP_FILE, shape, FRAMES_PER_SECOND) as write:
        simulation.watch(FrameWatcher(lambda state, *_: write(panels.draw(state))))
        for _ in play_out(simulation, make_player(str(trial.folder), simulation, seed)):
            if simulation.state.frame >= frames:
                break
