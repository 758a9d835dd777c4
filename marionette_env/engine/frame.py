"""One frame of a world. Every step runs these stages in this order, on any device.

action -> ActionGPT -> PoseGPT -> explicit state -> rules -> ledger
"""

from marionette_env.dynamics.protocol import Dynamics
from marionette_env.dynamics.stages import choosing_stage, moving_stage
from marionette_env.engine.placing import placing_stage, write_back_stage
from marionette_env.rules.chain import RuleChain
from marionette_env.rules.hits import hits_stage
from marionette_env.rules.ledger import ledger_stage
from marionette_env.rules.move_filter import REPLAY, MoveFilter
from marionette_env.state.stage import Stage
from marionette_env.state.world_state import WorldState


def frame_stages(
    dynamics: Dynamics, rules: RuleChain, temperature: float, example: WorldState, replays: bool
) -> list[Stage]:
    """For states like ``example``. A frame that ``replays`` is given its moves."""
    world, move_filter = rules.world, MoveFilter(rules.world)
    choices = [move_filter.action_stage(), *rules.steering_stages(example), move_filter.stage()]
    return [
        choosing_stage(dynamics, temperature, rules.may_release_player),  # ActionGPT
        *([REPLAY] if replays else choices),  # which move each body is in
        moving_stage(dynamics, temperature),  # PoseGPT
        placing_stage(world),  # the explicit state
        *rules.repair_stages(example),
        write_back_stage(world),  # the networks go on from what the rules left
        hits_stage(world),
        ledger_stage(world),
    ]
