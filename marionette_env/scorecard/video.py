"""The scorecard's measures of a video model. The game's own frames get the same, as the floor."""

import math
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.agents.bootstrap import RESAMPLES, estimate, mean_estimate, ratio_estimate
from marionette_env.agents.evaluation import wilson_interval
from marionette_env.metrics.replay import HISTORY
from marionette_env.scorecard.progress import Measure
from marionette_env.scorecard.protocol import SEED, Sizes
from marionette_env.state.world_state import WorldState
from marionette_env.tables import Estimate
from marionette_env.video import StateVideoModel, counts
from marionette_env.video.counts import STEPS_A_SECOND, Count
from marionette_env.video.players import Fighter, Sparrer
from marionette_env.video.probe import Probe
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.video.rollouts import Rollouts, play, replay, seeded
from marionette_env.video.starts import CPU, SKIP, Stage, Starts
from marionette_env.viewing.video import open_video
from marionette_env.worlds.world import OPPONENT, PLAYER, World

PLACES = ("model", "game")
HORIZONS = (1, 2, 5, 10, 25, 50)  # steps
AFTERMATH_STEPS, WARM_UP_STEPS = 25, 3
DRIFT_STEPS = 25  # in each point of the curves against time
LEAST_ERROR = 1 / 12  # the squared error of rounding to 8 bits, so that PSNR stays finite


@dataclass
class Scenes:
    """The starts of each kind of rollout."""

    fights: Starts
    sparring: Starts
    aftermaths: Starts
    replays: Starts
    timed: Starts  # one


def measures(
    model: CheckedVideoModel,
    world: World,
    probe: Probe,
    sizes: Sizes,
    seed: int,
    folder: Path,
    scratch: Path,
) -> dict[str, Measure]:
    """Each also leaves a film in ``folder``."""
    scenes = cache(partial(set_scenes, world, sizes, scratch / "episodes"))
    game = CheckedVideoModel(StateVideoModel("game", "game"), world.to(CPU))

    def take(place: str, own: CheckedVideoModel, own_seed: int, _: object) -> dict[str, Any]:
        with seeded(own_seed):
            figures, film = measure(own, world, probe, scenes(), sizes.video_steps)
        side_by_side = torch.cat(film.unbind(), 2).numpy()
        with open_video(film_path(folder, place), side_by_side.shape[1:], STEPS_A_SECOND) as write:
            for frame in side_by_side:
                write(frame)
        return figures

    return {"model": partial(take, "model", model, seed), "game": partial(take, "game", game, 0)}


def film_path(folder: Path, place: str) -> Path:
    return folder / f"{place}.mp4"


