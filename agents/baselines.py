"""Players that need no training. They see only the observation, and have SB3's ``predict``."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Protocol

import numpy as np

from marionette_env.checks import counted_names, one_of
from marionette_env.worlds.world import World

REACH = 2.4  # metres


class Policy(Protocol):
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = ...,
    ) -> tuple[np.ndarray, Any]: ...


class Baseline:
    """``env`` is any face of the env, or anything else with its commands, fields and world."""

    needs: tuple[str, ...] = ()  # fields of the observation

    def __init__(self, env: Any, seed: int = 0) -> None:
        env = getattr(env, "unwrapped", env)
        self.commands: Sequence[str] = env.world.commands
        self.fields: dict[str, slice] = env.observation_fields
        if missing := [name for name in self.needs if name not in self.fields]:
            raise ValueError(
                f"That baseline reads {', '.join(missing)}, which this observation lacks. Use "
                "fields='all'."
            )
        self.bodies = env.world.bodies
        self.rng = np.random.default_rng(seed)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Commands for one observation ``(size,)`` or a batch ``(rows, size)``."""
        batch = np.atleast_2d(observation)
        commands = self.act({name: batch[:, field] for name, field in self.fields.items()})
        return commands.reshape(np.shape(observation)[:-1]), None

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        """Commands ``(rows,)`` for the observation's fields, each ``(rows, size)``."""
        raise NotImplementedError

    def first_of(self, *rules: tuple[np.ndarray, str], otherwise: str) -> np.ndarray:
        """In each row, the command of the first rule whose condition holds."""
        choices = [self.commands.index(command) for _, command in rules]
        return np.select([when for when, _ in rules], choices, self.commands.index(otherwise))


class RandomPolicy(Baseline):
    """A uniform command at every step."""

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        return self.rng.integers(len(self.commands), size=_rows(seen))


class IdlePolicy(Baseline):
    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        return np.zeros(_rows(seen), dtype=np.int64)


class Hunter(Baseline):
    """A player that knows the bundled game's commands and monster."""

    def __init__(self, env: Any, seed: int = 0) -> None:
        require_arena(getattr(env, "unwrapped", env).world)
        super().__init__(env, seed)


def require_arena(world: World) -> None:
    if world.manifest.game is None:
        raise ValueError(
            "That baseline works only in the bundled game. In this world, use random, idle, "
            "planner, or a run that was trained in this world."
        )


class AttackOnlyPolicy(Hunter):
    """Walks up, faces the monster and keeps attacking."""

    needs = ("other_offset", "own_offset", "distance")

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        return self.first_of((_can_reach(seen), "light_attack"), otherwise="forward")


class Tactics(NamedTuple):
    """The scripted hunter's choices."""

    evasion: str = "dodge_back"  # its answer to a blow from close by
    evades_at: float = 0.26  # seconds before the blow
    reach: float = REACH  # metres from the monster's flank at which it attacks
    heavy_opening: float = 0.7  # seconds that the monster must be busy for a heavy attack


