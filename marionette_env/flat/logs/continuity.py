"""The one check that every log passes: where its resets really are, whatever its flags say.

A reset is never kept as a step, a start is a real start, and a termination is never lost.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import binom

from marionette_env.flat.logs.log import Log, after, before, is_same, numbered, positions, spread
from marionette_env.flat.logs.moves import CHANCE, JUMP, Moves, look_like_starts, usual_distance
from marionette_env.wording import counted

AUTORESET_MODES = ("next_step", "same_step", "disabled")
AS_FLAGGED = "If the flags do mark every reset, each followed by a start, add --autoreset disabled"
INVERTED = (
    "terminals is 1 in the first row of most episodes, and play goes on after it. It must be 1 "
    "where an episode terminates, and not where it goes on"
)
NO_LIMIT_SEEN = (
    "The log has no timeouts, and its observations show no time limit. If the env has one, give "
    "--env."
)
LEAST_JUDGED_ROWS = 20
LONGEST_SOUGHT_LIMIT = 20_000  # steps


def with_true_ends(log: Log, time_limit: int | None, autoreset: str | None) -> Log:
    """The real steps, with a flag on just the last of each episode, or else a cut.

    ``time_limit`` is the env's, if it is known. ``autoreset`` settles what the data would.
    """
    reading = _Reading(log)
    if autoreset in (None, "next_step") and reading.flags_reset_rows(time_limit, autoreset):
        reading.move_all_flags_back()
        reading.drop_reset_rows(reading.flagged & ~log.cuts)
    elif autoreset == "next_step" or (autoreset is None and reading.has_reset_rows()):
        reading.drop_reset_rows(reading.flagged & ~log.cuts)
    elif autoreset == "same_step":
        reading.forget_resets(reading.flagged & ~reading.broken)
    elif autoreset is None:
        reading.place_flags()
    if autoreset != "disabled":
        reading.find_time_limits(time_limit)
        reading.find_other_resets()
        reading.refuse_overlong(time_limit)
    return reading.result()


class _Reading:
    """A log's flags while they are being corrected. Each array has one entry for each row."""

    def __init__(self, log: Log) -> None:
        self.shows_next = log.next_observations is not None
        self.log = log = log if self.shows_next else log.with_next_rows()
        assert log.next_observations is not None
        self.has_next = log.has_next.copy()
        self.terminals, self.timeouts = log.terminals.copy(), log.timeouts.copy()
        self.linked = self.has_next & ~log.cuts  # the next row's observation is its next one
        if self.shows_next:
            self.linked &= log.next_observations.each(is_same, log.next_rows)
        else:
            self.has_next &= ~log.flagged
        self.broken = ~self.linked & ~log.cuts
        self.dropped = np.zeros(len(log), bool)
        self.played_on = np.zeros(len(log), bool)  # terminations that no reset followed
        self._refuse_disorder()
        self.moves = Moves(log, self.linked)

    @property
    def flagged(self) -> np.ndarray:
        return self.terminals | self.timeouts

    @property
    def ends(self) -> np.ndarray:
        """The rows that a reset, or nothing, follows. A reset's own row counts as one."""
        flagged = self.timeouts | (self.terminals & ~self.played_on)
        return flagged | self.broken | self.log.cuts | self.dropped

    def has_reset_rows(self) -> bool:
        """Whether a row that is no step follows each end, as under Gymnasium's usual autoreset.
        Such a row has the final observation, no reward and no flag."""
        log, moves = self.log, self.moves
        rows = np.flatnonzero(self.flagged & ~log.cuts)
        if not len(rows) or self.broken[rows].any():
            return False
        if log.rewards[rows + 1].any() or self.flagged[rows + 1].any():
            return False
        others = log.rewards[~after(self.flagged)]
        if log.rewards[0] != 0 and np.mean(others == 0) ** len(rows) < CHANCE:
            return True
        if (offset := moves.offset_of_resets(rows)) is not None:
            return offset == 1
        if self.shows_next and not self.broken.any() and not moves.are_steps(rows):
            raise ValueError(
                "every episode's last next_observations is the observation of the row after it, "
                "so a vector env reset itself, but the data does not show in which step. Add "
                "--autoreset next_step for Gymnasium's default, or --autoreset same_step for SB3's"
            )
        return False

    def flags_reset_rows(self, time_limit: int | None, autoreset: str | None) -> bool:
        """Whether the flags are on those rows themselves, as where a flag is logged with the
        observation that it came with. An env that pays nothing at its end looks much the same."""
        log, rows = self.log, np.flatnonzero(self.flagged & ~after(self.log.cuts, True))
        if not len(rows) or self.broken[rows].any() or self.flagged[rows - 1].any():
            return False
        if log.rewards[rows].any() or not log.rewards[rows - 1].any():
            return False
        offset = self.moves.offset_of_resets(rows[~log.cuts[rows]])
        if offset or (offset is None and not log.rewards[rows[~log.cuts[rows]] + 1].any()):
            return False
        lengths = positions(self.flagged | log.cuts)[rows] + 1
        if (
            autoreset
            or (lengths - 1 == time_limit).any()
            or log.rewards[rows - 1][log.timeouts[rows]].any()
        ):
            return True
        if log.has_timeouts or (lengths == time_limit).any():
            return False
        raise ValueError(
            "no flagged row has a reward, so those may be no steps, but the rows in which a vector "
            f"env reset itself. If they are, add --autoreset next_step. {AS_FLAGGED}"
        )

    def move_all_flags_back(self) -> None:
        for name, flags in (("timeouts", self.timeouts), ("terminals", self.terminals)):
            self._shift(name, flags, flags.copy(), -1)

    def drop_reset_rows(self, ends: np.ndarray) -> None:
        self.has_next |= ends & self.linked
        self.dropped |= after(ends)
        self._note(ends, "Dropped {} in which the env only reset itself.", "row")

    def forget_resets(self, ends: np.ndarray) -> None:
        """Their next observation is the next episode's first. So then is a stream's last."""
        ends = ends | (self.flagged & self.log.cuts & ends.any())
        self._note(ends & self.has_next, "{} had a reset in place of a final observation.", "end")
        self.has_next &= ~ends

    def place_flags(self) -> None:
        """Move each kind of flag to the rows that the resets follow."""
        for name, flags in (("timeouts", self.timeouts), ("terminals", self.terminals)):
            own = flags & ~self.log.timeouts if name == "terminals" else flags.copy()
            rows = np.flatnonzero(own & ~after(own) & ~self.log.cuts)
            if shift := self.moves.offset_of_resets(rows):
                self._shift(name, flags, own, shift)
            else:
                self._judge_linked(name, flags, own & self.linked)
        lasts = self.flagged & self.log.cuts
        if (lasts == self.flagged).all() and self.moves.are_resets(np.flatnonzero(lasts)):
            self.forget_resets(lasts)
        if self.shows_next:  # an end that was moved may have met a start
            self.has_next &= ~(self.flagged & self.linked & ~self.log.flagged)

    def find_time_limits(self, time_limit: int | None) -> None:
        """In a log that shows none: jumps at a fixed number of steps into the episodes."""
        if self.timeouts.any() or (self.broken & ~self.flagged).any():
            return
        steps, is_open = positions(self.ends) + 1, ~self.ends
        if (steps[self.terminals] == time_limit).any():  # so its one flag is set at the limit too
            return
        limit = self._period_of_jumps(steps[is_open], self.moves.could_be_resets()[is_open])
        rows = np.flatnonzero(is_open & (steps % (limit or 1) == 0))
        like_starts = look_like_starts(self.log.observations, self._sure_starts(), rows + 1)
        if like_starts is not None and like_starts.sum() <= len(rows) / 2:
            limit = None
        is_envs = limit and time_limit and abs(limit - time_limit) <= 1
        if limit and not is_envs and not self.moves.jump_in_most_columns(rows):
            if time_limit is None and not self.shows_next:
                raise self._unflagged(rows, f"every {limit:,} steps")
            limit = None
        if not (limit := limit or time_limit):
            if not (self.shows_next or self.log.has_timeouts):
                self.log = self.log.noting(NO_LIMIT_SEEN)
            return
        resets = is_open & (steps % limit == 0)
        if (
            resets.any()
            and not self.broken.any()
            and not self.moves.are_steps(np.flatnonzero(resets))
        ):
            self.timeouts |= resets
            self.has_next &= ~resets
            self._note(resets, f"Found {{}} with no flag, every {limit:,} rows.", "reset")

    def find_other_resets(self) -> None:
        """Without next observations: single jumps of most columns at once."""
        if self.shows_next or self.log.lists_episodes:
            return
        ends = self.ends
        rows = np.flatnonzero(~ends & self.moves.are_far)
        episodes, lengths = numbered(ends), positions(ends)[ends] + 1
        is_full = self.timeouts[ends] & (lengths == lengths[self.timeouts[ends]].min(initial=2**30))
        if is_full[episodes[rows]].any():  # no reset restarted the clock, so the env itself jumps
            return
        like_starts = look_like_starts(self.log.observations, self._sure_starts(), rows + 1)
        rows = rows if like_starts is None else rows[like_starts]
        if not len(rows):
            return
        if like_starts is None or len(self.moves.columns) < 2:
            raise self._unflagged(rows, f"in {counted(len(rows), 'place')}")
        self.broken[rows], self.has_next[rows] = True, False
        self._note(self.broken, "Found {} with no flag.", "reset")

    def refuse_overlong(self, time_limit: int | None) -> None:
        """Without next observations, nothing vouches for an episode that outlasts the env's."""
        if time_limit and not (self.shows_next or self.log.lists_episodes):
            steps = positions(self.ends | self.terminals) + 1
            if (is_late := (steps > time_limit) & ~self.dropped).any():
                raise ValueError(
                    f"an episode goes on past the env's {time_limit:,} steps in "
                    f"{self.log.row_name(is_late.argmax())}, so a reset has no flag, or a buffer "
                    f"has wrapped around. Add next_observations. {AS_FLAGGED}"
                )

    def result(self) -> Log:
        ends = self.ends
        log = replace(
            self.log,
            has_next=self.has_next,
            terminals=self.terminals,
            timeouts=self.timeouts | (self.broken & ~self.terminals),
        )
        episodes = numbered(ends)
        terminations = np.cumsum(after(self.terminals & ~ends), dtype=np.int32)
        is_over = terminations > terminations[after(ends, True)][episodes]
        if (self.played_on & after(ends, True)).sum() > ends.sum() / 2:
            raise ValueError(INVERTED)
        unsure = np.flatnonzero(after(ends & ~self.flagged & ~self.dropped | log.cuts, True))
        like_starts = look_like_starts(log.observations, self._sure_starts(), unsure)
        midway = np.isin(episodes, [] if like_starts is None else episodes[unsure[~like_starts]])
        log = log.counting(is_over & ~self.dropped, "Dropped {} played after a termination.")
        log = log.counting(midway & ~self.dropped, "Dropped {} of episodes with no start.")
        return log.without(self.dropped | is_over | midway)

    def _shift(self, name: str, flags: np.ndarray, own: np.ndarray, shift: int) -> None:
        cuts = self.log.cuts
        if shift > 0:  # the next row is a step only if its own next observation is known
            self.drop_reset_rows(own & ~cuts & ~before(self.broken))
            own = own & before(self.broken)
        moved = after(own & ~cuts) if shift > 0 else before(own) & ~cuts
        flags[:] = flags & ~own | moved
        if not self.shows_next:
            self.has_next[:] = (self.has_next | own & ~cuts & ~self.flagged) & ~moved
        when = "late" if shift < 0 else "early"
        self._note(own, f"Moved {{}} of {name} that came a row {when}.", "flag")

    def _judge_linked(self, name: str, flags: np.ndarray, linked: np.ndarray) -> None:
        """Flags whose next observation is the next row's: a reset hides there, or none came."""
        seen, rows = self.log.observations, np.flatnonzero(linked)
        if starts := {seen[row + 1].tobytes() for row in spread(self._shown_resets(), 4096)}:
            # In an env with few states, an episode may end just where the next begins.
            linked[rows] = [seen[row + 1].tobytes() not in starts for row in rows]
            rows = np.flatnonzero(linked)
        if not self.moves.are_steps(np.flatnonzero(linked & ~after(linked))):
            if len(rows) > len(self._shown_resets()) / 2:
                self.forget_resets(linked)
            return
        is_reset = self.moves.sizes > self.moves.reset_size(rows) / JUMP
        going_on = linked & ~is_reset
        self.forget_resets(linked & is_reset)
        self.has_next |= going_on
        if name == "timeouts" and is_reset.any():
            flags &= ~going_on
            self._note(going_on, "Ignored {} that no reset followed.", "timeout")
        elif name == "terminals" and (is_reset.any() or (going_on & before(flags)).any()):
            self.played_on = going_on

    def _shown_resets(self) -> np.ndarray:
        return np.flatnonzero(self.broken & self.log.flagged & self.has_next)

    def _sure_starts(self) -> np.ndarray:
        """The rows that follow a flagged end, or the row of its reset."""
        vouched = self.ends & (self.flagged | self.dropped) & ~self.log.cuts
        return np.flatnonzero(after(vouched) & ~self.dropped)

    @staticmethod
    def _period_of_jumps(steps: np.ndarray, jumps: np.ndarray) -> int | None:
        """``steps`` is how far into its episode each move is."""
        if not jumps.any() or jumps.all():
            return None
        rate, moves, hits = jumps.mean(), np.bincount(steps), np.bincount(steps, jumps)
        periods = np.arange(2, min(len(moves), LONGEST_SOUGHT_LIMIT + 1))
        if not len(periods):
            return None
        tried, hit = np.array([(moves[::n].sum(), hits[::n].sum()) for n in periods]).T
        best = ((hit - rate * tried) / np.sqrt(tried.clip(1))).argmax()
        is_sure = (
            hit[best] > 0.3 * tried[best] and binom.sf(hit[best] - 1, tried[best], rate) < 1e-7
        )
        return int(periods[best]) if is_sure else None

    def _refuse_disorder(self) -> None:
        log, unflagged = self.log, ~self.log.flagged & ~self.log.cuts
        if (
            log.terminals.mean() > 0.6
            and (unflagged & before(unflagged)).sum() < unflagged.sum() / 2
        ):
            at_ends, between = (usual_distance(log, each) for each in (log.terminals, unflagged))
            if at_ends < between / 2:
                raise ValueError(INVERTED)
        if unflagged.sum() >= LEAST_JUDGED_ROWS and self.broken[unflagged].mean() > 0.6:
            raise ValueError(
                "in most rows, next_observations is not the observation of the next row, so its "
                "episodes cannot be found. Save the rows in the order of play"
            )
        truncated = log.timeouts & ~log.terminals
        in_a_row = truncated & before(truncated) & self.linked
        if in_a_row.sum() >= max(truncated.sum() / 3, 2) and unflagged.sum() > truncated.sum():
            raise ValueError(
                f"timeouts is 1 in rows that follow each other, as in "
                f"{log.row_name(in_a_row.argmax())}. If the rows of several envs take turns, save "
                "the arrays with the shape (steps, envs, ...)"
            )

    def _unflagged(self, rows: np.ndarray, where: str) -> ValueError:
        return ValueError(
            f"the observation jumps {where} with no flag, first after {self.log.row_name(rows[0])}"
            ", and the data does not show whether those are resets. Add timeouts that mark them, "
            f"or next_observations. An --env with a time limit helps too. {AS_FLAGGED}"
        )

    def _note(self, rows: np.ndarray, text: str, noun: str) -> None:
        self.log = self.log.counting(rows, text, noun)
