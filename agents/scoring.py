"""Scores a policy in the model and in the true world, as ``marionette evaluate`` does."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marionette_env.agents import run_settings, runs
from marionette_env.agents.evaluation import Score, evaluate
from marionette_env.agents.players import run_of
from marionette_env.engine.builders import find_world
from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatWorld, load_any_world
from marionette_env.flat.known_reward import require_reward
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.real_env import import_needed
from marionette_env.isolation import isolated
from marionette_env.trust import Finding, policy_findings
from marionette_env.wording import significant

RANDOM_EPISODES = 200
LEAST_COMPARED = 10  # episodes; the interval of fewer returns says little
RETURN_TOLERANCE = 0.1  # the intervals of a steady return are too narrow to go by alone


@dataclass
class Scores:
    """A policy's scores in one or both worlds."""

    by_place: dict[str, Score]  # "learned" is the model, and "game" the true world
    split: str
    real_steps: int | None  # that scoring took in a user's env; None in a world of bodies
    # In a flat world, for comparison: the mean return of random actions in the model, and that of
    # the recorded episodes.
    random_return: float | None = None
    data_return: float | None = None

    @property
    def findings(self) -> list[Finding]:
        """In a flat world's model, whether the policy has left the data."""
        score = self.by_place.get("learned")
        if not score or score.off_data_rate is None:
            return []
        return policy_findings(score.off_data_rate, score.off_data_column)

    @property
    def disagreement(self) -> str | None:
        """A warning, if the 95% intervals of the two worlds' scores do not overlap."""
        if len(self.by_place) < 2 or self.by_place["game"].episodes < LEAST_COMPARED:
            return None
        model, game = self.by_place["learned"], self.by_place["game"]
        ours, true = (each.success_interval or each.return_interval for each in (model, game))
        if not (ours and true) or (ours[0] <= true[1] and true[0] <= ours[1]):
            return None
        if model.success_rate is not None and game.success_rate is not None:
            gap = model.success_rate - game.success_rate
            return (
                f"The worlds disagree: it wins {100 * abs(gap):.0f} points "
                f"{'more' if gap > 0 else 'less'} often in the model. Record it in the game with "
                "`marionette record --players`, and refit."
            )
        if abs(gap := model.mean_return - game.mean_return) <= RETURN_TOLERANCE * abs(
            game.mean_return
        ):
            return None
        return (
            f"The worlds disagree: the return is {significant(abs(gap))} "
            f"{'higher' if gap > 0 else 'lower'} in the model. Record this policy with `marionette "
            "record --env ENV --players RUN`, and fit a new world to both recordings."
        )


@isolated
def score_policy(
    policy: Any,
    episodes: int = 200,
    seed: int = 0,
    real_envs: int = 1,
    allow_import: bool = False,
    vec_normalize: Any = None,
    **settings: Any,
) -> Scores:
    """Score whatever ``evaluate`` takes, in the model and then in the true world.

    A run is scored in its own env, as changed by ``settings``, which are the fields of
    ``Settings``. With ``dynamics=``, it is scored only there. ``allow_import`` lets a run or a
    world import the code that it names.
    """
    policy = os.fspath(policy) if isinstance(policy, os.PathLike) else policy
    run = run_of(policy) if isinstance(policy, str) and Path(policy).is_dir() else None
    if (only := settings.get("dynamics")) == "game":  # which draws its own pictures
        settings = settings | {"painter": None}
    else:
        runs.require_unnamed(run, policy, settings)
    chosen = runs.settings_for(run, policy, settings, allow_import)
    if only != "learned":
        import_needed(chosen.world, allow_import)
    if run:
        _warn_of_changes(policy, run, chosen)
    places = (
        {"game" if only == "game" else "learned": only} if only else run_settings.places(chosen)
    )
    return scores_in(places, policy, chosen, episodes, seed, real_envs, vec_normalize)


def scores_in(
    places: dict[str, Any],
    policy: Any,
    settings: Settings,
    episodes: int,
    seed: int,
    real_envs: int,
    vec_normalize: Any = None,
) -> Scores:
    if isinstance(world := load_any_world(settings.world), FlatWorld):
        require_reward(world.source, settings.task)
    scores = {
        place: evaluate(
            policy, replace(settings, dynamics=name), episodes, seed, vec_normalize, real_envs
        )
        for place, name in places.items()
    }
    steps = sum(each.real_steps for each in scores.values())
    if not isinstance(world, FlatWorld):
        return Scores(scores, settings.split, None)
    found = Scores(scores, settings.split, steps)
    if scores:  # in the model alone, since real steps may be costly and random ones unsafe
        in_model = replace(settings, dynamics="learned")
        found.random_return = evaluate("random", in_model, RANDOM_EPISODES, seed).mean_return
        found.data_return = LearnedFlatEngine(replace(in_model, device="cpu")).data_return
    return found


def _warn_of_changes(name: str, run: runs.AnyRun, settings: Settings) -> None:
    if load_any_world(settings.world).hash != run.world_hash:
        warnings.warn(f"{name} was trained in another world than this one.", stacklevel=2)
    elif run.painter_hash and run.painter_hash != find_world(settings).painter_hash:
        warnings.warn(f"{name} was trained with another painter than this.", stacklevel=2)
    if {run.env.obs_mode, settings.obs_mode} == {"rgb", "control"}:
        warnings.warn(
            f"{name} was trained on {run.env.obs_mode} images, and is shown {settings.obs_mode} "
            "ones.",
            stacklevel=2,
        )
