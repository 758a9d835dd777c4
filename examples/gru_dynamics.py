"""A world model of your own: fit a GRU to recordings, train PPO in it, and score PPO in the game.

    python examples/gru_dynamics.py

It works in runs/gru. Afterwards `--dynamics examples.gru_dynamics:load` names the fitted model.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from tqdm import trange

import marionette_env
from marionette_env.dynamics import Choice, Encoder, Motion, sample_moves
from marionette_env.fitting import TrainingClips

FOLDER = Path("runs/gru")
WIDTH, PHASES = 192, 64  # a move's frames past PHASES share one embedding


def joined(features):
    return torch.cat([features.motion, features.situation, features.ground], -1)


class GRU(nn.Module):
    """The GRU reads each frame. One head picks the next moves, and one gives the next pose."""

    def __init__(self, world, inputs, outputs):
        super().__init__()
        self.outputs, self.counts = outputs, [len(body.moves) for body in world.bodies]
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.moves = nn.ModuleList(nn.Embedding(count * PHASES, WIDTH) for count in self.counts)
        self.read, self.gru = nn.Linear(inputs, WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.move_head = nn.Linear(WIDTH, sum(self.counts))
        layers = [nn.Linear(2 * WIDTH + inputs, 2 * WIDTH), nn.GELU()]
        layers += [nn.Linear(2 * WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, outputs)]
        self.pose_head = nn.Sequential(*layers)

    def embed(self, move, phase):
        index = move * PHASES + phase.clamp_max(PHASES - 1)
        return sum(table(index[..., body]) for body, table in enumerate(self.moves))

    def think(self, inputs, move, phase, hidden=None):
        """From standardised ``inputs`` (envs, frames, size): hidden states, and logits by body."""
        states, _ = self.gru(self.read(inputs) + self.embed(move, phase), hidden)
        return states, self.move_head(states).split(self.counts, -1)

    def next_motion(self, inputs, states, move, phase):
        predicted = self.pose_head(torch.cat([inputs, states, self.embed(move, phase)], -1))
        return self.mean[: self.outputs] + self.scale[: self.outputs] * predicted


class GRUDynamics:
    """The protocol of ``marionette_env.dynamics.Dynamics``, around the network."""

    def __init__(self, weights):
        self.weights = weights

    def prepare(self, world):
        ready = GRUDynamics(self.weights)
        sizes = len(self.weights["mean"]), len(self.weights["pose_head.4.bias"])
        with torch.device("meta"):  # so that no random weights are drawn
            ready.model = GRU(world, *sizes)
        ready.model.load_state_dict(self.weights, assign=True)
        ready.model.to(world.device).eval()
        ready.world, ready.encoder = world, Encoder(world)
        return ready

    def initial_memory(self, rows):
        return {"hidden": torch.zeros(rows, WIDTH, device=self.world.device)}

    def choose(self, state, draws, temperature):
        model, ledger = self.model, state.ledger
        inputs = (joined(self.encoder.encode(state)) - model.mean) / model.scale
        frame = (each[:, None] for each in (inputs, ledger.move, ledger.phase))
        states, logits = model.think(*frame, state.memory["hidden"][None])
        moves = sample_moves([each[:, 0] for each in logits], draws, temperature, self.world)
        return Choice(moves, notes=(inputs, states[:, 0]))

    def move(self, state, ledger, choice):
        inputs, hidden = choice.notes
        motion = self.model.next_motion(inputs, hidden, ledger.move, ledger.phase)
        return Motion(**self.encoder.decode(motion, state), memory={"hidden": hidden})


def fit(clips, steps):
    torch.manual_seed(0)
    sample = clips.sample(4096, 4).features
    model = GRU(clips.world, joined(sample).shape[-1], sample.motion.shape[-1])
    model.mean, model.scale = joined(sample).mean((0, 1)), joined(sample).std((0, 1)) + 0.01
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps)
    for _ in trange(steps, desc="fit", leave=False):
        batch = clips.sample(64, 12)
        inputs = (joined(batch.features)[:, :-1] - model.mean) / model.scale
        # Noise on the pose teaches the model to recover from its own errors.
        inputs[..., : model.outputs] += 0.2 * torch.randn_like(inputs[..., : model.outputs])
        move, phase, real = batch.move[:, 1:], batch.phase[:, 1:], batch.real[:, 1:]
        states, logits = model.think(inputs, batch.move[:, :-1], batch.phase[:, :-1])
        errors = model.next_motion(inputs, states, move, phase) - batch.features.motion[:, 1:]
        errors = (errors / model.scale[: model.outputs])[real].abs()
        loss = errors.mean() + errors[:, root_channels(clips.world)].mean()
        for body, own in enumerate(logits):
            surprise = F.cross_entropy(own.transpose(1, 2), move[..., body], reduction="none")
            loss = loss + 0.3 * (surprise * batch.free[:, :-1, body] * real).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model.state_dict()


def root_channels(world):
    """Each body's step and turn. Their errors add up over an episode, so they count for more."""
    channels, first = [], 0
    for body in world.bodies:
        channels += [first, first + 1, first + 2, first + 3 * len(body.points)]
        first = channels[-1] + 1
    return channels


def load():
    return GRUDynamics(load_file(FOLDER / "weights.safetensors"))


def marionette(command):
    paths = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
    words = [sys.executable, "-m", "marionette_env.cli", *command.split()]
    subprocess.run(words, check=True, env=os.environ | {"PYTHONPATH": paths})


def main(hours=3.0, fit_steps=6000, train_flags="--episodes 500"):
    if not (FOLDER / "weights.safetensors").exists():
        marionette(f"record --out {FOLDER / 'recording'} --hours {hours} --append")
        weights = fit(TrainingClips(FOLDER / "recording"), fit_steps)
        save_file(weights, FOLDER / "weights.safetensors")
    marionette_env.check_dynamics(load())
    marionette(f"train --dynamics examples.gru_dynamics:load --out {FOLDER / 'ppo'} {train_flags}")


if __name__ == "__main__":
    main()
