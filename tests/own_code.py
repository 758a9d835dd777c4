"""What a user would write, for the tests to name as "own_code:NAME"."""

from dataclasses import replace

import torch

from marionette_env.dynamics import Choice, Motion, sample_moves
from marionette_env.tasks import Task, Verdict

NOT_CODE = 3


class Glide:
    """The pose is held. Each body gathers speed along x, by its move's number."""

    def prepare(self, world):
        ready = type(self)()
        ready.world = world
        return ready

    def initial_memory(self, rows):
        return {"speed": torch.zeros(rows, len(self.world.bodies), device=self.world.device)}

    def choose(self, state, draws, temperature):
        logits = [draws.new_zeros(state.rows, len(body.moves)) for body in self.world.bodies]
        return Choice(sample_moves(logits, draws, temperature, self.world), notes=0.8)

    def move(self, state, ledger, choice):
        speed = choice.notes * state.memory["speed"] + 0.001 * ledger.move
        travel, zeros = torch.stack([speed, torch.zeros_like(speed)], -1), torch.zeros_like(speed)
        return Motion(state.pose, travel, zeros, zeros, {"speed": speed})


def glide_with(**changes):
    """A model whose motion has ``changes``, each a function of the right motion."""

    class Faulty(Glide):
        def move(self, state, ledger, choice):
            motion = super().move(state, ledger, choice)
            return replace(motion, **{name: make(motion) for name, make in changes.items()})

    return Faulty()


class Inverter:
    size = 32

    def paint(self, control, previous, has_previous, state):
        picture = 255 - control
        picture[:, -1, -1] = previous[:, -1, -1] + 1  # counts the pictures in a row
        return picture


class Brief(Task):
    def judge(self, state, previous, world):
        over = state.frame >= 12
        return Verdict(torch.ones_like(state.camera_yaw), over, over)


def tire(state, previous, world):
    state.ledger.stamina[:] = 0
    return state


class Careless(Glide):
    def move(self, state, ledger, choice):
        return int("a move")


def needs_a_path(path):
    return Glide()
