"""The model of a flat world. It keeps what is known exact, and learns the rest.

A step moves the clocks, draws the outside inputs, and then the env's own variables. In both groups
the discrete variables come first. Each draw knows those before it. The termination and the reward
come last, so that they can know what the rules made of the observation.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marionette_env.flat.encoding import TIME, Encoder, Memory, WithConstants
from marionette_env.flat.heads import (
    LINEAR_FEATURES,
    Centres,
    Chance,
    Choices,
    NetworkSizes,
    Noise,
    Regression,
    straight_through,
    variance,
    without_specks,
)
from marionette_env.flat.layout import Layout
from marionette_env.flat.model import Dice, Model, Step
from marionette_env.state.noise import Purpose

# Members that differ by this much in a chance count as much as by 1 in a standard change.
CHANCE_UNIT = 4.0


class Doubt(NamedTuple):
    """Each is ``(rows,)``."""

    disagreement: Tensor  # of the ensembles' members, in standard changes
    leverage: Tensor  # about 1 over the number of fitted steps that are like this one


class Group(WithConstants):
    """Variables that are drawn together, and what they may depend on."""

    def __init__(self, encoder: Encoder, own: list[int], earlier: list[int]) -> None:
        """``earlier`` are the variables that have been drawn before it."""
        super().__init__()
        variables, origins = encoder.layout.variables, encoder.origins
        read = range(len(origins))
        self.are_inputs = variables[own[0]].is_input
        if self.are_inputs:
            outside = {at for at, v in enumerate(variables) if v.is_input or v.is_exact} | {TIME}
            read = [at for at in read if origins[at].owner in outside]  # type: ignore[assignment]
        owners = [*encoder.observed.feature_owners, *range(len(variables))]
        told = [at for at, owner in enumerate(owners) if owner in earlier]
        self.own, self.read = self.indices("own", own), self.indices("read", read)
        self.told = self.indices("told", told)
        self.reads_all, self.inputs = len(read) == len(origins), len(read) + len(told)

    def features(self, model: "TypedModel", step: Step, before: Tensor, after: Tensor) -> Tensor:
        """``after`` need hold only the earlier variables."""
        known = step.features if self.reads_all else step.features[:, self.read]
        if not len(self.told):
            return known
        return torch.cat([known, model.outcome_features(before, after)[:, self.told]], 1)


class DiscreteGroup(Group):
    def __init__(self, encoder: Encoder, own: list[int], earlier: list[int], sizes: Any) -> None:
        super().__init__(encoder, own, earlier)
        self.choices = Choices(self.inputs, [encoder.layout.variables[at] for at in own], sizes)

    def draw(
        self,
        features: Tensor,
        values: Tensor,
        dice: Dice,
        draws: Tensor | None,
        least_chance: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The next values, and the members' variances."""
        uniform = torch.zeros_like(values) if draws is None else torch.special.ndtr(draws[:, 0])
        uniform = uniform.clamp(max=1 - 1e-6)
        drawn, spread = self.choices.draw(
            features.detach(), values, uniform, dice.temperature, least_chance
        )
        return drawn, spread / CHANCE_UNIT**2


class ContinuousGroup(Group):
    def __init__(self, encoder: Encoder, own: list[int], earlier: list[int], sizes: Any) -> None:
        super().__init__(encoder, own, earlier)
        self.centres = Centres(self.inputs, len(own), sizes)
        self.noise = Noise(self.inputs, len(own), sizes.judge_width)
        variables = [encoder.layout.variables[at] for at in own]
        self.scale = self.constant("scale", [each.change_scale for each in variables])
        is_whole = [each.kind == "integer" for each in variables]
        self.is_whole, self.rounds = self.constant("is_whole", is_whole, torch.bool), any(is_whole)

    def draw(
        self,
        features: Tensor,
        values: Tensor,
        dice: Dice,
        draws: Tensor | None,
        least_chance: Tensor,
    ) -> tuple[Tensor, Tensor]:
        changes = (self.centres.one_each if dice.keeps_gradients else self.centres)(features)
        smooth = changes.mean(0)
        mixture = self.noise(
            features.detach(), centre := smooth.detach(), self.centres.linear.error
        )
        change, sample = self.noise.draw(mixture, centre, least_chance, draws)
        change = change if sample is None else change.lerp(sample, dice.temperature)
        drawn = torch.addcmul(values, straight_through(change, smooth), self.scale)
        if self.rounds:
            drawn = straight_through(torch.where(self.is_whole, drawn.round(), drawn), drawn)
        return drawn, variance(changes.detach())


