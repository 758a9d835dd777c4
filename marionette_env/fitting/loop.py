"""A resumable training loop, with a budget in minutes or steps."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from marionette_env import storage
from marionette_env.checks import Record
from marionette_env.data import Recording
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.flat import FlatRecording
from marionette_env.progress import progress_bar
from marionette_env.state.trees import named_tensors, pop_branch

CHECKPOINT_FILE = "checkpoint.safetensors"
CURVES_FOLDER = "tensorboard"
DEFAULT_MINUTES = 30
CARRIED = "carried/"
LOG_STEPS = 50
WARM_UP_STEPS = 100
DECAY_SHARE = 0.7  # of the budget, at its end, over which the learning rate falls to zero


@dataclass(frozen=True)
class Budget:
    """Fitting ends at whichever comes first. With neither given, it is 30 minutes.

    Both count from before a resume. Only a budget in steps alone repeats exactly.
    """

    minutes: float | None = None  # of training
    steps: int | None = None  # of the optimiser; without it, the preset's max_passes set them
    save_seconds: float = 60.0  # between checkpoints

    def __post_init__(self) -> None:
        if self.minutes is None and self.steps is None:
            object.__setattr__(self, "minutes", DEFAULT_MINUTES)
        limits = [limit for limit in (self.minutes, self.steps) if limit is not None]
        if not all(0 < limit < float("inf") for limit in limits):
            raise ValueError("Give a number of minutes or of steps above 0.")

    def spent(self, steps: int, seconds: float) -> float:
        by_time = seconds / 60 / self.minutes if self.minutes else 0.0
        return min(max(by_time, steps / self.steps if self.steps else 0.0), 1.0)


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0


class Job(Protocol):
    """What is being fitted."""

    @property
    def group(self) -> ProcessGroup: ...

    @property
    def model(self) -> nn.Module: ...

    @property
    def optimisers(self) -> Sequence[torch.optim.Optimizer]: ...

    def loss(self, step: int, spent: float) -> Tensor:
        """The loss of one batch, whose gradients add up over the group. Its randomness depends on
        ``step`` and the seed alone."""

    def carried(self) -> dict[str, Tensor]:
        """All else that later steps depend on. Every process of the group calls it."""

    def take_up(self, carried: dict[str, Tensor]) -> None:
        """The reverse."""

    def validate(self, writer: SummaryWriter, step: int) -> None: ...

    def export(self) -> None:
        """Write the model as it stands to where users load it from."""


def stored_identity(folder: Path) -> dict[str, Any]:
    """What ``identify`` gave for the checkpoint in ``folder``. Empty if there is none."""
    if not (folder / CHECKPOINT_FILE).exists():
        return {}
    with storage.open_tensors(folder / CHECKPOINT_FILE, "fit") as (_, header):
        return header["identity"]


def identify(
    folder: Path,
    config: Record,
    seed: int,
    recordings: Sequence[Recording | FlatRecording],
    **more: Any,
) -> dict[str, Any]:
    """What a fit is made from. Refuses a checkpoint in ``folder`` made from anything else."""
    identity = {
        "preset": config.model_dump(mode="json"),
        "seed": seed,
        "recordings": [each.fingerprint() for each in recordings],
        **more,
    }
    stored = stored_identity(folder)
    for name, value in identity.items():
        if stored and stored.get(name) != value:
            raise ValueError(
                f"{folder} holds a fit that differs in its {name}. Resume it as it was started, or "
                "choose another --out."
            )
    return identity


def run(
    job: Job,
    folder: Path,
    identity: dict[str, Any],
    budget: Budget,
    should_stop: Callable[[], bool],
) -> Progress:
    """Train ``job``, from the checkpoint in ``folder`` if there is one. Curves go there too."""
    path = folder / CHECKPOINT_FILE
    progress = _restore(job, path) if path.exists() else Progress()
    set_rates, saved_at = schedule(job.optimisers), progress.seconds
    bar_format = "fit {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    spent = budget.spent(progress.steps, progress.seconds)

    norms: dict[int, Tensor] = {}  # of gradients, by step: a look at one waits for a GPU

    def save() -> None:
        _refuse_nan(norms)
        carried = job.carried()
        if writer:
            _save(job, path, progress, identity, carried)
            job.validate(writer, progress.steps)
            job.export()
            writer.flush()

    with ExitStack() as closing:
        writer, shown = None, {"bar_format": bar_format, "mininterval": 1}
        if job.group.leads:
            curves = SummaryWriter(str(folder / CURVES_FOLDER), purge_step=progress.steps + 1)
            writer = closing.enter_context(curves)
        else:
            shown["disable"] = True
        bar = closing.enter_context(progress_bar(total=1000, initial=int(1000 * spent), **shown))
        started, (stops,) = time.monotonic() - progress.seconds, job.group.agree(should_stop())
        while spent < 1 and not stops:
            set_rates(progress.steps, spent)
            loss, norms[progress.steps] = _descend(job, progress.steps, spent)
            progress.steps += 1
            progress.seconds, stops = job.group.agree(time.monotonic() - started, should_stop())
            spent = budget.spent(progress.steps, progress.seconds)
            bar.update(int(1000 * spent) - bar.n)
            is_logged = progress.steps % LOG_STEPS == 1
            if is_logged or loss.is_cpu:
                _refuse_nan(norms)
            if writer and is_logged:
                writer.add_scalar("train/loss", logged := float(loss), progress.steps)
                bar.set_postfix(step=progress.steps, loss=f"{logged:.4f}", refresh=False)
            if progress.seconds - saved_at > budget.save_seconds:
                save()
                saved_at = progress.seconds
        save()
    job.group.agree()
    return progress


def run_unsaved(job: Job, steps: int, warm_up: int) -> None:
    """For a fit so short that it is simply repeated after an interruption."""
    set_rates = schedule(job.optimisers, warm_up)
    for step in range(steps):
        set_rates(step, step / steps)
        _refuse_nan({step: _descend(job, step, step / steps)[1]})


def schedule(
    optimisers: Sequence[torch.optim.Optimizer], warm_up: int = WARM_UP_STEPS
) -> Callable[[int, float], None]:
    """What sets their learning rates, from the step and the share of the budget that is spent."""
    weight_groups = [each for optimiser in optimisers for each in optimiser.param_groups]
    peak_rates = [each["lr"] for each in weight_groups]

    def set_rates(step: int, spent: float) -> None:
        share = min((step + 1) / warm_up, (1 - spent) / DECAY_SHARE, 1.0)
        for weights, peak in zip(weight_groups, peak_rates, strict=True):
            weights["lr"] = peak * share

    return set_rates


def _descend(job: Job, step: int, spent: float) -> tuple[Tensor, Tensor]:
    """The loss, and the norm of its gradient."""
    job.model.zero_grad()
    loss = job.loss(step, spent)
    loss.backward()
    job.group.add_gradients(job.model.parameters())
    norm = nn.utils.clip_grad_norm_(job.model.parameters(), 1.0, foreach=True)
    for optimiser in job.optimisers:
        optimiser.step()
    return loss.detach(), norm


def _refuse_nan(norms: dict[int, Tensor]) -> None:
    """It empties ``norms``."""
    are_finite = torch.stack([*norms.values()]).isfinite().tolist() if norms else []
    if not all(are_finite):
        raise ValueError(
            f"The loss became NaN at step {[*norms][are_finite.index(False)]}. The last checkpoint "
            "is kept; fit again with a lower learning_rate."
        )
    norms.clear()


def _save(
    job: Job, path: Path, progress: Progress, identity: dict[str, Any], carried: dict[str, Tensor]
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in job.model.state_dict().items()}
    tensors |= named_tensors(carried, CARRIED)
    for index, optimiser in enumerate(job.optimisers):
        for parameter, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{parameter}/{name}": value for name, value in moments.items()}
    storage.write_tensors(path, "fit", tensors, {"progress": vars(progress), "identity": identity})


def _restore(job: Job, path: Path) -> Progress:
    tensors, header = storage.read_tensors(path, "fit")
    job.take_up(pop_branch(tensors, CARRIED))
    weights, states = {}, [optimiser.state_dict() for optimiser in job.optimisers]
    for key, tensor in tensors.items():
        owner, _, name = key.partition("/")
        if owner == "model":
            weights[name] = tensor
        else:
            parameter, name = name.split("/")
            states[int(owner)]["state"].setdefault(int(parameter), {})[name] = tensor
    job.model.load_state_dict(weights)
    for optimiser, state in zip(job.optimisers, states, strict=True):
        optimiser.load_state_dict(state)
        # A fused optimiser pairs numbers by their place in memory, and files keep no such order.
        for weight, moments in optimiser.state.items():
            for name, moment in moments.items():
                if moment.shape == weight.shape and moment.dim():
                    moments[name] = torch.empty_like(weight).copy_(moment)
    return Progress(**header["progress"])
