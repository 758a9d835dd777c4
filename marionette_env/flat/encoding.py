"""Between an env's columns, the variables that they hold, and the features that networks read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marionette_env.flat.layout import Layout, Variable
from marionette_env.flat.transitions import Transitions

TIME_RAMPS = 12
ACTION, TIME = -1, -2  # as the owner of a feature

Memory = dict[str, Tensor]
"""Empty, or the ``time`` ``(rows,)`` in steps, and the earlier ``values`` and ``actions``, each
``(rows, history, size)`` with the latest first. Before an episode they repeat its first values."""


class Origin(NamedTuple):
    """Where a feature comes from."""

    owner: int  # a variable's index, ACTION or TIME
    lag: int  # steps into the past


class WithConstants(nn.Module):
    def constant(self, name: str, values: Sequence, dtype: torch.dtype = torch.float32) -> Tensor:
        """A tensor that moves with the module, and is not stored with its weights."""
        self.register_buffer(name, torch.tensor(values, dtype=dtype, device="cpu"), False)
        return getattr(self, name)

    def indices(self, name: str, values: Sequence[int]) -> Tensor:
        return self.constant(name, values, torch.long)


class Variables(WithConstants):
    """Works on columns ``(..., size)``, and on the ``values`` ``(..., variables)`` in them."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        super().__init__()
        numbered = list(enumerate(variables))
        self.first = self.indices("first", [each.columns[0] for each in variables])
        by_column = sorted((c, at, k) for at, v in numbered for k, c in enumerate(v.columns))
        self.owner = self.indices("owner", [at for _, at, _ in by_column])
        self.is_plain = self.owner.tolist() == list(range(len(variables)))

        circles = [(at, v) for at, v in numbered if v.is_circle]
        self.circles = self.indices("circles", [at for at, _ in circles])
        self.cosines = self.indices("cosines", [v.columns[0] for _, v in circles])
        self.sines = self.indices("sines", [v.columns[1] for _, v in circles])
        hot = [each for each in by_column if variables[each[1]].is_one_hot]
        self.hot = self.indices("hot", [column for column, _, _ in hot])
        self.hot_owner = self.indices("hot_owner", [at for _, at, _ in hot])
        self.hot_level = self.constant("hot_level", [k for _, _, k in hot])

        self.turning = self.indices("turning", [at for at, v in numbered if v.period])
        self.period = self.constant("period", [v.period for v in variables])
        self.turns = self.constant("turns", [_inverse(v.period) for v in variables])
        self.low = self.constant("low", [v.low for v in variables])
        self.tick = self.constant("tick", [v.step for v in variables])
        self.mean = self.constant("mean", [v.mean for v in variables])
        # A raw angle would jump where nothing else does.
        self.gain = self.constant("gain", [0 if v.period else _inverse(v.scale) for v in variables])
        self.change_gain = self.constant(
            "change_gain", [0 if v.is_exact else _inverse(v.change_scale) for v in variables]
        )
        levels = [(at, x) for at, v in numbered if len(v.levels) > 2 for x in v.levels]
        self.level_owner = self.indices("level_owner", [at for at, _ in levels])
        self.level = self.constant("level", [level for _, level in levels])
        self.feature_owners = [
            *range(len(variables)),
            *2 * self.turning.tolist(),
            *self.level_owner.tolist(),
        ]

    def read(self, columns: Tensor) -> Tensor:
        if self.is_plain:
            return columns
        values = columns[..., self.first]
        if len(self.circles):
            angles = columns[..., self.sines].atan2(columns[..., self.cosines])
            values = values.index_copy(-1, self.circles, angles)
        if len(self.hot):
            chosen = columns[..., self.hot] * self.hot_level
            values = values.index_fill(-1, self.hot_owner, 0).index_add(-1, self.hot_owner, chosen)
        return values

    def write(self, values: Tensor) -> Tensor:
        if self.is_plain:
            return values
        columns = values[..., self.owner]
        if len(self.circles):
            angles = values[..., self.circles]
            columns = columns.index_copy(-1, self.cosines, angles.cos())
            columns = columns.index_copy(-1, self.sines, angles.sin())
        if len(self.hot):
            is_set = columns[..., self.hot] == self.hot_level
            columns = columns.index_copy(-1, self.hot, is_set.float())
        return columns

    def wrapped(self, values: Tensor) -> Tensor:
        if not len(self.turning):
            return values
        return values - self.period * ((values - self.low) * self.turns).floor()

    def change(self, before: Tensor, after: Tensor) -> Tensor:
        """An angle takes the shorter way."""
        change = after - before
        return change - self.period * (change * self.turns).round() if len(self.turning) else change

    def features(self, values: Tensor) -> Tensor:
        parts = [(values - self.mean) * self.gain]
        if len(self.turning):
            angles = (2 * torch.pi * values * self.turns)[..., self.turning]
            parts += [2**0.5 * angles.cos(), 2**0.5 * angles.sin()]
        if len(self.level):
            parts.append((values[..., self.level_owner] == self.level).float())
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