class ScriptedPolicy(Hunter):
    """Reads telegraphs: rolls through attacks, strikes in the openings, and drinks when safe."""

    needs: tuple[str, ...] = (
        *AttackOnlyPolicy.needs,
        *("health", "stamina", "potions", "monster_move", "busy_for", "threatens", "strikes_in"),
    )
    tactics = Tactics()

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        tactics = self.tactics
        clips = [move.clip or move.name for move in self.bodies[0].moves]
        monster_move = np.array(clips)[seen["monster_move"].argmax(1)]
        charges = monster_move == "charge"
        swipes = np.char.startswith(monster_move, "tail_swipe")
        left, _, ahead = seen["own_offset"].T
        distance, stamina = seen["distance"][:, 0], 100 * seen["stamina"][:, 0]

        reach = np.where(charges, 15.0, np.where(monster_move == "pounce", 11.5, 7.0))
        threatened = (seen["threatens"][:, 0] > 0) & (distance < reach)
        in_lane = (np.abs(left) < 2.0) & (ahead > 0)
        threatened &= ~charges | in_lane
        # The tail comes round from behind, so it reaches a hunter in front last.
        impact = seen["strikes_in"][:, 0] + 0.15 * (swipes & (ahead > 0))
        impact -= seen["busy_for"][:, 1].clip(max=0.15)
        rolls = threatened & (impact <= tactics.evades_at) & (stamina >= 18)
        soon = threatened & (impact <= 0.7)

        opening = ~threatened & ((seen["busy_for"][:, 0] > 0.5) | (distance > 8))
        has_time = ~threatened & (seen["busy_for"][:, 0] > tactics.heavy_opening)
        thirsty = (seen["health"][:, 1] < 0.6) & (seen["potions"][:, 0] > 0)
        return self.first_of(
            (threatened & charges & (left > 0), "right"),
            (threatened & charges, "left"),
            (rolls & (monster_move != "pounce"), tactics.evasion),
            (rolls & (left > 0), "dodge_right"),
            (rolls, "dodge_left"),
            (soon & (stamina < 18), "back"),
            (soon, "idle"),
            (thirsty & opening, "potion"),
            (~_can_reach(seen, tactics.reach), "forward"),
            (has_time & (stamina >= 50), "heavy_attack"),
            (stamina >= 30, "light_attack"),
            otherwise="idle",
        )


class NoisyPolicy(ScriptedPolicy):
    """The scripted hunter with lapses, in which it holds a random command for a few steps.

    Without a ``rate``, each row has its own, so that a recording covers play of every quality.
    """

    HOLD = 0.6  # the chance that a lapse lasts another step

    def __init__(
        self, env: Any, seed: int = 0, rate: float | None = None, tactics: Tactics | None = None
    ) -> None:
        super().__init__(env, seed)
        self.rate, self.tactics = rate, tactics or self.tactics
        self.lapse = np.empty(0, dtype=np.int64)
        self.lapse_rate = np.empty(0)

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        scripted = super().act(seen)
        rows = len(scripted)
        if len(self.lapse) != rows:
            self.lapse, self.lapse_rate = np.full(rows, -1), self.rng.random(rows) ** 2
            self.lapse_rate = self.lapse_rate if self.rate is None else np.full(rows, self.rate)
        stays, starts = self.rng.random((2, rows))
        fresh = np.where(
            starts < self.lapse_rate, self.rng.integers(len(self.commands), size=rows), -1
        )
        self.lapse = np.where((self.lapse >= 0) & (stays < self.HOLD), self.lapse, fresh)
        return np.where(self.lapse >= 0, self.lapse, scripted)


class CommandSequence(Baseline):
    """Plays entries such as "forward:8", a command and its steps, in turn, and then idles."""

    def __init__(self, env: Any, entries: Sequence[str]) -> None:
        super().__init__(env)
        runs = [
            (self.commands.index(one_of("command", name, self.commands)), steps)
            for name, steps in counted_names(" ".join(entries), "command")
        ]
        if not runs:
            raise ValueError(
                "The sequence of actions is empty. Write it like forward:8 light_attack."
            )
        self.steps = sum(steps for _, steps in runs)
        self.remaining = chain.from_iterable(repeat(*run) for run in runs)

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        return np.full(_rows(seen), next(self.remaining, 0))


def _rows(seen: dict[str, np.ndarray]) -> int:
    return len(next(iter(seen.values())))


def _can_reach(seen: dict[str, np.ndarray], reach: float = REACH) -> np.ndarray:
    """Whether the hunter faces the monster, within a sword's length of its head or flank."""
    left, _, ahead = seen["own_offset"].T
    gap = np.hypot(left, ahead - ahead.clip(-1.2, 2.5))
    return (gap < reach) & (seen["other_offset"][:, 2] > 0.85 * seen["distance"][:, 0])


BASELINES: dict[str, type[Baseline]] = {
    "random": RandomPolicy,
    "idle": IdlePolicy,
    "attack_only": AttackOnlyPolicy,
    "scripted": ScriptedPolicy,
    "noisy": NoisyPolicy,
}
