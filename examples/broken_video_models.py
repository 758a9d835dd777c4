"""Ways to break a video model. Each should fail its own row of the scorecard.

    marionette scorecard arena --video-model examples.broken_video_models:Healing

All but `Peaceful` are the game itself with one fault, so that nothing else is wrong with them.
"""

import time

import torch

from marionette_env.video import StateVideoModel

MONSTER, HUNTER = 0, 1


class Unbroken(StateVideoModel):
    def __init__(self):
        super().__init__(dynamics="game", view="game")

    def step(self, state, actions):
        self.spoil(state)
        return super().step(state, actions)

    def spoil(self, state):
        """Edits the state before each step."""


class Melting(Unbroken):
    """All below the bars blurs, and so cannot be read."""

    def step(self, state, actions):
        state, frames = super().step(state, actions)
        scene = frames[:, 6:].movedim(-1, 1).float()
        blurred = torch.nn.functional.avg_pool2d(scene, 11, 1, 5, count_include_pad=False)
        frames[:, 6:] = blurred.movedim(1, -1).byte()
        return state, frames


class Deaf(Unbroken):
    """The hunter takes another action than the one that it is given."""

    def step(self, state, actions):
        return super().step(state, torch.randint_like(actions, 16))


class Drifting(Unbroken):
    """The monster slides away from the hunter."""

    def spoil(self, state):
        away = state.roots[:, MONSTER] - state.roots[:, HUNTER]
        distance = away.norm(dim=1, keepdim=True)
        state.roots[:, MONSTER, ::2] += (2.5 * away / distance * (distance < 18))[:, ::2]


class Peaceful(StateVideoModel):
    """The monster never attacks. The game cannot be told that, so this is the bundled model."""

    def __init__(self):
        super().__init__(dynamics="examples.broken_models:Peaceful", view="game")


class Bleeding(Unbroken):
    """The monster loses health by itself, once a second."""

    def spoil(self, state):
        health = state.ledger.health[:, MONSTER]
        health -= 10 * ((state.frame % 20 == 0) & (health > 10))


class Harmless(Unbroken):
    """The hunter's blows do no damage."""

    def step(self, state, actions):
        before = state.ledger.health[:, MONSTER].clone()
        state.ledger.health[:, MONSTER] += 1000 * (before > 0)
        state, _ = self.engine.step(state, actions)
        state.ledger.health[:, MONSTER] = before
        return state, self.engine.renderer.draw(state, "game", 64)


class Healing(Unbroken):
    """A living monster's health creeps up."""

    def spoil(self, state):
        health = state.ledger.health[:, MONSTER]
        health += 2 * (health > 0)


class Undead(Unbroken):
    """A dead monster gets up, with its bar still empty."""

    def spoil(self, state):
        ledger = state.ledger
        is_dead = ledger.health[:, MONSTER] <= 0
        ledger.health[is_dead, MONSTER], ledger.move[is_dead, MONSTER] = 0.1, 0


class Regrowing(Unbroken):
    """Broken horns grow back."""

    def spoil(self, state):
        state.ledger.broken[:], state.ledger.part_damage[:] = False, 0


class Fickle(Unbroken):
    """The look changes every two seconds."""

    def spoil(self, state):
        state.look[:] = (state.look + (state.frame % 40 == 0)) % 4


class Stuttering(Unbroken):
    """Every fourth second of one env has a step that takes longer than it lasts."""

    def spoil(self, state):
        if state.rows == 1 and state.frame[0] % 80 == 0:
            time.sleep(0.25)


class Grainy(Unbroken):
    """The picture has noise, though not enough to hide anything."""

    def step(self, state, actions):
        state, frames = super().step(state, actions)
        return state, (frames + 6 * torch.randn(frames.shape)).clamp(0, 255).byte()
