"""Three ways to break the bundled model. Each should fail its own rows of the scorecard.

marionette scorecard arena --dynamics examples.broken_models:Frozen
"""

from dataclasses import replace

import torch

from marionette_env.dynamics.learned import LearnedDynamics


class Unbroken:
    def prepare(self, world):
        ready = type(self)()
        ready.world, ready.model = world, LearnedDynamics(world)
        return ready

    def initial_memory(self, rows):
        return self.model.initial_memory(rows)

    def choose(self, state, draws, temperature):
        return self.model.choose(state, draws, temperature)

    def move(self, state, ledger, choice):
        return self.model.move(state, ledger, choice)


class Frozen(Unbroken):
    """Nothing ever moves."""

    def move(self, state, ledger, choice):
        motion, zeros = super().move(state, ledger, choice), torch.zeros_like(state.turns)
        still = {"travel": 0 * motion.travel, "altitude": zeros, "turns": zeros}
        return replace(motion, offsets=state.pose, **still)


class Deaf(Unbroken):
    """The hunter stands idle, whatever the action."""

    def move(self, state, ledger, choice):
        ledger.move[:, -1] = 0
        return super().move(state, ledger, choice)


class Peaceful(Unbroken):
    """The monster idles where it would attack."""

    def choose(self, state, draws, temperature):
        choice, moves = super().choose(state, draws, temperature), self.world.moves
        return replace(choice, moves=choice.moves * ~moves.strikes[moves.entry(choice.moves)])
