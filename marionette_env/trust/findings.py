"""From the trust check's figures to findings, each with a column and a remedy, and a verdict."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypedDict

from marionette_env.flat import FlatWorld
from marionette_env.flat.spaces import Column
from marionette_env.flat.survey import FEW_EXCEPTIONS, ActionUse, Survey
from marionette_env.wording import counted, percent, significant

Level = Literal["doubtful", "unsound"]
Figures = dict[str, Any]

# Each pair has the value from which a figure is doubtful, and that from which it is unsound.
CHECKED_STEPS = (200, 30)
SKILL = (-0.15, -0.5)
COVERAGE, FAR_COVERAGE = (0.75, 0.5), (0.6, 0.3)  # of an interval that should hold 90%
DISAGREEMENT = (0.06, 0.3)  # in standard deviations of a step's change
HISTORY_SHARE = (0.0, 0.25)  # of a squared error
EXCEPTIONS = (FEW_EXCEPTIONS, 0.05)
OFF_DATA = (0.3, 0.6)  # of a policy's steps; by its calibration, the data's own have 0.1
NEARLY_EXACT = 0.8  # a skill from which it hardly matters whether the noise is right
LEAST_RANGE = 0.6  # of an action's space
LEAST_EFFECT = 0.02  # standard deviations
LEAST_REWARD_EVENTS = 10
LEAST_EXPLAINED = 0.15  # of the variance of the reward or the ending
LEAST_EVENTS = 5  # held-out steps, that such a variance must come from
SIGNIFICANT, LARGE = 4.0, 0.25  # standard errors, and a share of what is compared

MORE_DATA = "Record more steps, and fit again."
VARY = "Record with noise on the actions, or with some random ones, and fit again."
REACH = (
    "If the env has a goal, the data never reaches it. Record a policy that does, or give the "
    "reward with --task."
)
HIDDEN = (
    "Check any --kinds and --inputs, or record more steps. If the env has hidden state, add it to "
    "the observation."
)
RECORD_POLICY = (
    "Record steps where it goes, and fit a new world to both recordings. In a Gymnasium env, "
    "`marionette record --env ENV --players RUN` does that."
)


class Finding(TypedDict):
    level: Level
    column: str  # of the observation or the action, or "reward", "termination", "return" or "all"
    problem: str
    remedy: str


def verdict_of(findings: Sequence[Finding]) -> str:
    levels = {each["level"] for each in findings}
    return next((level for level in ("unsound", "doubtful") if level in levels), "sound")


def model_findings(figures: Figures, world: FlatWorld) -> list[Finding]:
    """The worst first."""
    found = [*_of_amount(figures, world), *_of_outcomes(figures), *_of_effects(figures)]
    for column in figures["columns"]:  # its first fault says enough
        found += [*_of_column(column, figures["horizon"])][:1]
    if world.survey:
        found += _of_survey(world.survey, figures, world)
    else:
        problem = "Release 0.2.0 fitted this model. It has no history, and misses rare rewards."
        found.append(_finding("doubtful", "all", problem, "Fit the recordings again."))
    return sorted(found, key=lambda each: each["level"] != "unsound")


def policy_findings(off_data: float, column: str | None) -> list[Finding]:
    """From the share of a policy's steps in the model that are unlike the data's."""
    problem = f"The policy has left the data in {percent(off_data)} of its steps."
    return [*_graded(off_data, OFF_DATA, column or "all", problem, RECORD_POLICY)]


def goal_findings(
    outside: tuple[str, float, float, float] | None, is_constant: bool
) -> list[Finding]:
    """``outside`` is a column, the value that a known reward asks of it, and its logged range."""
    remedy = "Log the machine where the goal is, or choose a goal that the log shows."
    if outside:
        problem = "The reward is highest where it is about {}, but the log only goes from {} to {}."
        problem = problem.format(*(significant(each) for each in outside[1:]))
        problem += " So the policy cannot be trusted to get there, or to stay."
        return [_finding("unsound", outside[0], problem, remedy)]
    problem = "Your reward is the same in every step of the log."
    return [_finding("unsound", "reward", problem, remedy)] * is_constant


def return_findings(model: float, real: float, at_random: float) -> list[Finding]:
    """From a policy's returns in the model and in the real env, which are known to differ."""
    if abs(model - real) <= LARGE * abs(real - at_random):
        return []
    problem = f"It is {significant(model)} in the model, but {significant(real)} in the real env."
    level: Level = "unsound" if model > real else "doubtful"
    return [_finding(level, "return", problem, RECORD_POLICY)]


