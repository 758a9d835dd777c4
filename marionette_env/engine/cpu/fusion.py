"""Lays a frame out for the CPU as groups of kernels, which any stages in torch divide.

Each frame is written into new tensors, so a step that fails changes nothing, and what has been
handed out is never written again.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.engine.cpu.index_checks import CHECK, GIVEN, refuse_out_of_range
from marionette_env.kernels.jit import helper
from marionette_env.kernels.programs import Call, Program, copy_rows
from marionette_env.kernels.structs import Slot, Struct
from marionette_env.state.layout import Layout, Specs, addresses
from marionette_env.state.stage import Frame, Kernel, Stage, all_at_once
from marionette_env.state.world_state import WorldState


@helper
def _begin(own: Any, frames: Any, world: Any, count: int) -> None:
    copy_rows(frames.state, frames.previous, 0, count)


BEGIN = Kernel(_begin, loop=all_at_once)


class Start(NamedTuple):
    """What a step begins with."""

    frame: Frame  # with the actions, and totals of zero
    rows: int
    sources: list[Tensor]  # the state's tensors, checked
    memory: dict[str, Tensor]  # new, and filled by ``copies`` before the first kernel runs
    copies: np.ndarray
    table: np.ndarray  # an address for each slot
    borrowed: list[Tensor]  # what else those addresses point at


class FusedStages:
    """Its ``parts`` are the stages that run in torch, and slices of its ``kernels``."""

    def __init__(
        self, stages: Sequence[Stage], example: WorldState, rules: list[str], tables: Struct
    ) -> None:
        self.tables, self.kernels = tables, [BEGIN, CHECK]
        self.parts: list[Stage | slice] = [slice(0, len(self.kernels))]
        for stage in stages:
            if isinstance(offered := stage.offered(), str):
                self.parts.append(stage)
                continue
            if isinstance(last := self.parts[-1], slice):
                first = last.start
                self.parts.pop()
            else:
                first = len(self.kernels)
                self.kernels.append(CHECK)
            self.kernels += offered
            self.parts.append(slice(first, len(self.kernels)))

        ledger, number, flag = example.ledger, example.camera_yaw, example.ended
        self.layout, self.memory = Layout(example), Specs(example.memory)
        self.inputs = Specs({"actions": example.frame, "row": example.frame})
        self.totals = Specs({"reward": number, "success": flag, "diverged": flag})
        self.corrections = Specs(dict.fromkeys(rules, number))
        shapes = {name: shape for each in self.kernels for name, shape in each.scratch.items()}
        self.scratch = Specs({name: torch.empty(1, *shape) for name, shape in shapes.items()})
        self.handed = Specs(
            dict.fromkeys(("proposed", "wanted"), ledger.move)
            | dict.fromkeys(("altitude", "turns", "damage"), example.headings)
            | {"travel": example.roots[..., :2], "placed": example.roots, "earned": number}
            | dict.fromkeys(("ends", "wins", "plays"), flag)
        )
        groups: dict[str, Specs] = dict.fromkeys(("previous", "state", "unruled"), self.layout)
        for name in ("memory", "inputs", "totals", "corrections", "handed", "scratch"):
            groups[name] = getattr(self, name)
        self.groups = groups
        ends = pairwise([0, *accumulate(len(each.names) for each in groups.values())])
        self.at = {name: slice(*span) for name, span in zip(groups, ends, strict=True)}
        examples = [array for each in groups.values() for array in each.arrays]
        self.program = Program(examples, self._calls, max(k.span_rows for k in self.kernels))
        self.rooms = np.arange(len(examples))

    def start(self, state: WorldState, frame: Frame) -> Start:
        rows, at, table = state.rows, self.at, self.rooms.copy()
        sources = self.layout.checked(self.layout.tensors(state), rows, GIVEN)
        remembered = self.memory.checked([*map(state.memory.get, self.memory.names)], rows, GIVEN)
        inputs = self.inputs.checked(
            [frame.actions, torch.from_numpy(np.arange(rows))], rows, GIVEN
        )
        memory, totals = self.memory.allocate(rows), self.totals.allocate(rows, np.zeros)
        corrections = self.corrections.allocate(rows, np.zeros)
        outside = slice(at["memory"].start, at["handed"].start)
        table[outside] = addresses(memory + inputs + totals + corrections)
        vars(frame).update(zip(self.totals.names, totals, strict=True))
        frame.corrections = dict(zip(self.corrections.names, corrections, strict=True))
        kept = dict(zip(self.memory.names, memory, strict=True))
        copies = self.memory.copies(table[at["memory"]], remembered)
        return Start(frame, rows, sources, kept, copies, table, remembered + inputs)

    def run_at_once(self, start: Start, frames: int, canvas: dict[str, Tensor]) -> Frame:
        """With no stage in torch, some envs go through all frames while they are in a core's
        cache, and then the next. The frames take turns in the result and in a thread's own room."""
        previous, state = self.at["previous"], self.at["state"]
        result, passes = self.layout.allocate(start.rows), start.table[None].repeat(frames, 0)
        passes[::-2, state] = addresses(result)
        passes[0, previous], passes[1:, previous] = addresses(start.sources), passes[:-1, state]
        refuse_out_of_range(self.program.run(slice(None), passes, start.rows, start.copies), GIVEN)
        start.frame.state = self.layout.state(result, start.memory, canvas)
        return start.frame

    def _calls(self, slots: list[Slot]) -> list[Call]:
        def named(group: str) -> dict[str, Slot]:
            return dict(zip(self.groups[group].names, slots[self.at[group]], strict=True))

        calls, common = [], named("inputs") | named("totals") | named("handed")
        for kernel in self.kernels:
            fields: dict[str, Any] = {
                name: self.layout.struct(slots[self.at[name]], kernel.facts)
                for name in ("previous", "state", "unruled")
            }
            fields |= {name: named("scratch")[name] for name in kernel.scratch}
            if kernel.memory:
                fields["memory"] = named("memory")
            if kernel.correction is not None:
                fields["correction"] = named("corrections")[kernel.correction]
            calls.append(kernel.call(Struct(**common, **fields), self.tables))
        return calls
