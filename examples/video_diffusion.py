"""A video world model: a small diffusion model that predicts each frame from the last four.

    marionette dataset arena --minutes 300 --out recordings/arena-300
    python examples/video_diffusion.py recordings/arena-300 --minutes 180
    marionette scorecard arena --video-model examples.video_diffusion:load

It works in runs/video, and the same command resumes it. The recipe follows DIAMOND (EDM's noise,
a few Euler steps, training on its own frames) and GameNGen (noise on the context frames).
"""

import argparse
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import EDMEulerScheduler, UNet2DModel
from safetensors.torch import load_file, save_file
from torch import nn
from tqdm import tqdm

import marionette_env
from marionette_env.fitting import VideoClips

CHECKPOINT = Path("runs/video/checkpoint.safetensors")
CONTEXT, UNROLLED = 4, 3  # frames that it sees, and that a training clip goes on for
PATCH, CHANNELS, PLACES = 4, (96, 128, 160), 16
SIGMAS, CONTEXT_NOISE = (10.0, 1.5, 0.4), 0.01  # when it plays
MOST_CONTEXT_NOISE, NOISE_BUCKETS, OFFSET_NOISE = 0.4, 10, 0.1
BATCH, RATE = 32, 1.5e-3
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CPU_HAS = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch cannot say
IN_BFLOAT16 = DEVICE.type == "cuda" or bool(CPU_HAS.get("avx512_bf16"))


def scaled(frames):
    """uint8 (..., 64, 64, 3) as floats from -1 to 1, (..., 3, 64, 64)."""
    return frames.to(DEVICE).movedim(-1, -3) / 127.5 - 1


def noise_like(images):
    """Its offset in each colour teaches the model to correct the colours of a whole frame."""
    return torch.randn_like(images) + OFFSET_NOISE * torch.randn_like(images[..., :1, :1])