def _finding(level: Level, column: str, problem: str, remedy: str) -> Finding:
    return {"level": level, "column": column, "problem": problem, "remedy": remedy}


def _graded(value: float, limits: tuple[float, float], *words: str) -> Iterator[Finding]:
    worse = math.copysign(1, limits[1] - limits[0])
    if worse * value > worse * limits[0]:
        yield _finding("unsound" if worse * value > worse * limits[1] else "doubtful", *words)


def _of_amount(figures: Figures, world: FlatWorld) -> Iterator[Finding]:
    steps = figures["checked_steps"]
    problem = f"Only {counted(steps, 'step')} could be checked, which is too few to find faults."
    yield from _graded(steps, CHECKED_STEPS, "all", problem, MORE_DATA)
    judged = [each for each in figures["columns"] if each["one_step"]["skill"] is not None]
    worst = min(judged, key=lambda each: each["one_step"]["skill"], default={"name": "all"})
    spread = float(world.model.usual_disagreement)
    problem = (
        f"In one step of ten, the model's networks disagree by {percent(spread)} of the standard "
        "deviation of a change, so the data does not settle what happens."
    )
    yield from _graded(spread, DISAGREEMENT, worst["name"], problem, MORE_DATA)
    if (share := figures["uncertain_at_random"]) > OFF_DATA[1]:
        problem = f"Random actions leave the data in {percent(share)} of their steps."
        yield _finding("doubtful", "all", problem, VARY)


def _of_column(column: Figures, horizon: int) -> Iterator[Finding]:
    for key, steps, limits in (("one_step", 1, COVERAGE), ("at_horizon", horizon, FAR_COVERAGE)):
        skill, coverage = column[key]["skill"], column[key]["coverage"]
        if skill is None or skill > NEARLY_EXACT:
            continue
        ahead = f"{counted(steps, 'step')} ahead"
        problem = f"{ahead}, the model's 90% interval holds only {percent(coverage)} of the values."
        yield from _graded(coverage, limits, column["name"], problem, HIDDEN)
        # Without its feedback, even the real env would drift from a controller's recorded run.
        at_best = skill + 2 * column[key]["skill_error"]
        worst = SKILL[1] if steps == 1 else -math.inf
        problem = f"{ahead}, the model errs by {percent(-skill)} more than a simple guess."
        yield from _graded(at_best, (SKILL[0], worst), column["name"], problem, HIDDEN)


def _differs(pair: Figures, unit: float) -> bool:
    gap = abs(pair["model_mean"] - pair["recorded_mean"])
    return gap > SIGNIFICANT * pair["standard_error"] and gap > LARGE * unit


def _compared(pair: Figures) -> str:
    means = (significant(pair[key]) for key in ("model_mean", "recorded_mean"))
    return "{} in the model, and {} in the data.".format(*means)


def _of_outcomes(figures: Figures) -> Iterator[Finding]:
    reward, ending, replay = figures["reward"], figures["ending"], figures["replay"]
    if _differs(reward, reward["recorded_deviation"] or abs(reward["recorded_mean"]) or math.inf):
        remedy = "Record more steps, or give the reward with --task."
        yield _finding("unsound", "reward", f"The mean reward is {_compared(reward)}", remedy)
    if _differs(ending, max(ending["recorded_mean"], 1 / figures["checked_steps"])):
        remedy = "Record more episodes, or state the limits with the rule terminate_outside."
        problem = f"The chance that a step terminates is {_compared(ending)}"
        yield _finding("unsound", "termination", problem, remedy)
    remedy = (
        "If it is mostly chance, that is no fault. If not, its cause is hidden or too intricate: "
        "add the cause to the observation, or state it with --task or a rule."
    )
    for column, own in (("reward", reward), ("termination", ending)):
        if own["events"] >= LEAST_EVENTS and own["skill"] < LEAST_EXPLAINED:
            problem = f"The model explains only {max(own['skill'], 0):.0%} of its variance."
            yield _finding("doubtful", column, problem, remedy)
    remedy = (
        "If the recorded policy balanced an unstable system, its actions alone cannot repeat that. "
        "Check a trained policy in the real env. Otherwise, record more steps."
    )
    for key, column in (("return", "reward"), ("length", "termination")):
        own = replay[key]
        if _differs(own, max(own["recorded_deviation"], abs(own["recorded_mean"]) / 2)):
            problem = f"Under the recorded actions, an episode's {key} is {_compared(own)}"
            yield _finding("doubtful", column, problem, remedy)


