"""Takes a run's real steps, and calls for a round of learning whenever one is due."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from marionette_env.agents import flat_collection, runs
from marionette_env.agents.flat_view import ViewedPolicy
from marionette_env.agents.learning import folder as folders
from marionette_env.agents.learning.rounds import Rounds, split_by_blocks
from marionette_env.agents.random_actions import RandomActions
from marionette_env.agents.runs import CurvePoint
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.engine import memory
from marionette_env.fitting.flat.fit import LEAST_TRANSITIONS
from marionette_env.fitting.flat.splitting import uses_of
from marionette_env.fitting.loop import CURVES_FOLDER
from marionette_env.flat import FlatRecording, Transitions
from marionette_env.flat.journal import row_type
from marionette_env.flat.real_env import RealEnv
from marionette_env.flat.recording import read_transitions
from marionette_env.flat.world import save_flat_world
from marionette_env.progress import progress_bar
from marionette_env.state.trees import map_tensors, take_rows
from marionette_env.wording import significant

LEAST_CHECKED = 500  # steps, if the budget allows
DATA_COPIES = 4  # in memory, at the peak


class Loop:
    def __init__(
        self,
        real: RealEnv,
        rounds: Rounds,
        earlier: list[Transitions],
        budget: int,
        stack: ExitStack,
    ) -> None:
        """``earlier`` has the steps of any given recordings. ``stack`` closes what this opens."""
        self.real, self.rounds, self.earlier, self.budget = real, rounds, earlier, budget
        self.config, self.folder, source = rounds.run.learn, rounds.folder, real.source()
        self.first_seed = first_row_seed(Use.RECORDING, rounds.run.seed)
        self.earlier_steps = sum(map(len, earlier))
        enough = max(self.config.check_episodes * source.max_episode_steps, LEAST_CHECKED)
        self.goal = budget - min(int(self.config.check_share * budget), enough)
        if self.earlier_steps + self.goal < LEAST_TRANSITIONS:
            least = math.ceil(
                (LEAST_TRANSITIONS - self.earlier_steps) / (1 - self.config.check_share)
            )
            raise ValueError(
                f"A budget of {budget} is too small for a model and its check. Raise --real-steps "
                f"to {least} or more, or add --start-from."
            )
        size = DATA_COPIES * row_type(source).itemsize * (self.earlier_steps + budget)
        memory.check_total(size, torch.device("cpu"), "This run", "Lower --real-steps.")
        runs.write_run(self.folder, rounds.run)
        self.recording = FlatRecording.create(self.folder / runs.RECORDING_FOLDER, source, True)
        self.lengths = flat_collection.Lengths(self.recording, real.time_limit is not None)
        count = folders.StepCount(self.folder, self.recording.step_count())
        self.count = stack.enter_context(closing(count))
        real.before_step = count.add
        self.curves = stack.enter_context(SummaryWriter(str(self.folder / CURVES_FOLDER)))
        shown = {"unit": "step", "total": max(budget, count.steps), "initial": count.steps}
        self.bar: tqdm = stack.enter_context(progress_bar(None, "real steps", **shown))
        self.began_at = time.monotonic() - rounds.run.seconds
        self.returns: list[float] = []  # of the episodes since the run was saved
        self.paid = 0.0  # in this episode
        self.player: Any = None

    def predict(self, *arguments: Any) -> Any:
        """That of the latest policy, which may take over in the middle of an episode."""
        return self.player.predict(*arguments)

    def learn(self, after_round: Callable[[int, Any], object]) -> None:
        """Take rounds until only the steps for the check are left."""
        rounds = self.rounds
        last_step = self.goal if rounds.run.is_checking else self.budget
        if rounds.model and self.count.steps >= last_step:
            return
        rounds.update(is_checking=False)
        self._save()
        with closing(self._play(self.goal, deterministic=False)) as steps:
            is_last = False
            while not is_last:
                self._take(steps, self._steps_to_round())
                is_last = self.count.steps >= self.goal
                if self.earlier_steps + self.recording.step_count() > self._learned_steps():
                    self._round(is_last, after_round)
        rounds.update(is_checking=True)
        self._save()

    def check(self) -> None:
        """Play the final policy, and keep those steps as the ones that the model never saw."""
        rounds = self.rounds
        with closing(self._play(self.budget, deterministic=True)) as steps:
            for has_ended in steps:
                if has_ended:
                    rounds.update(checked_returns=(*rounds.run.checked_returns, self.returns[-1]))
                    self._save()
        self._save()
        world, data = rounds.world, self._data()
        assert world is not None
        split = split_by_blocks(self.earlier_steps + rounds.run.steps_done, len(data))
        held_out = take_rows(data, split.checked)
        held_out.ends[-1] = True
        samples = replace(world.samples, held_out=held_out, uses=uses_of(data, split, {}))
        rounds.world = replace(world, samples=samples)
        save_flat_world(rounds.world, self.folder / runs.WORLD_FOLDER)

    def _play(self, until: int, deterministic: bool) -> Generator[bool, None, None]:
        """From a reset. Each item takes a step, and says whether that ended an episode."""
        env_seed, own = flat_collection.next_seeds(self.recording, self.first_seed)
        left, self.paid = max(until - self.count.steps, 0), 0.0
        torch.default_generator.manual_seed(own)
        self.player = self.rounds.policy or RandomActions(self.real.action_space, own)
        with closing(flat_collection.Taped(self.real, self.lengths, left, self.bar)) as taped:
            for reward, has_ended in flat_collection.play(
                self, "learn", taped, env_seed, deterministic
            ):
                self.paid += reward
                if has_ended:
                    self.returns.append(self.paid)
                    self.curves.add_scalar("real/return", self.paid, self.count.steps)
                    self.bar.set_postfix({"return": significant(self.paid)}, refresh=False)
                    self.paid = 0.0
                yield has_ended

    def _take(self, steps: Iterator[bool], count: int) -> None:
        """An episode that may never end is waited for only as long as the time limit."""
        most = count + self.config.whole_episodes * self.recording.source.max_episode_steps
        for taken, has_ended in enumerate(steps if count > 0 else (), 1):
            if taken >= most or (taken >= count and has_ended):
                return

    def _data(self) -> Transitions:
        own = (
            [read_transitions([self.recording], self.recording.source)]
            if self.recording.paths
            else []
        )
        return map_tensors(lambda *each: torch.cat(each), *self.earlier, *own)

    def _round(self, is_last: bool, after_round: Callable[[int, Any], object]) -> None:
        data, rounds = self._data(), self.rounds
        learned = self._learned_steps()
        figures = rounds.learn(data, self.recording.source, len(data) - learned, is_last)
        rounds.update(steps_done=len(data) - self.earlier_steps, checked_returns=())
        self.curves.add_scalar("real/reward", data.rewards[learned:].mean(), self.count.steps)
        for name, value in figures.items():
            self.curves.add_scalar(f"model/{name}", value, self.count.steps)
        self.curves.flush()
        self._save()
        self.player = rounds.policy
        if isinstance(self.player, ViewedPolicy):
            self.player.recall(data)
        after_round(self.count.steps, rounds.policy)

    def _learned_steps(self) -> int:
        return self.earlier_steps + self.rounds.run.steps_done if self.rounds.model else 0

    def _steps_to_round(self) -> int:
        """The real steps that the next round still waits for."""
        learned, config = self._learned_steps(), self.config
        usual = int(np.clip(config.round_growth * learned, *config.round_steps))
        wanted = learned + usual if self.rounds.model else config.random_steps
        return wanted - self.earlier_steps - self.recording.step_count()

    def _save(self) -> None:
        run, seconds = self.rounds.run, round(time.monotonic() - self.began_at, 1)
        points = run.curve
        if self.returns:
            figures: dict[str, Any] = {
                "episodes": len(self.returns),
                "mean_return": np.mean(self.returns),
            }
            points += (
                CurvePoint(steps=self.count.steps, seconds=seconds, success_rate=0, **figures),
            )
        self.rounds.update(seconds=seconds, curve=points)
        self.returns = []
        runs.write_run(self.folder, self.rounds.run)
