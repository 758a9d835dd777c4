"""Any dynamics as two stages of a frame."""

from dataclasses import replace

from marionette_env.dynamics.protocol import Dynamics
from marionette_env.state import noise
from marionette_env.state.stage import Frame, Stage, offer


def choosing_stage(dynamics: Dynamics, temperature: float, plays_player: bool) -> Stage:
    """Unless the dynamics may play the player, a kernel need not work out its move."""

    def run(frame: Frame) -> None:
        state = frame.previous
        counters, bodies = (state.seed, state.episode, state.frame), state.headings.shape[1]
        draws = noise.uniform(*counters, noise.Purpose.TOKENS, bodies)
        frame.choice = dynamics.choose(state, draws, temperature)
        frame.proposed = frame.choice.moves

    kernels = offer(dynamics, "choose", temperature, plays_player)
    return Stage("dynamics: choose", run, kernels, _author(dynamics), is_heavy=True)


def moving_stage(dynamics: Dynamics, temperature: float) -> Stage:
    def run(frame: Frame) -> None:
        motion = dynamics.move(frame.previous, frame.state.ledger, frame.choice)
        ledger = motion.ledger or frame.state.ledger
        frame.state = replace(frame.state, pose=motion.offsets, ledger=ledger, memory=motion.memory)
        frame.travel, frame.altitude, frame.turns = motion.travel, motion.altitude, motion.turns

    kernels = offer(dynamics, "move", temperature, False)
    return Stage("dynamics: move", run, kernels, _author(dynamics), is_heavy=True)


def _author(dynamics: Dynamics) -> str:
    return getattr(dynamics, "author", "The dynamics")
