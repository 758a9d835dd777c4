"""Chooses, for each stage, between its kernels and its definition in torch, and runs them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypedDict

import torch
from torch import Tensor

from marionette_env.engine.cpu.fusion import FusedStages
from marionette_env.engine.cpu.interleaving import Interleaving
from marionette_env.engine.cuda.capture import run_stage
from marionette_env.engine.settings import Settings
from marionette_env.kernels.structs import Struct
from marionette_env.rules.checked import check_result, editable_copy
from marionette_env.state.stage import Frame, Offer, Stage
from marionette_env.state.trees import clone
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.tables import tabulate
from marionette_env.worlds.world import World

MAX_CELLS = 4096  # to a side: the kernels number a terrain's cells in float32


class PlanEntry(TypedDict):
    stage: str
    runs_in: str  # "kernels" or "torch"
    reason: str  # why it runs in torch; empty for kernels


def plan_entry(stage: str, kernels: Offer) -> PlanEntry:
    if isinstance(kernels, str):
        return {"stage": stage, "runs_in": "torch", "reason": kernels}
    return {"stage": stage, "runs_in": "kernels", "reason": ""}


def kernel_tables(world: World, settings: Settings) -> Struct | str:
    """The world as kernels take it, or the reason why no stage runs in one."""
    if reason := settings.without_kernels(world):
        return reason
    if world.heights.shape[1] >= MAX_CELLS:
        return f"the terrain has {MAX_CELLS:,} cells to a side or more"
    return tabulate(world)


class Runner:
    """Runs ``stages`` on states like ``example``. Neighbours with kernels run as one group."""

    def __init__(
        self, stages: Iterable[Stage], example: WorldState, rules: list[str], tables: Struct | str
    ) -> None:
        self.rules, self.fused = rules, None
        if isinstance(tables, str):
            self.stages = [replace(stage, kernels=tables) for stage in stages]
        else:
            self.stages = [replace(stage, kernels=stage.offered()) for stage in stages]
            self.fused = FusedStages(self.stages, example, rules, tables)

    def plan(self) -> list[PlanEntry]:
        return [plan_entry(stage.name, stage.offered()) for stage in self.stages if stage.name]

    def run(
        self,
        state: WorldState,
        actions: Tensor,
        frames: int = 1,
        after_frame: Callable[[Frame], None] | None = None,
        given: Ledger | None = None,
    ) -> Frame:
        """Gives the last frame, with the totals of all. ``state`` is left as it is."""
        frame = Frame(actions=actions, given=given)
        if self.fused is None:
            return self._run_in_torch(frame, state, frames, after_frame)
        start = self.fused.start(state, frame)
        if len(self.fused.parts) == 1 and after_frame is None:
            return self.fused.run_at_once(start, frames, state.canvas)
        step = Interleaving(self.fused, start, state.canvas)
        for _ in range(frames):
            step.play_frame()
            if after_frame is not None:
                after_frame(step.frame)
        return step.finish()

    def _run_in_torch(
        self,
        frame: Frame,
        state: WorldState,
        frames: int,
        after_frame: Callable[[Frame], None] | None,
    ) -> Frame:
        frame.state = replace(state, memory=clone(state.memory))
        frame.reward = torch.zeros(state.rows, device=state.device)
        frame.success, frame.diverged = torch.zeros_like(state.ended), torch.zeros_like(state.ended)
        frame.corrections = {name: torch.zeros_like(frame.reward) for name in self.rules}
        for _ in range(frames):
            frame.previous = frame.state
            for stage in self.stages:
                run = partial(_run_on_copies, stage) if stage.edits_copies else stage.run
                run_stage(stage.author, run, frame)
            if after_frame is not None:
                after_frame(frame)
        return frame


def _run_on_copies(stage: Stage, frame: Frame) -> None:
    lent = Frame(state=editable_copy(frame.state), previous=editable_copy(frame.previous))
    stage.run(lent)
    frame.state = check_result(stage.author, lent.state, frame.state)
