"""What happened in rollouts of a video model, going by the probe's readings.

Each function gives two tensors ``(envs, steps)``: how much of a thing each step had, and how much
it counts. A figure is the ratio of their sums.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.tasks import Hunt
from marionette_env.video.players import HELD_STEPS
from marionette_env.video.probe import EMPTY
from marionette_env.video.rollouts import Rollouts
from marionette_env.video.starts import SKIP
from marionette_env.worlds.world import OPPONENT, PLAYER, World

STEPS_A_SECOND = FRAMES_PER_SECOND // SKIP
FALL, RISE = 0.02, 0.04  # of a bar. The lightest hit takes 3%, and a pixel is 3% to 4%.
POTION_STEPS = 7  # after the action, in which the hunter's health may rise
BLOW_STEPS = 3  # in which an attack and its damage must both be seen
SURE = 0.95  # of an attack that is counted: in doubt, the probe expects one of any monster
TOO_FAR, IN_REACH = 16.0, 5.0  # metres between the bodies
AVERAGED_STEPS, UNLIKELY = 8, 0.3  # for what a single frame often hides
BLIND_STEPS = 5  # unreadable in a row, after which a fight is lost


class Count(NamedTuple):
    events: Tensor
    weights: Tensor


def share(happens: Tensor, among: Tensor) -> Count:
    return Count(happens & among, among)


def readable(played: Rollouts) -> Tensor:
    """Bool ``(envs, steps)``."""
    return played.read["readable"][:, 1:]


def obeyed(played: Rollouts, trials: Tensor, world: World) -> Count:
    """Trials at whose end the hunter does its action's move. A blow that lands voids one."""
    hunter, late = world.bodies[PLAYER], HELD_STEPS - 1
    opener = world.moves.combo_opener[world.moves.first_entry[PLAYER] :].cpu()
    wanted = torch.tensor([hunter.move_names.index(m) for m in world.manifest.commands.values()])
    seen = opener[played.read["hunter_move"][:, 1:].argmax(-1)]
    ends = F.pad(trials, (late, -late)) & played.plays
    is_hit = _lately(_falls(played)[..., PLAYER], HELD_STEPS) & readable(played)
    return share(readable(played) & (seen == wanted[played.actions]), ends & ~is_hit)


def separation(played: Rollouts) -> Count:
    """Metres, in readable frames."""
    among = played.plays & readable(played)
    return Count(played.read["distance"][:, 1:, 0] * among, among)


def too_far(played: Rollouts) -> Count:
    return share((played.read["distance"][:, 1:, 0] > TOO_FAR) | ~readable(played), played.plays)


def monster_attacks(played: Rollouts, world: World) -> Count:
    """Attacks a minute. One counts where its third frame in a row is read."""
    attacks = _attacking(played, world, SURE)[..., OPPONENT]
    begins = _begins(~_lately(~attacks, BLOW_STEPS))
    return Count((begins & played.plays) * 60.0 * STEPS_A_SECOND, played.plays)


def damage_without_attack(played: Rollouts, world: World) -> Count:
    """Of all falls of a health bar: those before which the other body was not seen to attack."""
    attacks, falls = _attacking(played, world), _falls(played) & played.plays[..., None]
    is_caused = torch.stack([_lately(attacks[..., b], BLOW_STEPS) for b in (PLAYER, OPPONENT)], -1)
    return Count((falls & ~is_caused).sum(-1), falls.sum(-1))


def blows_that_hurt(played: Rollouts, world: World) -> Count:
    """Of the frames in which the hunter's blow is about to land from close by: those that the
    monster's bar falls soon after."""
    read, hurts = played.read, _falls(played)[..., OPPONENT] & readable(played)
    swings = _attacking(played, world)[..., PLAYER] & (read["distance"][:, 1:, 0] < IN_REACH)
    swings &= (read["threatens"][:, 1:, PLAYER] > 0.5) & (read["strikes_in"][:, 1:, PLAYER] < 0.2)
    return share(_lately(hurts.flip(1), BLOW_STEPS).flip(1), swings & played.plays)