class VideoDiffusion(nn.Module):
    """The protocol of ``marionette_env.video.VideoModel``. Its state is its context."""

    def __init__(self, action_count):
        super().__init__()
        self.action_count, width = action_count, 4 * CHANNELS[0]
        self.scheduler = EDMEulerScheduler()
        self.actions = nn.Embedding(CONTEXT * action_count, width)
        self.noise_level = nn.Embedding(NOISE_BUCKETS, width)
        self.places = nn.Parameter(torch.randn(1, PLACES, 64 // PATCH, 64 // PATCH))
        self.unet = UNet2DModel(
            in_channels=3 * (CONTEXT + 1) * PATCH**2 + PLACES,
            out_channels=(3 + 2) * PATCH**2,
            block_out_channels=CHANNELS,
            down_block_types=["DownBlock2D"] * len(CHANNELS),
            up_block_types=["UpBlock2D"] * len(CHANNELS),
            layers_per_block=1,
            attention_head_dim=32,
            norm_num_groups=8,
            resnet_time_scale_shift="scale_shift",
            class_embed_type="identity",
        )
        for weight in (*self.unet.conv_out.parameters(), self.noise_level.weight):
            nn.init.zeros_(weight)
        nn.init.normal_(self.actions.weight, std=0.3)
        self.to(DEVICE, memory_format=torch.channels_last)

    def denoise(self, noisy, sigma, context, actions, level):
        """The clean frame. ``context`` has noise of ``level``, and ``actions`` follow it."""
        inputs = [self.scheduler.precondition_inputs(noisy, sigma), 2 * context.flatten(1, 2)]
        cells = F.pixel_unshuffle(torch.cat(inputs, 1), PATCH)
        cells = torch.cat([cells, self.places.expand(len(cells), -1, -1, -1)], 1)
        slots = self.action_count * torch.arange(CONTEXT, device=DEVICE)
        bucket = (NOISE_BUCKETS * (level / MOST_CONTEXT_NOISE).sqrt()).long()
        told = self.actions(actions + slots).sum(1) + self.noise_level(bucket)
        timestep = 100 * self.scheduler.precondition_noise(sigma.flatten())
        with torch.autocast(DEVICE.type, torch.bfloat16, IN_BFLOAT16):
            cells = cells.contiguous(memory_format=torch.channels_last)
            output = self.unet(cells, timestep, told).sample
        colours, gates = F.pixel_shuffle(output.float(), PATCH).split([3, 2], 1)
        # It predicts the clean frame: noise cannot pass through cells this narrow to be subtracted.
        # Gates let each pixel keep the last frame where nothing moves, or the nearly clean input.
        still, sure = (4 * gates).sigmoid().chunk(2, 1)
        return colours.lerp(context[:, -1], still).lerp(noisy, sure / (1 + (4 * sigma) ** 2))

    def start(self, frames, actions):
        return scaled(frames[:, -CONTEXT:]), actions[:, 1 - CONTEXT :].to(DEVICE)

    def step(self, state, actions):
        context, actions = state[0], torch.cat([state[1], actions[:, None].to(DEVICE)], 1)
        level = torch.full((len(actions),), CONTEXT_NOISE, device=DEVICE)
        seen = context + CONTEXT_NOISE * noise_like(context)
        noisy = context[:, -1] + SIGMAS[0] * noise_like(context[:, -1])
        for sigma, following in zip(SIGMAS, [*SIGMAS[1:], 0.0], strict=True):
            sigmas = torch.full((len(actions), 1, 1, 1), sigma, device=DEVICE)
            clean = self.denoise(noisy, sigmas, seen, actions, level).clamp(-1, 1)
            noisy = clean.lerp(noisy, following / sigma)  # an Euler step
        frames = (127.5 * (noisy + 1)).round().byte().movedim(1, -1)
        return (torch.cat([context[:, 1:], scaled(frames)[:, None]], 1), actions[:, 1:]), frames


def losses(model, clips):
    """One for each frame of a clip. Each prediction is the newest context frame of the next."""
    while True:
        frames, actions = clips.sample(BATCH, CONTEXT + UNROLLED)
        frames, actions = scaled(frames), actions.to(DEVICE)
        for at in range(UNROLLED):
            context, target = frames[:, at : at + CONTEXT], frames[:, at + CONTEXT]
            level = MOST_CONTEXT_NOISE * torch.rand(BATCH, device=DEVICE) ** 3
            context = context + level.view(-1, 1, 1, 1, 1) * noise_like(context)
            sigma = (0.6 + 1.2 * torch.randn(BATCH, 1, 1, 1, device=DEVICE)).exp().clamp(0.1, 20)
            noisy = target + sigma * noise_like(target)
            clean = model.denoise(noisy, sigma, context, actions[:, at : at + CONTEXT], level)
            yield ((sigma**-2 + 4).clamp_max(12) * (clean - target) ** 2).mean()
            frames[:, at + CONTEXT] = clean.detach().clamp(-1, 1)


def fit(clips, minutes):
    """For ``minutes`` of processor time, counted across threads and from before a resume."""
    torch.manual_seed(0)
    model, spent = VideoDiffusion(clips.action_count), 0.0
    if CHECKPOINT.exists():
        model, spent = load(), float(load_file(CHECKPOINT)["seconds"])
    # Muon takes only matrices, so it trains a view of each hidden layer's weights.
    hidden = [p for name, p in model.named_parameters() if "block" in name and p.dim() > 1]
    others = [p for name, p in model.named_parameters() if "block" not in name or p.dim() == 1]
    views = [nn.Parameter(weight.data.movedim(1, -1).view(len(weight), -1)) for weight in hidden]
    optimisers = [
        torch.optim.Muon(views, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]
    began, saved, budget = time.process_time() - spent, spent, 60 * minutes
    with tqdm(desc="fit", total=int(budget), initial=int(spent), unit="s") as bar:
        for step, loss in enumerate(losses(model, clips), 1):
            if spent >= budget:
                break
            model.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            for view, weight in zip(views, hidden, strict=True):
                view.grad = weight.grad.movedim(1, -1).reshape(view.shape)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = RATE * min(step / 100, 1, 2 - 2 * spent / budget)
                optimiser.step()
            spent = time.process_time() - began
            bar.set_postfix(step=step, loss=loss.item(), refresh=False)
            bar.update(int(spent) - bar.n)
            if spent - saved > 60 or spent >= budget:
                save(model, saved := spent)


def save(model, seconds):
    CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
    weights = {name: each.contiguous() for name, each in model.state_dict().items()}
    partial = CHECKPOINT.with_suffix(".partial")
    save_file(weights | {"seconds": torch.tensor(seconds)}, partial)
    partial.replace(CHECKPOINT)


def load():
    weights = load_file(CHECKPOINT)
    del weights["seconds"]
    model = VideoDiffusion(len(weights["actions.weight"]) // CONTEXT)
    model.load_state_dict(weights)
    return model


def main(recording, minutes):
    fit(VideoClips(recording, seed=time.time_ns()), minutes)  # a resumed fit draws other clips
    marionette_env.check_video_model(load())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("--minutes", type=float, default=180, help="of processor time")
    main(**vars(parser.parse_args()))
