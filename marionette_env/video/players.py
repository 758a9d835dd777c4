"""The fixed policies that play in a video model. They see only what the probe reads."""

from types import SimpleNamespace

import numpy as np

from marionette_env.agents.baselines import ScriptedPolicy
from marionette_env.video.probe import Reading
from marionette_env.worlds.world import PLAYER, World

HELD_STEPS = 2  # of a trial's action
TRIAL_STAMINA = 0.35  # which pays for any move
SAFE_DISTANCE = 8.0  # metres


class Fighter:
    """The scripted hunter. It drinks no potion, since no frame shows how many are left."""

    def __init__(self, world: World) -> None:
        fields = dict.fromkeys(ScriptedPolicy.needs, slice(0))
        self.script = ScriptedPolicy(SimpleNamespace(world=world, observation_fields=fields))

    def __call__(self, reading: Reading) -> np.ndarray:
        seen = {name: values.numpy() for name, values in reading.items()}
        flags = {"threatens": seen["threatens"] > 0.5, "potions": 0 * seen["stamina"]}
        return self.script.act(seen | flags)


class Sparrer(Fighter):
    """Stays alive, and whenever it is safe, holds a random action as a trial of control.

    ``trials`` gets a bool ``(envs,)`` for each step: where a trial began.
    """

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        super().__init__(world)
        self.rng, self.trials, self.commands = rng, list[np.ndarray](), world.commands
        self.tried = [at for at, name in enumerate(self.commands) if name != "potion"]
        self.is_free = np.array([not move.duration for move in world.bodies[PLAYER].moves])
        self.actions, self.left = np.zeros((2, 1), int)

    def __call__(self, reading: Reading) -> np.ndarray:
        seen = {name: values.numpy() for name, values in reading.items()}
        distance, scripted = seen["distance"][:, 0], super().__call__(reading)
        is_threatened = seen["threatens"][:, 0] > 0.5
        strikes = np.isin(scripted, self._named("forward", "light_attack", "heavy_attack"))
        wary = np.where(is_threatened & ~strikes, scripted, self._named("back")[0])
        wary = np.where(~is_threatened & (distance > SAFE_DISTANCE), self._named("idle")[0], wary)
        can_try = seen["hunter_move"] @ self.is_free > 0.8
        can_try &= ~is_threatened & (seen["stamina"][:, 0] >= TRIAL_STAMINA)
        # Where it cannot see, it tries all the same, and the trial counts as failed.
        begins = (can_try | ~seen["readable"]) & (self.left == 0)
        self.actions = np.where(begins, self.rng.choice(self.tried, len(wary)), self.actions)
        held = np.where(begins, HELD_STEPS, self.left)
        self.left = (held - 1).clip(0)
        self.trials.append(begins)
        return np.where(held > 0, self.actions, wary)

    def _named(self, *names: str) -> list[int]:
        return [self.commands.index(name) for name in names]
