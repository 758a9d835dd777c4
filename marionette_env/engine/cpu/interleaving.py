"""Plays frames one at a time, with stages in torch between the groups of kernels."""

import numpy as np
from torch import Tensor

from marionette_env.engine.cpu.fusion import FusedStages, Start
from marionette_env.engine.cpu.index_checks import GIVEN, refuse_out_of_range
from marionette_env.kernels.programs import NO_COPIES
from marionette_env.kernels.threads import on_one_thread
from marionette_env.rules.checked import check_structure
from marionette_env.state.blocks import Block, StateBlock
from marionette_env.state.stage import Frame, Stage
from marionette_env.state.trees import copy_into
from marionette_env.state.world_state import WorldState


class _Frame(Frame):
    """What the kernels hand on becomes a tensor only if a stage in torch reads it."""

    handed: Block

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.handed.specs.places:
            raise AttributeError(name)
        return self.handed.tensor(name)


class Interleaving:
    """One step. Each of its frames is written into a block of its own."""

    def __init__(self, fused: FusedStages, start: Start, canvas: dict[str, Tensor]) -> None:
        self.start = start  # which keeps alive what the table points at
        self.fused, self.memory, self.canvas, self.rows = fused, start.memory, canvas, start.rows
        self.block, self.table, at = StateBlock(fused.layout, start.rows), start.table, fused.at
        self.others = {
            name: Block(fused.groups[name], start.rows) for name in ("handed", "unruled", "scratch")
        }
        for name, block in (self.others | {"state": self.block}).items():
            self.table[at[name]] = block.addresses()
        first = fused.layout.copies(self.table[at["state"]], start.sources)
        self.copies = np.concatenate([start.copies, first])
        self.frame = _Frame(**vars(start.frame), handed=self.others["handed"], state=self._state())

    def play_frame(self) -> None:
        fused, frame, table, earlier = self.fused, self.frame, self.table, self.block
        self.block, author = StateBlock(fused.layout, self.rows), GIVEN
        table[fused.at["previous"]] = table[fused.at["state"]]
        table[fused.at["state"]] = self.block.addresses()
        frame.previous, frame.state = frame.state, self._state()
        for part in fused.parts:
            if isinstance(part, slice):
                refused = fused.program.run(part, table[None], self.rows, self.copies)
                refuse_out_of_range(refused, author)
                self.copies = NO_COPIES
                continue
            author = part.author
            if part.edits_copies:
                self._lend(part, earlier)
            else:
                self._run(part)

    def finish(self) -> Frame:
        layout = self.fused.layout
        tensors = [*map(self.block.tensor, layout.names)]
        self.frame.state = layout.state(tensors, self.memory, self.canvas)
        return self.frame

    def _lend(self, stage: Stage, earlier: StateBlock) -> None:
        lent = self.block.copy()
        seen = Frame(state=lent.state({}, {}), previous=earlier.copy().state({}, {}))
        on_one_thread(self.rows, stage.run, seen)
        edited = check_structure(stage.author, seen.state, lent.specs.facts)
        self.block.store_state(edited, lent, stage.author)

    def _run(self, stage: Stage) -> None:
        frame, author, block = self.frame, stage.author, self.block
        if stage.is_heavy:
            stage.run(frame)
        else:
            on_one_thread(self.rows, stage.run, frame)
        for name in vars(frame).keys() & frame.handed.specs.places:
            frame.handed.store(name, vars(frame).pop(name), author)
        for name, kept in self.memory.items():
            if (value := frame.state.memory.get(name)) is not kept:
                copy_into(kept, self.fused.memory.check(name, value, self.rows, author))
        block.store_state(check_structure(author, frame.state, block.specs.facts), block, author)
        frame.state = self._state()

    def _state(self) -> WorldState:
        return self.block.state(dict(self.memory), self.canvas)
