"""How much memory a batch of envs needs."""

import math
from typing import Any

from gymnasium import spaces

from marionette_env.engine.memory import check_total
from marionette_env.engine.protocol import Engine
from marionette_env.state.trees import leaves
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
    state = _bytes_in(engine.example)
    space = engine.observation_space
    copies = STATE_COPIES[engine.execution_plan()[0]["runs_in"]]  # the dynamics' stage
    copies += 0 if engine.graphs.obstacle else GRAPH_COPIES
    observations = OBSERVATION_COPIES * _bytes_of(space)
    return copies * state + observations + engine.working_bytes


def check_rollouts(
    engine: Engine, starts: int, candidates: int, plan_bytes: int, is_planned: bool = False
) -> None:
    """``plan_bytes`` is of one sequence of actions. A future of each start is played at once."""
    plans = (PLAN_COPIES + is_planned * SEARCH_COPIES) * plan_bytes
    future = plans + RESULT_COPIES * _bytes_in(engine.state_observation(engine.example))
    check_total(
        starts * (bytes_per_row(engine) + candidates * future),
        engine.device,
        f"Playing {counted(starts * candidates, 'future')}",
        "Use fewer envs or candidates, or a shorter horizon.",
    )


def _bytes_in(tree: object) -> int:
    return sum(tensor.nbytes for tensor in leaves(tree))


def _bytes_of(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_bytes_of, space.values() if isinstance(space, spaces.Dict) else space))
    return math.prod(space.shape) * space.dtype.itemsize
