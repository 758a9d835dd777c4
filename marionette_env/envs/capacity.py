"""How much memory a batch of envs needs."""

from typing import Any

from gymnasium import spaces

from marionette_env.engine.memory import check_total
from marionette_env.envs.protocol import Engine
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.world import FlatWorld
from marionette_env.state.rows import named_tensors
from marionette_env.wording import counted

# In copies of a row's state, and a little above the peaks that `marionette bench` measures.
STATE_COPIES = {"kernels": 3, "torch": 7, "gymnasium": 3}
GRAPH_COPIES = 4  # the fixed inputs and results of a step's graph, and of a reset's
OBSERVATION_COPIES = 4  # the last one, the new one, a final one, and the picture before its bars
RESULT_COPIES = 3  # of a rollout's results: in parts, joined, and with their axes in order
PLAN_COPIES = 2 * RESULT_COPIES  # of a future's actions, and as much again for its rewards
SEARCH_COPIES = 5  # a planner's random draws, and what it holds of the round before
SB3_INFO_BYTES = 1300  # for each env: SB3 takes a dict from each, and all may end at once


def bytes_per_row(engine: Engine) -> int:
    state = sum(tensor.nbytes for tensor in named_tensors(engine.example).values())
    space = engine.observation_space
    boxes: Any = space.values() if isinstance(space, spaces.Dict) else [space]
    copies = STATE_COPIES[engine.execution_plan()[0]["runs_in"]]  # the dynamics' stage
    copies += 0 if engine.graphs.obstacle else GRAPH_COPIES
    observations = OBSERVATION_COPIES * sum(box.low.nbytes for box in boxes)
    networks = _activation_bytes(engine.world) if isinstance(engine, LearnedFlatEngine) else 0
    return copies * state + observations + networks


def _activation_bytes(world: FlatWorld) -> int:
    """For one env, at the peak of a step. They are far larger than a flat state."""
    sizes, source = world.sizes, world.source
    inputs = source.observation_size + source.action_size
    outputs = sizes.members * 2 * source.observation_size
    hidden = 2 * max(sizes.width, sizes.judge_width)  # a layer's input and its output
    # Beside the members' outputs there is either a member at work, or a stacked copy of them.
    return 4 * (inputs + outputs + max(hidden, outputs))


def check_rollouts(
    engine: Any, starts: int, candidates: int, plan_bytes: int, is_planned: bool = False
) -> None:
    """``plan_bytes`` is of one sequence of actions. A future of each start is played at once."""
    plans = (PLAN_COPIES + is_planned * SEARCH_COPIES) * plan_bytes
    future = plans + RESULT_COPIES * engine.state_observation(engine.example).nbytes
    check_total(
        starts * (bytes_per_row(engine) + candidates * future),
        engine.device,
        f"Playing {counted(starts * candidates, 'future')}",
        "Use fewer envs or candidates, or a shorter horizon.",
    )
