"""The state observation: the explicit state, then named extras."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine.cpu.index_checks import GIVEN, refuse_out_of_range
from marionette_env.engine.cpu.observation_kernel import (
    each_known_env,
    observe_bodies,
    observe_other,
)
from marionette_env.engine.fields import Fields, choose_fields
from marionette_env.engine.runner import PlanEntry, plan_entry
from marionette_env.kernels.programs import NO_COPIES, Call, Program
from marionette_env.kernels.structs import Slot, Struct
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import facing, horizontal, rotate
from marionette_env.state.layout import Layout, addresses
from marionette_env.state.stage import Kernel, each_env, offer
from marionette_env.state.trees import as_numpy
from marionette_env.state.world_state import POSE_LIMIT, RANGE_LIMIT, WorldState
from marionette_env.tasks import Field, Task
from marionette_env.worlds.world import OPPONENT, PLAYER, World

TIMING_LIMIT = 3.0  # seconds
GROUND_RADII = (1.0, 3.0)  # metres
GROUND_DIRECTIONS = 8


class Observer:
    """``tables`` is the world for the kernels, or the reason to do without them."""

    def __init__(
        self,
        world: World,
        task: Task,
        example: WorldState,
        tables: Struct | str = "not asked for",
        chosen: Fields = "all",
    ) -> None:
        self.world, self.task = world, task
        angles = torch.arange(GROUND_DIRECTIONS) * (2 * math.pi / GROUND_DIRECTIONS)
        self.probes = torch.cat([r * facing(angles) for r in GROUND_RADII]).to(world.device)
        self._tokens = [torch.arange(len(b.moves), device=world.device) for b in world.bodies]

        if taken := self._own_fields(example).keys() & task.observe(example, world).keys():
            raise ValueError(
                f"The task observes {min(taken)!r}, as the env does. Rename the field."
            )
        self.every_field: dict[str, slice] = {}
        bounds: list[tuple[float, float]] = []
        for name, field in self.read(example).items():
            if not isinstance(field, Field) or getattr(field.values, "ndim", None) != 2:
                raise ValueError(f"The task's {name!r} must be a Field of a tensor (envs, size).")
            self.every_field[name] = slice(len(bounds), len(bounds) + field.values.shape[1])
            bounds += [(field.low, field.high)] * field.values.shape[1]
        low, high = np.array(bounds, dtype=np.float32).T
        self.fields: dict[str, slice] = {}
        columns: list[int] = []
        for name in choose_fields(chosen, [*self.every_field], [b.name for b in world.bodies]):
            own = range(len(bounds))[self.every_field[name]]
            self.fields[name] = slice(len(columns), len(columns) + len(own))
            columns += own
        self._size = len(bounds)
        self._columns = None if columns == [*range(len(bounds))] else np.array(columns)
        self.space = spaces.Box(low[columns], high[columns], dtype=np.float32)

        self.tables, self.layout = tables, Layout(example) if isinstance(tables, Struct) else None
        self.task_kernels = tables if isinstance(tables, str) else offer(task, "observe", world)()
        self.own_fields = dict(self.every_field)
        self.task_fields = {n: self.own_fields.pop(n) for n in task.observe(example, world)}
        if self.layout is not None:
            self.program = Program([*self.layout.arrays, low[None]], self._calls)

    def plan(self) -> list[PlanEntry]:
        entries = [plan_entry("observation", () if self.layout else self.task_kernels)]
        return entries + [plan_entry("observation: the task's", self.task_kernels)] * bool(
            self.task_fields
        )

    def observe(self, state: WorldState) -> Tensor:
        """A new float32 tensor ``(rows, size)``."""
        if self.layout is None:
            fields = self.read(state)
            return torch.cat([fields[name].values.float() for name in self.fields], 1).detach()
        given = self.layout.checked(self.layout.tensors(state), state.rows, GIVEN)
        seen = torch.from_numpy(np.empty((state.rows, self._size), np.float32))
        passes = np.array([addresses([*given, seen])])
        refuse_out_of_range(self.program.run(slice(None), passes, state.rows, NO_COPIES), GIVEN)
        if isinstance(self.task_kernels, str):
            for name, field in self._tasks_fields(state).items():
                seen.numpy()[:, self.every_field[name]] = as_numpy(field.values.float())
        return (
            seen if self._columns is None else torch.from_numpy(seen.numpy().take(self._columns, 1))
        )

    def refuse_nan(self, seen: Tensor) -> None:
        """Raise if the task has put a NaN into an observation. It waits for the device."""
        for name in filter(self.fields.__contains__, self.task_fields):
            self._refuse_nan_in(name, seen[:, self.fields[name]])

    def _calls(self, slots: list[Slot]) -> list[Call]:
        """Each kernel is told only of fields that it writes, or a new one would recompile it."""
        assert self.layout is not None
        assert isinstance(self.tables, Struct)
        moves = [f"{body.name}_move" for body in self.world.bodies]
        own = {"probes": self.probes, "timing_limit": TIMING_LIMIT}
        own |= {"move_fields": np.array([self.every_field[name].start for name in moves])}
        fields = {name: at for name, at in self.own_fields.items() if name not in moves}
        kernels = [(Kernel(observe_bodies, own, each_known_env), fields)]
        if len(self.world.bodies) == 2:
            kernels.append((Kernel(observe_other, loop=each_env), fields))
        if not isinstance(self.task_kernels, str):
            kernels += [(kernel, self.task_fields) for kernel in self.task_kernels]
        calls = []
        for kernel, written in kernels:
            state = self.layout.struct(slots[:-1], kernel.facts)
            at = {name: field.start for name, field in written.items()}
            calls.append(kernel.call(Struct(state=state, seen=slots[-1], at=at), self.tables))
        return calls

    def read(self, state: WorldState) -> dict[str, Field]:
        """Every field, whichever are chosen, in torch."""
        return self._own_fields(state) | self._tasks_fields(state)

    def _tasks_fields(self, state: WorldState) -> dict[str, Field]:
        """Values are checked here only on the CPU, since a GPU would have to wait."""
        fields = self.task.observe(state, self.world)
        for name, field in () if torch.compiler.is_compiling() else fields.items():
            values = getattr(field, "values", None)
            if isinstance(values, Tensor) and values.is_cpu:
                self._refuse_nan_in(name, values)
        return fields

    def _refuse_nan_in(self, name: str, values: Tensor) -> None:
        if np.isnan(as_numpy(values.float())).any():
            raise ValueError(
                f"Task {type(self.task).__name__!r} observed NaN in {name!r}. Look in its "
                "observe() for a division by zero or the like."
            )

    def _own_fields(self, state: WorldState) -> dict[str, Field]:
        explicit = self.world.skeleton.explicit_state(state.pose, state.headings)
        return {
            "state": Field(explicit, -POSE_LIMIT, POSE_LIMIT),
            **self._surroundings(state),
            **self._vitals(state),
            **self._moves(state),
        }

    def _surroundings(self, state: WorldState) -> dict[str, Field]:
        root, heading = state.roots[:, PLAYER], state.headings[:, PLAYER]
        fields = {}
        if len(self.world.bodies) == 2:
            offset, other_heading = state.roots[:, OPPONENT] - root, state.headings[:, OPPONENT]
            fields = {
                "other_offset": Field(rotate(offset, -heading), -RANGE_LIMIT, RANGE_LIMIT),
                "other_heading": Field(facing(other_heading - heading), -1, 1),
                "own_offset": Field(rotate(-offset, -other_heading), -RANGE_LIMIT, RANGE_LIMIT),
                "distance": Field(horizontal(offset).norm(dim=-1, keepdim=True), 0, RANGE_LIMIT),
            }
        probes = horizontal(root)[:, None] + rotate(self.probes, state.camera_yaw[:, None])
        ground = self.world.terrain.height(state.terrain, probes) - root[:, 1:2]
        return fields | {
            "camera_heading": Field(facing(state.camera_yaw - heading), -1, 1),
            "ground": Field(ground, -RANGE_LIMIT, RANGE_LIMIT),
        }

    def _vitals(self, state: WorldState) -> dict[str, Field]:
        ledger, moves = state.ledger, self.world.moves
        shares = {
            "health": ledger.health / moves.max_health,
            "stamina": (ledger.stamina / moves.max_stamina)[:, PLAYER:],
            "potions": (ledger.potions / moves.max_potions.clamp_min(1))[:, PLAYER:],
            "enraged": ledger.enraged[:, OPPONENT, None],
            "broken": ledger.broken,
        }
        return {name: Field(share, 0, 1) for name, share in shares.items()}

    def _moves(self, state: WorldState) -> dict[str, Field]:
        ledger, moves = state.ledger, self.world.moves
        entry = moves.entry(ledger.move)
        fields = {
            f"{body.name}_move": Field(ledger.move[:, index, None] == self._tokens[index], 0, 1)
            for index, body in enumerate(self.world.bodies)
        }
        progress = ((ledger.phase + 1) / moves.duration[entry].clamp_min(1)).clamp_max(1)
        first, last = moves.active[entry].unbind(-1)
        threatens = moves.strikes[entry] & (ledger.phase < last) & ~ledger.landed
        wait = ((first - ledger.phase) / FRAMES_PER_SECOND).clamp(0, TIMING_LIMIT)
        busy = (moves.frames_left(ledger) / FRAMES_PER_SECOND).clamp_max(TIMING_LIMIT)
        return fields | {
            "move_progress": Field(progress, 0, 1),
            "busy_for": Field(busy, 0, TIMING_LIMIT),
            "threatens": Field(threatens, 0, 1),
            "strikes_in": Field(wait * threatens, 0, TIMING_LIMIT),
        }
