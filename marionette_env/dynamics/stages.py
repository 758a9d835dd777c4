"""Any dynamics as two stages of a frame."""

from dataclasses import replace

from marionette_env.dynamics.checked import faults_of
from marionette_env.dynamics.protocol import Choice, Dynamics, Motion
from marionette_env.state import noise
from marionette_env.state.stage import Frame, Stage, offer


def choosing_stage(dynamics: Dynamics, temperature: float, plays_player: bool) -> Stage:
    """Unless the dynamics may play the player, a kernel need not work out its move."""

    def run(frame: Frame) -> None:
        state, stream = frame.previous, frame.stream
        if stream is None or stream.seed is not state.seed or stream.episode is not state.episode:
            stream = frame.stream = noise.Stream(state.seed, state.episode)
        draws = stream.uniform(state.frame, noise.Purpose.TOKENS, state.headings.shape[1])
        frame.choice = dynamics.choose(state, draws, temperature)
        frame.proposed = frame.choice.moves
        _note_faults(frame, frame.choice)

    kernels = offer(dynamics, "choose", temperature, plays_player)
    return Stage("dynamics: choose", run, kernels, _author(dynamics), is_heavy=True)


def moving_stage(dynamics: Dynamics, temperature: float) -> Stage:
    def run(frame: Frame) -> None:
        motion = dynamics.move(frame.previous, frame.state.ledger, frame.choice)
        ledger = motion.ledger or frame.state.ledger
        frame.state = replace(frame.state, pose=motion.offsets, ledger=ledger, memory=motion.memory)
        frame.travel, frame.altitude, frame.turns = motion.travel, motion.altitude, motion.turns
        _note_faults(frame, motion)

    kernels = offer(dynamics, "move", temperature, False)
    return Stage("dynamics: move", run, kernels, _author(dynamics), is_heavy=True)


def _note_faults(frame: Frame, result: Choice | Motion) -> None:
    """The env diverges, so that no further faults follow from its first."""
    for words, rows in faults_of(result).items():
        earlier = faults_of(frame)
        faults = earlier | {words: rows | earlier.get(words, False)}
        vars(frame).update(faults=faults, diverged=frame.diverged | rows)


def _author(dynamics: Dynamics) -> str:
    return getattr(dynamics, "author", "The dynamics")