def set_scenes(world: World, sizes: Sizes, folder: Path) -> Scenes:
    stage, rng = Stage(world, sizes.video_episodes, folder), np.random.default_rng(SEED)
    count, most = sizes.video_rollouts, world.moves.max_health.cpu()
    later = min(HORIZONS[-1], sizes.video_steps)

    def begins(frames: WorldState) -> Tensor:
        return (frames.frame == HISTORY) & (frames.ledger.health == most).all(1)

    def can_last(frames: WorldState, has_horns: bool) -> Tensor:
        is_well = (frames.ledger.health / most >= torch.tensor([0.2, 0.7])).all(1)
        return is_well & (frames.ledger.broken.any(1) != has_horns)

    def is_won(frames: WorldState) -> Tensor:
        has_fallen = frames.ledger.move[:, OPPONENT] == int(world.moves.death_move[OPPONENT])
        is_down = frames.ledger.phase[:, OPPONENT] >= 3 * SKIP
        return has_fallen & is_down & (frames.ledger.health[:, PLAYER] > 0)

    def goes_on(frames: WorldState) -> Tensor:
        return frames.frame + SKIP * later < (frames.ledger.health > 0).all(1).sum()

    hornless = stage.moments(partial(can_last, has_horns=False), count // 2, rng)
    horned = stage.moments(partial(can_last, has_horns=True), count - len(hornless), rng)
    return Scenes(
        fights=stage.starts(stage.moments(begins, count, rng), rng),
        sparring=stage.starts(hornless + horned, rng),
        aftermaths=stage.starts(stage.moments(is_won, count, rng), rng),
        replays=stage.starts(stage.moments(goes_on, count, rng), rng, later),
        timed=stage.starts(horned[:1], rng),
    )


def measure(
    model: CheckedVideoModel, world: World, probe: Probe, scenes: Scenes, steps: int
) -> tuple[dict[str, Any], Tensor]:
    """The figures, and the film of some of the sparring."""
    rng, roll = np.random.default_rng(SEED), partial(play, model, probe)

    def sparrer() -> Sparrer:
        return Sparrer(world, np.random.default_rng(SEED))

    sparring = roll(scenes.sparring, tester := sparrer(), steps)
    fights = roll(scenes.fights, Fighter(world), steps)
    aftermaths = roll(scenes.aftermaths, Fighter(world), min(AFTERMATH_STEPS, steps))
    timed = roll(scenes.timed, sparrer(), WARM_UP_STEPS + steps)
    truth, both = scenes.sparring.truth, (sparring, fights)

    def figure(*parts: Count) -> Estimate | None:
        events, weights = (torch.cat([x.sum(1) for x in each]) for each in zip(*parts, strict=True))
        found = ratio_estimate(events.double().numpy(), weights.double().numpy(), rng)
        if found and found["value"] in (0, 1) and not events.is_floating_point():
            # No resample differs, though a further rollout might.
            rollouts = int(weights.count_nonzero())
            found["interval"] = wilson_interval(round(found["value"] * rollouts), rollouts)
        return found

    promises = {
        "health_rises": (sparring, counts.health_rises(sparring, world)),
        "dead_gets_up": (aftermaths, counts.dead_gets_up(aftermaths, world)),
        "horns_grow_back": (sparring, counts.horns_grow_back(sparring, truth.ledger.broken.any(1))),
        "look_changes": (sparring, counts.look_changes(sparring, truth.look)),
    }
    lapses = torch.stack([x.events for own, x in promises.values() if own is sparring]).any(0)
    curves = {
        "unreadable": counts.share(~counts.readable(sparring), sparring.plays),
        "drifted": counts.share(~counts.readable(sparring) | lapses, sparring.plays),
        "separation_m": counts.separation(sparring),
        "playing": counts.share(sparring.plays, torch.ones_like(lapses)),
    }
    control = counts.obeyed(sparring, torch.from_numpy(np.stack(tester.trials, 1)), world)
    figures = {
        "unreadable": figure(curves["unreadable"]),
        "seconds_of_play": mean_estimate(sparring.plays.sum(1).numpy() / STEPS_A_SECOND, rng),
        "control": figure(control),
        "control_trials": int(control.weights.sum()),
        "dynamics": {
            "separation_m": figure(curves["separation_m"]),
            "too_far": figure(counts.too_far(sparring)),
            "attacks_a_minute": figure(*(counts.monster_attacks(x, world) for x in both)),
            "damage_without_attack": figure(
                *(counts.damage_without_attack(x, world) for x in both)
            ),
            "blows_that_hurt": figure(counts.blows_that_hurt(fights, world)),
        },
        "persistence": {
            name: figure(counts.share(own.events | ~counts.readable(played), own.weights))
            for name, (played, own) in promises.items()
        },
        "persistence_as_read": {name: figure(own) for name, (_, own) in promises.items()},
        "real_time": _real_time(timed.seconds[WARM_UP_STEPS:], sparring, rng),
        "picture": _picture(model, scenes.replays, rng),
        "policy": _policy(fights, rng),
        "drift": [
            {"seconds": min(at + DRIFT_STEPS, steps) / STEPS_A_SECOND}
            | {
                name: figure(Count(*(x[:, at : at + DRIFT_STEPS] for x in own)))
                for name, own in curves.items()
            }
            for at in range(0, steps, DRIFT_STEPS)
        ],
    }
    return figures, sparring.film


def _real_time(seconds: np.ndarray, batch: Rollouts, rng: np.random.Generator) -> dict[str, Any]:
    """``seconds`` are those of each step of one env."""
    samples, rows = (
        np.vstack([seconds, rng.choice(seconds, (RESAMPLES, len(seconds)))]),
        len(batch.actions),
    )
    return {
        "frames_per_second": estimate(1 / samples.mean(1)),
        "p99_ms": estimate(1000 * np.percentile(samples, 99, axis=1)),
        "slowest_ms": 1000 * float(seconds.max()),
        "batch_frames_per_second": ratio_estimate(
            np.full(len(batch.seconds), rows), batch.seconds, rng
        ),
        "num_envs": rows,
        "threads": torch.get_num_threads(),
    }


def _picture(
    model: CheckedVideoModel, starts: Starts, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """PSNR against the recording, under its actions."""
    frames, figures = replay(model, starts, starts.later_actions), []
    for ahead in (each for each in HORIZONS if each <= frames.shape[1]):
        errors = frames[:, ahead - 1].float() - starts.later_frames[:, ahead - 1]
        pooled = mean_estimate(errors.square().flatten(1).mean(1).numpy(), rng)
        value, high, low = (
            10 * math.log10(255**2 / max(each, LEAST_ERROR))
            for each in (pooled["value"], *pooled["interval"])
        )
        psnr = Estimate(value=value, interval=(low, high))
        figures.append({"seconds": ahead / STEPS_A_SECOND, "psnr": psnr})
    return figures


def _policy(fights: Rollouts, rng: np.random.Generator) -> dict[str, Estimate]:
    returns, wins = counts.fight_results(fights)
    interval = wilson_interval(int(wins.sum()), len(wins))
    return {
        "return": mean_estimate(returns.numpy(), rng),
        "win_rate": Estimate(value=float(wins.float().mean()), interval=interval),
    }
