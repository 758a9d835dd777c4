"""One step: frames under one command, judged by the task, until each row's episode ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from marionette_env.envs.engine import Engine
from marionette_env.envs.observation import Observer
from marionette_env.envs.watcher import Outcome
from marionette_env.state import rows as trees
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import Task
from marionette_env.tasks.base import check_verdict

FrameHook = Callable[[WorldState, Tensor, Tensor, Tensor], None]
"""Sees each frame's state, then ``(rows,)``: commands, rewards, and which rows played the frame."""


@dataclass
class Stepper:
    """Like the engine, it holds no episode, so it can play any number of rows."""

    engine: Engine
    task: Task
    observer: Observer

    def observe(self, state: WorldState) -> Tensor:
        return self.observer.observe(state)

    def play(
        self,
        state: WorldState,
        commands: Tensor,
        frames: int,
        hooks: Sequence[FrameHook] = (),
        may_wait: bool = True,
    ) -> tuple[WorldState, Outcome]:
        """``state`` is left as it is. ``may_wait`` for the device, to raise on a rule's NaN."""
        world, chain, task = self.engine.world, self.engine.chain, self.task
        state = replace(state, memory=trees.clone(state.memory))
        was_running = ~state.ended
        reward = torch.zeros(state.rows, device=state.device)
        success, diverged = torch.zeros_like(was_running), torch.zeros_like(was_running)
        corrections = {rule.name: torch.zeros_like(reward) for rule in chain.rules}
        for _ in range(frames):
            following, moved = self.engine.advance(state, commands)
            if may_wait:
                chain.refuse_nan(moved, ~state.ended)
            verdict = task.judge(following, state, world)
            check_verdict(task, verdict, state.rows)
            escapes = ~state.ended & ~self.observer.in_bounds(following)
            for name in chain.unchecked:
                escapes = escapes | (~state.ended & moved[name].isnan())
            plays = ~state.ended & ~escapes
            for name, total in corrections.items():
                counts = ~state.ended if name in chain.unchecked else plays
                total += torch.where(counts, moved[name], 0)
            if may_wait and not verdict.reward[plays].isfinite().all():
                raise ValueError(
                    f"Task {type(task).__name__!r} gave a reward of NaN or infinity. The step was "
                    "not taken. Look in its judge() for a division by zero or the like."
                )
            reward = reward + torch.where(plays, verdict.reward.float(), 0)
            if trees.may_be_set(~plays):
                reward = reward + torch.where(escapes, task.forfeit(state, world), 0)
                following = trees.where_rows(plays, following, state)
            success |= plays & verdict.terminated & verdict.success
            diverged |= escapes
            state = replace(following, ended=~plays | verdict.terminated)
            for hook in hooks:
                hook(state, commands, verdict.reward, plays)
        terminated, truncated = was_running & state.ended, torch.zeros_like(was_running)
        return state, Outcome(reward, terminated, truncated, success, diverged, corrections)
