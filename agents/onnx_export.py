"""Writes a run's policy as one ONNX file, which needs neither torch nor Marionette."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from marionette_env import __version__, writing
from marionette_env.agents import runs, sb3_files
from marionette_env.agents.flat_view import PolicyActions, StoredView, View
from marionette_env.agents.policies import VIEW
from marionette_env.envs.simulation import Simulation
from marionette_env.flat import is_flat
from marionette_env.flat.encoding import WithConstants
from marionette_env.flat.source import Source
from marionette_env.isolation import isolated

INPUTS, OUTPUTS = ["observation", "memory"], ["action", "next_memory"]
OPSET = 18


class _Acting(WithConstants):
    """From what SB3's policy sees to the env's actions, as in ``predict``."""

    def __init__(self, policy: Any, actions: PolicyActions) -> None:
        super().__init__()
        self.policy, self.shape = policy, actions.own.shape
        self.is_float = actions.own.dtype.kind == "f"
        self.is_box = isinstance(actions.own, spaces.Box)
        self.first = self.indices("first", actions.first.tolist())
        self.is_whole = self.constant("is_whole", actions.is_whole.tolist(), torch.bool)
        if isinstance(space := actions.space, spaces.Box):
            self.low = self.constant("low", space.low.ravel().tolist())
            self.high = self.constant("high", space.high.ravel().tolist())

    def forward(self, seen: Tensor) -> Tensor:
        chosen = self.policy.get_distribution(seen).mode().reshape(seen.shape[0], -1)
        if not self.is_box:
            return (chosen.long() + self.first).reshape(-1, *self.shape)
        if self.policy.squash_output:
            chosen = self.low + (chosen + 1) / 2 * (self.high - self.low)
        chosen = chosen.maximum(self.low).minimum(self.high)
        chosen = torch.where(self.is_whole, chosen.round(), chosen)
        return (chosen if self.is_float else chosen.long()).reshape(-1, *self.shape)


class _Stacking(nn.Module):
    """A policy that sees its last ``count`` observations. Its memory is those, and begins as 0."""

    def __init__(self, model: Any, count: int) -> None:
        super().__init__()
        self.acting = _Acting(model.policy, PolicyActions(model.action_space))
        self.stacked = planes, *sides = model.observation_space.shape
        self.planes, self.memory_size = planes // count, int(np.prod(self.stacked))
        shape = (*sides, self.planes)
        self.example = torch.zeros(2, *shape, dtype=torch.uint8 if sides else torch.float32)

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        earlier = memory.reshape(-1, *self.stacked)[:, self.planes :]
        seen = torch.cat([earlier, observation.float().movedim(-1, 1)], 1)
        return self.acting(seen), seen.flatten(1)


class _Viewing(nn.Module):
    """A flat world's policy. Its memory is the step count, and then its history."""

    def __init__(self, model: Any, view: View) -> None:
        super().__init__()
        self.acting = _Acting(model.policy, view.actions)
        self.view, self.encoder = view, view.encoder
        self.example = torch.zeros(2, view.stored.observation.size)
        self.sizes = [each[0].numel() for each in self.encoder.first_memory(self.example).values()]
        self.memory_size = max(sum(self.sizes), 1)

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        known = self.encoder.first_memory(observation)
        if known:
            time, values, actions = memory.split(self.sizes, 1)
            known["time"] = time[:, 0].long()
            if self.encoder.history:
                earlier = values.reshape(known["values"].shape)
                known["values"] = torch.where(time[..., None] > 0, earlier, known["values"])
                known["actions"] = actions.reshape(known["actions"].shape)
        action = self.acting(self.view.shown(observation, known))
        kept = [memory[:, :1] + 1]
        if self.encoder.history:
            later = self.encoder.remembered(known, observation, action)
            kept += [later[name].flatten(1) for name in ("values", "actions")]
        return action, torch.cat(kept, 1)


@isolated
def export_policy(
    run: str | os.PathLike[str], out: str | os.PathLike[str], allow_import: bool = False
) -> dict[str, Any]:
    """Write the policy of a run of ``train`` or ``learn`` to the ONNX file ``out``.

    It takes ``observation`` and ``memory``, and gives ``action`` and ``next_memory``, each with a
    row for each env. The memory is zeros when an episode begins. This gives the file's metadata.
    """
    folder, out = Path(run), Path(out)
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"{out} must end in .onnx. Choose another --out.")
    stored = runs.read_any_run(folder)
    model = sb3_files.load_to_play(runs.policy_path(folder))
    model.policy.set_training_mode(False)
    network: Any
    if hasattr(model, VIEW):
        view = StoredView.model_validate_json(getattr(model, VIEW))
        network = _Viewing(model, View(view))
        source = Source(
            observation=view.observation, action=view.action, log=view.log, max_episode_steps=1
        )
        metadata = _of_columns(source)
    elif isinstance(stored, runs.Run) and not (stored.env.guard or is_flat(stored.env.world)):
        is_state = stored.env.obs_mode == "state"
        network = _Stacking(model, stored.ppo.state_stack if is_state else stored.ppo.frame_stack)
        metadata = _of_bodies(stored, folder, allow_import)
    else:
        network = _Stacking(model, 1)
        metadata = _of_columns(Source.of(str(run), model.observation_space, model.action_space, 1))
    metadata |= {"memory_size": network.memory_size, "marionette_version": __version__}
    _write(network, metadata, out)
    return metadata


def _of_columns(source: Source) -> dict[str, Any]:
    return {
        "observations": [each.name for each in source.columns],
        "actions": [each.name for each in source.action_columns],
        "step_seconds": source.log and source.log.step_seconds,
    }


def _of_bodies(run: runs.AnyRun, folder: Path, allow_import: bool) -> dict[str, Any]:
    settings = runs.settings_for(
        run, folder, {"dynamics": "learned", "painter": None}, allow_import
    )
    with closing(Simulation(1, replace(settings, obs_mode="state", device="cpu"))) as simulation:
        engine: Any = simulation.engine
    names = [
        f"{name}[{at}]" if own.stop - own.start > 1 else name
        for name, own in engine.observation_fields.items()
        for at in range(own.stop - own.start)
    ]
    return {
        "observations": names if run.env.obs_mode == "state" else [run.env.obs_mode],
        "actions": ["action"],
        "choices": [*engine.world.commands],
        "step_seconds": 1 / engine.steps_per_second,
    }


def _write(network: Any, metadata: dict[str, Any], out: Path) -> None:
    given = network.example, torch.zeros(len(network.example), network.memory_size)
    with _quietly():
        program: Any = torch.onnx.export(
            network.eval().requires_grad_(False),
            given,
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_shapes=[{0: "envs"}] * len(given),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # which has the paths of this machine's source files
    program.model.metadata_props.update({key: json.dumps(x) for key, x in metadata.items()})
    with writing.atomic_path(out) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the exporter's notes on itself, or checks of values, which a graph cannot hold."""
    with ExitStack() as restoring, warnings.catch_warnings(action="ignore"):
        restoring.callback(logging.disable, logging.root.manager.disable)
        restoring.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        logging.disable(logging.WARNING)
        Distribution.set_default_validate_args(False)
        yield
