"""``marionette play``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_picture_flags, given_settings
from marionette_env.wording import counted, significant


def register(commands: Any) -> None:
    summary = "fight by keyboard in the painted world"
    parser = common.add_command(
        commands, "play", run, summary, "play --look dunes --record recordings/me"
    )
    add_picture_flags(parser, size=576)
    common.add_seed(parser)
    parser.add_argument(
        "--record", type=Path, metavar="RECORDINGS", help="add every episode to this recording"
    )
    parser.add_argument(
        "--frames", type=common.whole_from(1), metavar="N", help="quit after so many frames"
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.data import Recording
    from marionette_env.engine.settings import Settings
    from marionette_env.envs.simulation import Simulation
    from marionette_env.viewing.window import Window

    simulation = Simulation(
        1, Settings(frame_skip=1, device=arguments.device, **given_settings(arguments))
    )
    recording = arguments.record and Recording.create(
        arguments.record, simulation.skeleton_engine.world, append=True
    )
    first_seed = first_row_seed(Use.RECORDING, arguments.seed)
    tally = Window(simulation, arguments.size, first_seed, recording).run(arguments.frames)
    rate = tally.frames / tally.seconds if tally.seconds else 0.0
    text = f"Won {tally.wins} of {tally.episodes}; {counted(tally.frames, 'frame')} at "
    text += f"{significant(rate)} frames/s."
    if recording is not None:
        text += f" {arguments.record} holds {counted(len(recording), 'episode')}."
    common.show(arguments, vars(tally) | {"frames_per_second": rate}, text)
