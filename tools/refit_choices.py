"""Trains the ActionGPT of a model of the lair further, and leaves its PoseGPT as it is.

    python tools/refit_choices.py WORLD RECORDINGS --out NEW_WORLD

The lair's monster has 41 moves and chooses one every 25 frames or so. An ordinary fit, whose time
goes to PoseGPT, sees too few of those choices, above all of the enraged monster's.
"""

import argparse
from dataclasses import replace

import torch
import torch.nn.functional as F

from marionette_env.dynamics.networks import ModelConfig, WorldModel
from marionette_env.fitting import TrainingClips, losses
from marionette_env.fitting.dataset import Clips
from marionette_env.fitting.optimisers import make_optimisers
from marionette_env.worlds.folder import load_world, save_world

CLIPS, FRAMES, RATE, DECAY, GROUND_DROPOUT = 192, 25, 2e-3, 0.1, 0.8


def surprise(model: WorldModel, clips: Clips, ground_dropout: float = 0.0) -> torch.Tensor:
    """Nats for each choice, by body."""
    inputs = losses.recorded_inputs(model, clips)
    inputs[..., -model.config.ground_size :] *= torch.rand(len(inputs), 1, 1) >= ground_dropout
    chosen = clips.real[:, 1:, None] & clips.free[:, :-1]
    logits = model.token_logits(inputs, model.beats(clips.move, clips.phase)[:, :-1])
    by_body = zip(logits, clips.move[:, 1:].unbind(2), chosen.unbind(2), strict=True)
    return torch.stack([F.cross_entropy(each[at], moves[at]) for each, moves, at in by_body])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world")
    parser.add_argument("recordings")
    parser.add_argument("--out", required=True)
    parser.add_argument("--steps", type=int, default=1200)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    world, data = load_world(arguments.world), TrainingClips(arguments.recordings)
    model = WorldModel(ModelConfig(**world.model_config), world)
    model.load_state_dict(world.weights)
    optimisers = make_optimisers(model, lambda name: ".layers." in name, RATE, DECAY)
    held_out = data.sample(4096, FRAMES, "validation")
    for step in range(arguments.steps + 1):
        if step % 200 == 0:
            with torch.no_grad():
                print(step, "held-out nats:", surprise(model, held_out).tolist(), flush=True)
        model.zero_grad()
        surprise(model, data.sample(CLIPS, FRAMES), GROUND_DROPOUT).sum().backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * min(step / 50, 1 - step / arguments.steps)
            optimiser.step()
    weights = {name: tensor.half() for name, tensor in model.state_dict().items()}
    save_world(replace(world, weights=weights), arguments.out, borrows="arena")


if __name__ == "__main__":
    main()
