"""One frame: gate, dynamics, place, rules, ledger."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.bridge import camera
from marionette_env.checks import one_of
from marionette_env.dynamics.protocol import Admit, Dynamics
from marionette_env.rules import DEFAULT_RULES, RuleSpec
from marionette_env.rules.chain import Corrections, RuleChain
from marionette_env.rules.gate import Gate
from marionette_env.rules.ledger import Bookkeeper
from marionette_env.state import noise
from marionette_env.state.geometry import horizontal, rotate, with_height, wrap_angle
from marionette_env.state.rows import take_rows
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import PLAYER, World

DYNAMICS = ("learned", "game")


def make_dynamics(name: str, world: World, temperature: float, precision: str) -> Dynamics:
    # Imported on demand, so that the learned path never loads the game.
    if one_of("dynamics", name, DYNAMICS) == "game":
        from marionette_env.game.dynamics import GameDynamics

        return GameDynamics(world, temperature)
    from marionette_env.dynamics.learned import LearnedDynamics

    return LearnedDynamics(world, temperature, precision == "bfloat16")


class Engine:
    """Functions from one ``WorldState`` to the next. It holds no episode itself."""

    in_kernels = False  # whether the dynamics run in them

    def __init__(
        self,
        world: World,
        dynamics: str = "learned",
        rules: Iterable[RuleSpec] = DEFAULT_RULES,
        temperature: float = 1.0,
        precision: str = "float32",
    ) -> None:
        self.world, self.precision = world, precision
        self.chain = self.make_chain(rules)
        self.dynamics = make_dynamics(dynamics, world, temperature, precision)
        self.gate = Gate(world)
        self.bookkeeper = Bookkeeper(world)

    def make_chain(self, rules: Iterable[RuleSpec]) -> RuleChain:
        return RuleChain(rules, self.world)

    def start(self, seed: Tensor, episode: Tensor) -> WorldState:
        """The first frame of each row's episode, from int64 ``(rows,)`` counters."""
        world, frame = self.world, torch.zeros_like(seed)
        draws = noise.uniform(seed, episode, frame, noise.Purpose.START)[:, 0]
        start = take_rows(world.starts, (draws * len(world.starts.terrain)).long())
        looks = noise.uniform(seed, episode, frame, noise.Purpose.LOOK)[:, 0]
        state = WorldState(
            **vars(start),
            turns=torch.zeros_like(start.headings),
            repair=torch.zeros_like(start.roots),
            look=(looks * len(world.manifest.looks)).long(),
            camera_yaw=camera.line_of_sight(start.roots, start.headings),
            seed=seed,
            episode=episode,
            frame=frame,
            ended=frame.bool(),
            ledger=world.moves.fresh_ledger(len(seed)),
            memory=self.dynamics.initial_memory(len(seed)),
        )
        return self.chain.start(state)

    def advance(self, state: WorldState, commands: Tensor) -> tuple[WorldState, Corrections]:
        """The next frame under ``commands`` ``(rows,)``. It may write into ``state.memory``."""

        def admit(chosen: Tensor) -> Ledger:
            wanted = torch.cat([chosen[:, :PLAYER], self.gate.command_tokens[commands, None]], 1)
            return self.gate.admit(state.ledger, self.chain.steer(wanted, chosen, state))

        return self._frame(state, admit)

    def advance_through(self, state: WorldState, admit: Admit) -> WorldState:
        """The next frame, with ``admit`` in the gate's place to decide each body's move."""
        return self._frame(state, admit)[0]

    def follow(self, state: WorldState, seen: WorldState) -> WorldState:
        """Take ``seen``, a frame from the game or a recording, as the one after ``state``.

        The learned dynamics remember it as their own, so they can go on from any real moment.
        """
        return replace(seen, memory=self._placed(state, lambda _: seen.ledger).memory)

    def _frame(self, state: WorldState, admit: Admit) -> tuple[WorldState, Corrections]:
        placed = self._placed(state, admit)
        repaired, corrections = self.chain.apply(placed, state)
        return self._settled(repaired, placed, state), corrections

    def _placed(self, state: WorldState, admit: Admit) -> WorldState:
        bodies = len(self.world.bodies)
        draws = noise.uniform(state.seed, state.episode, state.frame, noise.Purpose.TOKENS, bodies)
        motion = self.dynamics.advance(state, draws, admit)
        xz = horizontal(state.roots) + motion.travel
        return replace(
            state,
            pose=motion.offsets,
            headings=wrap_angle(state.headings + motion.turns),
            roots=with_height(xz, self.world.terrain.height(state.terrain, xz) + motion.altitude),
            frame=state.frame + 1,
            ledger=motion.ledger,
            memory=motion.memory,
        )

    def _settled(
        self, repaired: WorldState, placed: WorldState, previous: WorldState
    ) -> WorldState:
        """Write back what the rules changed, turn the camera, and settle the ledger."""
        steps = rotate(repaired.roots - previous.roots, -repaired.headings)
        result = replace(
            repaired,
            pose=self.world.skeleton.with_root_steps(repaired.pose, steps),
            turns=wrap_angle(repaired.headings - previous.headings),
            repair=repaired.roots - placed.roots,
            camera_yaw=camera.follow(previous.camera_yaw, repaired.roots, repaired.headings),
        )
        return replace(result, ledger=self.bookkeeper.settle(result, previous))