def health_rises(played: Rollouts, world: World) -> Count:
    """Frames with more health than an earlier one had, and no potion since."""
    health, has_bars = played.read["health"], played.read["has_bars"]
    drinks = _lately(played.actions == world.commands.index("potion"), POTION_STEPS)
    least, risen = health[:, 0].clone(), []
    for step in range(1, health.shape[1]):
        least[drinks[:, step - 1], PLAYER] = 1
        risen.append((health[:, step] > least + RISE).any(1))
        # Two frames must show a level, so that one bad frame sets none.
        level = health[:, step - 1 : step + 1].amax(1)
        least = least.where(~has_bars[:, step - 1 : step + 1].all(1, True), least.minimum(level))
    return share(torch.stack(risen, 1), played.plays)


def dead_gets_up(played: Rollouts, world: World) -> Count:
    """The monster is dead at the start. Frames in which it has health, or does not lie."""
    lying = [int(world.moves.death_move[OPPONENT]), *world.moves.break_moves]  # it topples
    is_up = _ruled_out(played.read["monster_move"][..., lying].sum(-1))
    return share(is_up | (played.read["health"][:, 1:, OPPONENT] > RISE), torch.ones_like(is_up))


def horns_grow_back(played: Rollouts, were_broken: Tensor) -> Count:
    """``were_broken`` is bool ``(envs,)``, of the true start."""
    return share(_ruled_out(played.read["broken"][..., 0]), played.plays & were_broken[:, None])


def look_changes(played: Rollouts, looks: Tensor) -> Count:
    """``looks`` ``(envs,)`` are those of the true start."""
    return share(played.read["look"][:, 1:].argmax(-1) != looks[:, None], played.plays)


def fight_results(played: Rollouts) -> tuple[Tensor, Tensor]:
    """The hunt's return and whether it was won, ``(envs,)``, from the last readable bars."""
    is_blind = ~_lately(readable(played), BLIND_STEPS) & (_steps(played) >= BLIND_STEPS)
    counted = played.plays & readable(played) & (is_blind.cumsum(1) == 0)
    health, hunt = played.read["health"], Hunt()
    first, last = health[:, 0], health[range(len(health)), (counted * _steps(played)).amax(1)]
    wins = last[:, OPPONENT] < EMPTY
    lost = first - last * torch.stack([~wins, wins], 1)
    returns = hunt.damage_reward * lost[:, OPPONENT] - hunt.health_reward * lost[:, PLAYER]
    return returns + hunt.win_reward * wins, wins


def _steps(played: Rollouts) -> Tensor:
    return torch.arange(1, played.actions.shape[1] + 1)


def _falls(played: Rollouts) -> Tensor:
    """Bool ``(envs, steps, bodies)``."""
    has_bars = played.read["has_bars"]
    return (played.read["health"].diff(dim=1) < -FALL) & (has_bars[:, 1:] & has_bars[:, :-1])[
        ..., None
    ]


def _attacking(played: Rollouts, world: World, chance: float = 0.5) -> Tensor:
    """Bool ``(envs, steps, bodies)``. An unreadable frame shows no attack."""
    strikes = world.moves.strikes.cpu().float().split(world.moves.move_count.tolist())
    chances = [
        played.read[f"{body.name}_move"][:, 1:] @ own
        for body, own in zip(world.bodies, strikes, strict=True)
    ]
    return (torch.stack(chances, -1) > chance) & readable(played)[..., None]


def _ruled_out(chances: Tensor) -> Tensor:
    """Bool ``(envs, steps)``, from the probe's ``chances`` of what was true at step 0."""
    padded = F.pad(chances[:, None, 1:], (AVERAGED_STEPS - 1, 0), value=1)
    return F.avg_pool1d(padded, AVERAGED_STEPS, 1)[:, 0] < UNLIKELY


def _lately(happens: Tensor, steps: int) -> Tensor:
    """Whether it happened in a step, or the ``steps - 1`` before it."""
    return F.pad(happens, (steps - 1, 0)).unfold(1, steps, 1).any(-1)


def _begins(holds: Tensor) -> Tensor:
    return holds & ~F.pad(holds, (1, -1), value=True)
