"""Turns recorded frames back into the steps of an env."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from marionette_env.data import Episode
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import Task
from marionette_env.worlds.world import World


@dataclass
class Steps:
    states: WorldState  # steps + 1 rows: the start, and then the end of each step
    actions: Tensor
    rewards: Tensor
    terminated: bool  # or else it was cut short


def as_played(episode: Episode, task: Task, world: World, frame_skip: int) -> Iterator[Steps]:
    """With the recorded rewards, and without the frames that ``record`` keeps after a death."""
    if "ending" in episode.info:
        end, terminated = len(episode) - 1, episode.info["ending"] in ("terminated", "diverged")
    else:
        end, terminated, _ = _judge(episode.frames, task, world)
    if end:
        yield _steps(episode.frames, episode.commands, episode.rewards, end, terminated, frame_skip)


def relabelled(episode: Episode, task: Task, world: World, frame_skip: int) -> Iterator[Steps]:
    """With the rewards and endings of ``task``. Where it ends an episode, the next one begins."""
    if episode.info.get("task") == type(task).__name__:
        end, terminated, rewards = _judge(episode.frames, task, world)
        if end:
            yield _steps(episode.frames, episode.commands, rewards, end, terminated, frame_skip)
        return
    if task.rules(world):
        raise ValueError(
            f"The task {type(task).__name__} has rules of its own, which these episodes were not "
            "played under. Record episodes in that task, or choose another."
        )
    first = 0
    while first < len(episode) - 1 and (episode.frames.ledger.health[first] > 0).all():
        frames = _as_new_episode(take_rows(episode.frames, slice(first, None)), first, task, world)
        end, terminated, rewards = _judge(frames, task, world)
        yield _steps(frames, episode.commands[first:], rewards, end, terminated, frame_skip)
        first += end


def _as_new_episode(frames: WorldState, number: int, task: Task, world: World) -> WorldState:
    frames = replace(frames, frame=torch.arange(frames.rows), episode=frames.episode + number)
    facts = task.initial_facts(take_rows(frames, [0]), world)
    held = {name: fact.expand(frames.rows, *fact.shape[1:]) for name, fact in facts.items()}
    return replace(frames, ledger=replace(frames.ledger, facts=held))


def _judge(frames: WorldState, task: Task, world: World) -> tuple[int, bool, Tensor]:
    """The last frame of the episode, whether the task ends it there, and each frame's reward."""
    verdict = task.judge(take_rows(frames, slice(1, None)), take_rows(frames, slice(-1)), world)
    endings = verdict.terminated.nonzero()[:, 0].tolist()
    rewards = torch.cat([torch.zeros(1), verdict.reward])
    return endings[0] + 1 if endings else frames.rows - 1, bool(endings), rewards


def _steps(
    frames: WorldState, commands: Tensor, rewards: Tensor, end: int, terminated: bool, skip: int
) -> Steps:
    firsts = range(1, end + 1, skip)
    states = take_rows(frames, [0, *(min(first + skip - 1, end) for first in firsts)])
    summed = torch.stack([each.sum() for each in rewards[1 : end + 1].split(skip)])
    return Steps(states, commands[1 : end + 1 : skip], summed, terminated)
