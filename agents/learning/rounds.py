"""What a round does with the data so far: it refits the model, and improves the policy in it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

from marionette_env.agents import runs
from marionette_env.agents.flat_view import View, carry_over
from marionette_env.agents.learning.learner import Learner, new_model
from marionette_env.agents.policies import for_its_env
from marionette_env.agents.runs import LearnRun
from marionette_env.agents.seeds import Stream, derived_seed
from marionette_env.engine.settings import Settings
from marionette_env.fitting import loop
from marionette_env.fitting.flat.job import FlatJob
from marionette_env.fitting.flat.splitting import Split
from marionette_env.fitting.flat.survey import take_survey
from marionette_env.fitting.flat.warm_start import kept_layout
from marionette_env.flat import FlatWorld, Guard, Transitions, is_flat, load_flat_world
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.source import Source
from marionette_env.flat.spaces import stored
from marionette_env.flat.world import save_flat_world

BLOCK_STEPS, CALIBRATED_SHARE = 5, 0.1
PROBE_GROWTH, LAST_PROBE_GROWTH = 2.0, 1.25  # of the data, before the history is chosen again
FIT_WARM_UP = 20
MOST_NEW_STEPS = 20_000  # that lengthen a round
RECORDED_STARTS = 0.95


def split_by_blocks(fitted_steps: int, steps: int) -> Split:
    """A step keeps its use as the data grows, so the model is never calibrated on one that it was
    fitted to. The steps after ``fitted_steps`` check it, or without any, the first few."""
    draws = np.random.default_rng(0).random(math.ceil(fitted_steps / BLOCK_STEPS))
    draws[1] = 0
    rows = torch.arange(BLOCK_STEPS, fitted_steps)
    is_held = torch.from_numpy(draws < CALIBRATED_SHARE)[rows // BLOCK_STEPS]
    checked = (
        torch.arange(fitted_steps, steps) if steps > fitted_steps else torch.arange(BLOCK_STEPS)
    )
    return Split(rows[~is_held], rows[is_held], checked)


class Rounds:
    """Holds a run's world and policy. Both are None until the first round."""

    def __init__(
        self, folder: Path, run: LearnRun, settings: Settings, start_from: dict[str, str]
    ) -> None:
        """``start_from`` is the run's, as those recordings are now."""
        self.folder, self.run, self.settings, self.start_from = folder, run, settings, start_from
        self.world: FlatWorld | None = None
        self.model: PPO | None = None
        if run.probed_steps:
            if not is_flat(place := folder / runs.WORLD_FOLDER):
                raise ValueError(
                    f"{place} is missing. Restore it, or choose another --out and add --start-from "
                    f"{folder / runs.RECORDING_FOLDER}."
                )
            self.world, self.model = load_flat_world(place), runs.load_policy(folder)

    @property
    def policy(self) -> Any:
        """With SB3's ``predict``, for the real env."""
        return for_its_env(self.model)

    def learn(
        self, data: Transitions, source: Source, new_steps: int, is_last: bool
    ) -> dict[str, float]:
        """Gives some figures. It saves the world and the policy, but not the run."""
        seed, config = derived_seed(self.run.seed, Stream.LEARNER, len(data)), self.run.learn
        new_steps = min(new_steps, MOST_NEW_STEPS)
        world = self._refitted(data, source, new_steps, is_last, seed)
        guard = Guard(penalty=config.penalty, recorded_starts=RECORDED_STARTS)
        engine = LearnedFlatEngine(replace(self.settings, world=world, guard=guard, device="cpu"))
        view = self._view_in(world)
        # Where no episode ends, a reward that is the same in all steps changes nothing.
        varied = 0.0 if world.model.layout.terminates else float(data.rewards.std())
        unit = varied or float(world.model.reward_size)
        model = new_model(view, world, config)
        if self.model:
            carry_over(self.model, model, data)
        else:
            model.policy.get_buffer("value_scale").fill_(unit)
            usual = float(data.rewards.mean()) / (1 - config.gamma)
            model.policy.get_buffer("value_mean").fill_(usual if varied else 0)
        temperature = self.run.temperature or config.first_temperature * unit
        learner = Learner(model.policy, view, engine, config, unit, temperature)
        figures = learner.improve(config.updates + round(config.updates_per_step * new_steps), seed)

        self.world, self.model = world, model
        self.update(
            world_hash=world.hash, temperature=learner.temperature, start_from=self.start_from
        )
        save_flat_world(world, self.folder / runs.WORLD_FOLDER)
        runs.save_policy(self.folder, model)
        spread = float(world.model.usual_disagreement)
        return figures | {"temperature": learner.temperature, "disagreement": spread}

    def update(self, **changes: Any) -> None:
        self.run = self.run.model_copy(update=changes)

    def _refitted(
        self, data: Transitions, source: Source, new_steps: int, is_last: bool, seed: int
    ) -> FlatWorld:
        config, earlier, split = self.run.learn, self.world, split_by_blocks(len(data), len(data))
        if sorted(self.start_from.values()) != sorted(self.run.start_from.values()):
            earlier = None  # steps have moved, so it may know those that now calibrate it
        growth = LAST_PROBE_GROWTH if is_last else PROBE_GROWTH
        if probes := not earlier or len(data) >= growth * self.run.probed_steps:
            self.update(probed_steps=len(data))
        answered = None if probes else earlier
        layout, survey = take_survey(data, split.fitted, source, config.model, answered)
        layout = kept_layout(layout, earlier)
        steps = config.fit_steps + round(config.fit_steps_per_step * new_steps)
        if not (earlier and earlier.layout == layout):
            passes = (
                config.model.max_passes * min(len(data), MOST_NEW_STEPS) / config.model.batch_size
            )
            steps = max(steps, config.model.least_steps, math.ceil(passes))
        if earlier:  # this data has all of its steps, and an episode may have grown since
            earlier = replace(earlier, samples=replace(earlier.samples, uses={}))
        out = self.folder / runs.WORLD_FOLDER
        job = FlatJob(
            data, split, (layout, survey), source, out, config.model, seed, earlier=earlier
        )
        loop.run_unsaved(job, steps, FIT_WARM_UP)
        return job.fitted_world(steps)

    def _view_in(self, world: FlatWorld) -> View:
        """A Box with no bounds keeps its first limits, which would otherwise grow with its use."""
        view = View.of(world)
        if isinstance(own := view.actions.own, spaces.Box) and not own.is_bounded():
            limits = stored(self.model.action_space if self.model else view.actions.space, "action")
            return View(view.stored.model_copy(update={"limits": limits}))
        return view
