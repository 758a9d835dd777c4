"""The model in worlds of format 1, in which every column is a smooth function of the last step.

It is no longer fitted. It stays as it is, since a stored world keeps its episodes.
"""

import torch
from torch import Tensor, nn

from marionette_env.flat.encoding import Memory
from marionette_env.flat.heads import NetworkSizes, mlp
from marionette_env.flat.layout import Layout, Variable
from marionette_env.flat.model import Dice, Model, Scaling, Step
from marionette_env.flat.source import Source
from marionette_env.flat.spaces import StoredDiscrete

LOG_DEVIATIONS = (-9.0, 1.0)


class FirstModel(Model):
    can_terminate: Tensor  # 0 if the data has no termination

    def __init__(self, sizes: NetworkSizes, source: Source) -> None:
        variables, actions = (
            tuple(
                Variable(name=c.name, kind="continuous", columns=(at,)) for at, c in enumerate(own)
            )
            for own in (source.columns, source.action_columns)
        )
        super().__init__(Layout(variables=variables, actions=actions))
        size, self.action = source.observation_size, source.action
        acted = self.action.n if isinstance(self.action, StoredDiscrete) else self.action.size
        inputs, judging = size + acted, [sizes.judge_width] * 2
        # Each gives the change of the observation, and the logarithm of its own error's size.
        hidden = [sizes.width] * sizes.layers
        self.members = nn.ModuleList(mlp(inputs, hidden, 2 * size) for _ in range(sizes.members))
        self.reward_net, self.ending_net = mlp(inputs + size, judging, 1), mlp(inputs, judging, 1)
        self.actions, self.rewards = Scaling(acted), Scaling(1)
        self.register_buffer("can_terminate", torch.ones(()))

    def spans(self) -> Tensor:
        return self.observed_range.diff(dim=0)[0].clamp_min(1e-3)

    def begin(self, observations: Tensor, actions: Tensor, memory: Memory) -> Step:
        if isinstance(self.action, StoredDiscrete):
            known = self.action.start + torch.arange(self.action.n, device=actions.device)
            actions = (actions[:, None] == known).float()
        standard = self.observations(observations), self.actions(actions.reshape(len(actions), -1))
        return Step(observations, torch.cat(standard, 1), memory)

    def next_observation(self, step: Step, dice: Dice) -> tuple[Tensor, Tensor]:
        outputs = torch.stack([member(step.features) for member in self.members])
        changes, deviations = outputs.chunk(2, -1)
        change, varies = changes.mean(0), self.changes.scale > 0
        disagreement = ((changes - change).square().mean(0) * varies).mean(1).sqrt()
        if dice.temperature:
            noise = dice.temperature * dice.normal(change.shape[1])
            change = torch.addcmul(change, noise, deviations.mean(0).clamp(*LOG_DEVIATIONS).exp())
        following = step.observations + self.changes.restore(change)
        return following, disagreement / self.usual_disagreement

    def judge(
        self, step: Step, following: Tensor, terminated: Tensor, dice: Dice | None
    ) -> tuple[Tensor, Tensor]:
        read = [step.features, self.changes(following - step.observations)]
        reward = self.rewards.restore(self.reward_net(torch.cat(read, 1)))[:, 0]
        if dice:
            read = [self.observations(following), step.features[:, following.shape[1] :]]
            logits = self.ending_net(torch.cat(read, 1))[:, 0]
            terminated = terminated | (logits * self.can_terminate > 0)
        return reward, terminated
