"""What ``marionette learn`` does: from its arguments to a policy and a verdict."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from marionette_env import writing
from marionette_env.agents import flat_collection, runs
from marionette_env.agents.learning import folder as folders
from marionette_env.agents.learning.loop import Loop
from marionette_env.agents.learning.rounds import Rounds
from marionette_env.agents.runs import LearnRun
from marionette_env.agents.scoring import scores_in
from marionette_env.agents.training import findings_in
from marionette_env.checks import whole_number
from marionette_env.fitting.flat import pooling
from marionette_env.fitting.flat.survey import input_columns
from marionette_env.fitting.loop import CURVES_FOLDER
from marionette_env.flat import FlatRecording
from marionette_env.flat.known_reward import reward_function
from marionette_env.flat.real_env import RealEnv
from marionette_env.flat.rules import named_flat_rules
from marionette_env.isolation import isolated
from marionette_env.trust import Finding, return_findings, verdict_of, verdict_text
from marionette_env.wording import counted, significant

Folder = str | os.PathLike[str]
MODEL_EPISODES = 100
LEAST_COMPARED = 3  # real episodes


@dataclass
class Learned:
    """What ``learn`` gives. It is a policy, with SB3's ``predict``, and prints as a summary."""

    policy: Any  # as ``load_policy`` gives it
    folder: Path  # the run
    real_steps: int  # in all, with any before a resume
    seconds: float  # likewise
    real_returns: tuple[float, ...]  # of the whole episodes that the final policy has played
    model_return: float  # its mean return in the model
    findings: list[Finding]  # of the trust check

    @property
    def verdict(self) -> str:
        """On the model: "sound", "doubtful" or "unsound"."""
        return verdict_of(self.findings)

    @property
    def mean_return(self) -> float | None:
        """That of ``real_returns``, if there are any."""
        return fmean(self.real_returns) if self.real_returns else None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """For one of the env's observations, or a batch. Pass ``episode_start=True`` after a
        reset, since the policy may remember earlier steps."""
        return self.policy.predict(observation, state, episode_start, deterministic)

    def __str__(self) -> str:
        real = "not known, since no episode of the final check came to its end"
        if returns := self.real_returns:
            real = f"{significant(fmean(returns))} over {counted(len(returns), 'episode')}"
        return (
            f"Learned for {significant(self.seconds)} s. {self.folder} has the policy, the model "
            f"in {runs.WORLD_FOLDER}/, and the real steps in {runs.RECORDING_FOLDER}/.\n"
            f"Return in the model:    {significant(self.model_return)}\n"
            f"Return in the real env: {real}\n{verdict_text(self.findings)}"
        )


@isolated
def learn(
    env: Any,
    real_steps: int,
    out: Folder | None = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    start_from: Folder | Sequence[Folder] = (),
    seed: int | None = None,
    task: Any = None,
    rules: Any = None,
    inputs: Sequence[str | int] | None = None,
    preset: str | None = None,
    changes: Sequence[str] = (),
    allow_import: bool = False,
    after_round: Callable[[int, Any], object] = lambda steps, policy: None,
) -> Learned:
    """Learn a policy for ``env`` in at most ``real_steps`` of its steps.

    ``env`` is an id, an env, or a function that makes one. A run in ``out`` is resumed, and without
    ``out``, the run gets a new folder in ``runs``. ``start_from`` are recordings of the same env.
    ``task`` is a known reward, ``rules`` are those of a flat world, and ``inputs`` are the columns
    that no action changes. ``changes`` are those of ``--set``. ``after_round`` is called with the
    real steps so far, and the policy.
    """
    whole_number("real_steps", real_steps, 1, flat_collection.MAX_STEPS)
    with ExitStack() as stack:
        real = stack.enter_context(RealEnv.given(env, env_args))
        folder = folders.unused_folder(real.name) if out is None else Path(out)
        stack.enter_context(writing.locked(folder))
        stored, source = folders.stored_run(folder), real.source()
        folders.check_env(folder, source)

        columns = [inputs] if isinstance(inputs, str) else inputs
        model = {} if columns is None else {"inputs": columns}
        config = folders.choose_config(stored, preset, changes, model)
        rules = [rules] if isinstance(rules, str) or callable(rules) else rules
        known = {name: x for name, x in {"task": task, "rules": rules}.items() if x is not None}
        settings = runs.settings_for(stored, folder, known, allow_import)
        settings = replace(settings, world=str((folder / runs.WORLD_FOLDER).absolute()))
        # What these refuse should not wait for real steps.
        if settings.task is not None:
            reward_function(settings.task)
        named_flat_rules(settings.rules)
        input_columns(config.model, source)
        for name in config.model.kinds:
            source.column_indices(name)

        paths = [start_from] if isinstance(start_from, str | os.PathLike) else start_from
        given = [FlatRecording(each) for each in paths or (stored.start_from if stored else ())]
        for each in given:
            if each.folder.resolve() == (folder / runs.RECORDING_FOLDER).resolve():
                raise ValueError(
                    f"The run already uses {each.folder}. Leave it out of --start-from."
                )
            each.check_source(source)
        storable, unnamed = folders.storable(settings)
        wanted = LearnRun(
            seed=seed if seed is not None else stored.seed if stored else 0,
            env=storable,
            unnamed=unnamed,
            world_hash="",
            learn=config,
            start_from=folders.fingerprints(given),
        )
        rounds = Rounds(
            folder, folders.resumed(folder, stored, wanted), settings, wanted.start_from
        )
        earlier = [pooling.pooled_steps(pooling.in_order(given, []), source)] if given else []
        loop = Loop(real, rounds, earlier, real_steps, stack)
        print(
            f"{'Resuming' if stored else 'Learning in'} {folder}. Curves: {folder / CURVES_FOLDER}",
            file=sys.stderr,
        )
        try:
            with torch.random.fork_rng([]):
                loop.learn(after_round)
                loop.check()
        except BaseException as error:
            kept = counted(loop.recording.step_count(), "real step")
            error.add_note(f"{folder} holds {kept}. Learn into that folder again to resume.")
            raise
    return _result(rounds, loop.count.steps)


def _result(rounds: Rounds, real_steps: int) -> Learned:
    run, settings = rounds.run, replace(rounds.settings, device="cpu")
    scores = scores_in({"learned": "learned"}, rounds.policy, settings, MODEL_EPISODES, run.seed, 1)
    findings = findings_in(settings, scores) or []
    imagined, real = scores.by_place["learned"].mean_return, run.checked_returns
    # A known reward need not be the env's.
    if len(real) >= LEAST_COMPARED and not (settings.task or min(real) <= imagined <= max(real)):
        findings += return_findings(imagined, fmean(real), scores.random_return or 0)
    findings.sort(key=lambda each: each["level"] != "unsound")
    return Learned(rounds.policy, rounds.folder, real_steps, run.seconds, real, imagined, findings)