class Encoder(WithConstants):
    """All that is known before a step, as features of about unit size. It has no weights."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.history = layout, layout.history
        self.observed, self.acted = Variables(layout.variables), Variables(layout.actions)
        moving = [at for at, each in enumerate(layout.variables) if not each.is_exact]
        self.moving = self.indices("moving", moving)
        self.inputs = self.indices("inputs", [at for at in moving if layout.variables[at].is_input])
        self.is_discrete = self.constant(
            "is_discrete", [each.is_discrete for each in layout.variables], torch.bool
        )
        self.lags = self.indices("lags", range(1, layout.history + 1))
        self.ramps = self.constant("ramps", range(TIME_RAMPS))
        self.action_size = len(self.acted.feature_owners)

        lags = self.lags.tolist()
        timing = TIME_RAMPS * bool(layout.time_scale) + 2 * bool(layout.deadline)
        self.state_origins = [
            *(Origin(at, 0) for at in self.observed.feature_owners),
            *[Origin(TIME, 0)] * timing,
            *(Origin(at, lag) for lag in lags for at in moving),
            *(Origin(ACTION, lag) for lag in lags for _ in range(self.action_size)),
            *(Origin(TIME, lag) for lag in lags),
        ]
        self.origins = [*[Origin(ACTION, 0)] * self.action_size, *self.state_origins]

    def action_features(self, actions: Tensor) -> Tensor:
        return self.acted.features(actions.reshape(actions.shape[0], -1).float())

    def features(self, values: Tensor, actions: Tensor, memory: Memory) -> Tensor:
        """``(rows, len(origins))``"""
        return torch.cat([self.action_features(actions), *self._state_parts(values, memory)], 1)

    def state_features(self, values: Tensor, memory: Memory) -> Tensor:
        """``(rows, len(state_origins))``, which is what a policy can know."""
        return torch.cat(self._state_parts(values, memory), 1)

    def _state_parts(self, values: Tensor, memory: Memory) -> list[Tensor]:
        own, parts = self.observed, [self.observed.features(values)]
        if "time" not in memory:
            return parts
        time, earlier = memory["time"][:, None], memory["values"]
        if scale := self.layout.time_scale:
            parts.append((time * (TIME_RAMPS / scale) - self.ramps).clamp(0, 1))
        if deadline := self.layout.deadline:
            parts += [time / deadline, (time + 1 == deadline).float()]
        if self.history:
            # Earlier values are nearly the present ones, so their changes say more.
            later = torch.cat([values[:, None], earlier[:, :-1]], 1)
            changes = own.change(earlier, later) * own.change_gain
            past = torch.where(self.is_discrete, (earlier - own.mean) * own.gain, changes)
            parts += [past[..., self.moving].flatten(1), memory["actions"].flatten(1)]
            parts.append((time < self.lags).float())
        return parts

    def first_memory(self, observations: Tensor) -> Memory:
        if not self.layout.has_memory:
            return {}
        values, rows = self.observed.read(observations.float()), observations.shape[0]
        return {
            "time": torch.zeros(rows, dtype=torch.long, device=values.device),
            "values": values[:, None].repeat(1, self.history, 1),
            "actions": values.new_zeros(rows, self.history, self.action_size),
        }

    def remembered(self, memory: Memory, observations: Tensor, actions: Tensor) -> Memory:
        """After ``actions`` were taken at ``observations``."""
        if "time" not in memory:
            return {}
        latest = {
            "values": self.observed.read(observations.float()),
            "actions": self.action_features(actions),
        }
        return {"time": memory["time"] + 1} | {
            name: torch.cat([each[:, None], memory[name]], 1)[:, : self.history].contiguous()
            for name, each in latest.items()
        }

    def since(self, memory: Memory, observations: Tensor, steps: Tensor) -> Memory:
        """As one would have it who began to watch ``steps`` ``(rows,)`` ago."""
        if not self.history:
            return memory
        time = memory["time"].minimum(steps)
        values = torch.cat([self.observed.read(observations)[:, None], memory["values"]], 1)
        lags = torch.minimum(self.lags, time[:, None])[..., None]
        return {
            "time": time,
            "values": values.take_along_dim(lags, 1),
            "actions": memory["actions"] * (self.lags <= time[:, None])[..., None],
        }

    def memory_at(self, data: Transitions, rows: Tensor, times: Tensor) -> Memory:
        """Before the steps ``rows`` of ``data``. ``times`` is ``data.times``."""
        if not self.layout.has_memory:
            return {}
        time = times[rows].long()
        earlier = rows[:, None] - torch.minimum(self.lags, time[:, None])
        actions = data.actions[earlier].reshape(*earlier.shape, len(self.layout.actions))
        has_happened = (self.lags <= time[:, None])[..., None]
        return {
            "time": time,
            "values": self.observed.read(data.observations[earlier]),
            "actions": self.acted.features(actions.float()) * has_happened,
        }


def _inverse(scale: float) -> float:
    return 1 / scale if scale else 0.0