class TypedModel(Model):
    least_chance: Tensor  # that the data could show
    whitening: Tensor  # turns features, less their mean, into what leverage is the square of
    feature_mean: Tensor
    usual_leverage: Tensor
    # Often a last step is paid as any other, but for a bonus, and few last steps then suffice.
    last_is_usual: Tensor
    last_bonus: Tensor

    def __init__(self, sizes: NetworkSizes, layout: Layout) -> None:
        super().__init__(layout)
        self.groups: Any = nn.ModuleList(_groups(self.encoder, sizes))
        own, known = self.encoder.observed, len(self.encoder.origins)
        judged = known + len(own.feature_owners) + len(layout.variables)
        self.reward = Regression(judged, sizes.judge_width)
        if layout.terminates:
            # Where a log lacks last observations, the ending cannot depend on them.
            self.last_inputs = judged if layout.sees_last else known
            self.ending = Chance(self.last_inputs, sizes.judge_width)
            self.last_reward = Regression(self.last_inputs, sizes.judge_width)
            self.register_buffer("last_is_usual", torch.tensor(False))
            self.register_buffer("last_bonus", torch.zeros(()))

        linear = min(known, LINEAR_FEATURES)
        self.register_buffer("whitening", torch.zeros(linear, linear))
        self.register_buffer("feature_mean", torch.zeros(linear))
        self.register_buffer("usual_leverage", torch.ones(()))
        self.register_buffer("least_chance", torch.zeros(()))

    def spans(self) -> Tensor:
        own, (low, high) = self.encoder.observed, self.observed_range
        return torch.where(own.change_gain[own.owner] > 0, high - low, torch.inf)

    def begin(self, observations: Tensor, actions: Tensor, memory: Memory) -> Step:
        values = self.encoder.observed.read(observations)
        return Step(observations, self.encoder.features(values, actions, memory), memory)

    def outcome_features(self, before: Tensor, after: Tensor) -> Tensor:
        """Of the variables' values after a step, and of their changes."""
        own = self.encoder.observed
        return torch.cat([own.features(after), own.change(before, after) * own.change_gain], 1)

    def judged_features(self, step: Step, following: Tensor) -> Tensor:
        before, after = map(self.encoder.observed.read, (step.observations, following))
        return torch.cat([step.features, self.outcome_features(before, after)], 1)

    def predict(self, step: Step, dice: Dice) -> tuple[Tensor, Doubt]:
        own = self.encoder.observed
        before, spreads = own.read(step.observations), [step.features[:, :0]]
        after, count = before + own.tick, before.shape[1]
        draws = dice.normal(2 * count).view(-1, 2, count) if dice.temperature else None
        given = dice.inputs
        given = given if given is None else after.index_copy(1, self.encoder.inputs, given)
        for group in self.groups:
            features = group.features(self, step, before, after)
            own_draws = None if draws is None else draws[..., group.own]
            drawn, spread = group.draw(
                features, before[:, group.own], dice, own_draws, self.least_chance
            )
            if group.are_inputs and given is not None:
                is_drawn = (logged := given[:, group.own]).isnan()
                drawn, spread = drawn.where(is_drawn, logged), spread * is_drawn
            after = after.index_copy(1, group.own, drawn)
            spreads.append(spread)
        spread = torch.cat(spreads, 1)
        disagreement = (spread.sum(1) / max(spread.shape[1], 1)).sqrt()
        known = step.features.detach()[:, :LINEAR_FEATURES]
        whitened = (known - self.feature_mean) @ self.whitening
        return own.write(own.wrapped(after)), Doubt(disagreement, whitened.square().sum(1))

    def next_observation(self, step: Step, dice: Dice) -> tuple[Tensor, Tensor]:
        following, doubt = self.predict(step, dice)
        novelty = (doubt.leverage / self.usual_leverage).sqrt()
        return following, torch.maximum(doubt.disagreement / self.usual_disagreement, novelty)

    def judge(
        self, step: Step, following: Tensor, terminated: Tensor, dice: Dice | None
    ) -> tuple[Tensor, Tensor]:
        features = self.judged_features(step, following)
        reward = self.reward(features)
        if not self.layout.terminates:
            return reward, terminated
        last = features[:, : self.last_inputs]
        if dice:
            chance = (self.ending(last) / max(dice.temperature, 1e-6)).sigmoid()
            draws = dice.uniform(1, Purpose.VITALS)[:, 0]
            is_drawn = draws < without_specks(chance, self.least_chance)
            terminated = terminated | is_drawn | self._is_due(step)
        return torch.where(terminated, self._last_reward(last, reward), reward), terminated

    def expect(
        self, step: Step, following: Tensor, terminated: Tensor, learns_endings: bool
    ) -> tuple[Tensor, Tensor]:
        """The means of what ``judge`` draws: the reward, and the chance of terminating."""
        features = self.judged_features(step, following)
        reward, ending = self.reward(features), terminated.float()
        if not self.layout.terminates:
            return reward, ending
        chance = self.ending(last := features[:, : self.last_inputs]).sigmoid()
        if learns_endings:
            ending = torch.where(terminated | self._is_due(step), 1, chance)
        else:  # a rule's flag has no gradient of its own
            ending = straight_through(ending, chance)
        return reward.lerp(self._last_reward(last, reward), ending), ending

    def _is_due(self, step: Step) -> Tensor | bool:
        return step.memory["time"] + 1 >= self.layout.deadline if self.layout.deadline else False

    def _last_reward(self, features: Tensor, usual: Tensor) -> Tensor:
        return torch.where(self.last_is_usual, usual + self.last_bonus, self.last_reward(features))


def _groups(encoder: Encoder, sizes: NetworkSizes) -> Iterator[Group]:
    earlier: list[int] = []
    for is_input in (True, False):
        for is_discrete, kind in ((True, DiscreteGroup), (False, ContinuousGroup)):
            own = [
                at
                for at, each in enumerate(encoder.layout.variables)
                if not each.is_exact
                and (each.is_input, each.is_discrete) == (is_input, is_discrete)
            ]
            if own:
                yield kind(encoder, own, earlier, sizes)
                earlier = earlier + own