def _of_effects(figures: Figures) -> Iterator[Finding]:
    effects, unit = figures["effects"], figures["reward"]["recorded_deviation"]
    moves = any(max(each["size"]) > LEAST_EFFECT for each in effects)
    pays = any(each["reward_size"] > LEAST_EFFECT * unit for each in effects)
    if effects and not (moves or pays):
        problem = "In the model, no action changes any column or the reward."
        remedy = "Record larger actions, and hold each for several steps."
        yield _finding("unsound", effects[0]["action"], problem, remedy)


def _of_survey(survey: Survey, figures: Figures, world: FlatWorld) -> Iterator[Finding]:
    layout = world.model.layout
    if survey.trained_share < 1:
        problem = f"The fit took only {percent(survey.trained_share)} of the preset's least_steps."
        yield _finding("doubtful", "all", problem, "Run it again with no --steps or --minutes.")
    if survey.useful_history and layout.history < survey.useful_history[0]:
        steps, column, share = survey.useful_history
        problem = (
            f"The last {counted(steps, 'step')} would remove {percent(share)} of its squared "
            f"error, but the model reads {layout.history}."
        )
        limits = (HISTORY_SHARE[0], 1.0) if layout.history else HISTORY_SHARE
        yield from _graded(share, limits, column, problem, "Fit again without setting history.")
    for action, use in zip(world.source.action_columns, survey.actions, strict=True):
        yield from _of_action(action, use)
    if not world.source.has_reward:
        return
    if not survey.reward_events and not (layout.terminates and survey.mean_return):
        yield _finding("unsound", "reward", "The reward is the same in every step.", REACH)
    elif 0 < survey.reward_events < LEAST_REWARD_EVENTS:
        few = counted(round(survey.reward_events), "step")
        problem = f"Nearly all that the data shows of the reward comes from about {few}."
        yield _finding("doubtful", "reward", problem, "Record more episodes with such steps.")
    elif not (figures["reward_needs_state"] or layout.terminates):
        problem = "The reward depends only on the action, and no episode terminates."
        yield _finding("doubtful", "reward", problem, REACH)


def _of_action(action: Column, use: ActionUse) -> Iterator[Finding]:
    if action.low == action.high:
        return
    if use.low == use.high:
        yield _finding("unsound", action.name, f"It is {use.low:g} in every step.", VARY)
        return
    problem = (
        f"It follows from the state in {percent(1 - use.exceptions)} of the steps, so its effect "
        "cannot be told from the controller's habits."
    )
    remedy = f"{VARY} Name any columns that no action changes with --inputs."
    yield from _graded(use.exceptions, EXCEPTIONS, action.name, problem, remedy)
    if use.missing:
        listed = ", ".join(f"{each:g}" for each in use.missing[:8]) + " or others" * (
            len(use.missing) > 8
        )
        problem = f"It is never {listed}, so the model can only guess what that does."
        remedy = "`train` leaves such actions out. To use them, record some, and fit again."
        yield _finding("doubtful", action.name, problem, remedy)
    elif use.high - use.low < LEAST_RANGE * (action.high - action.low) < math.inf:
        problem = (
            f"It lies from {significant(use.low)} to {significant(use.high)}, but its space goes "
            f"from {action.low:g} to {action.high:g}."
        )
        yield _finding("doubtful", action.name, problem, "Record its whole range, and fit again.")
