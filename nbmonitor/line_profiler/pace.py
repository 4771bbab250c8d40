"""When samples are taken."""

from __future__ import annotations

import random
import time
from collections import deque
from enum import IntEnum

# The shortest is a common kernel's tick, which a timer on the CPU clock cannot beat. The others are judgements.
FASTEST_S, FASTEST_WHILE_HEALTHY_S, SLOWEST_S = 0.004, 0.025, 0.25
# A young run gets about so many samples for its age. The first figure puts a line's share within five points.
WHILE_SEARCHING, WHILE_HEALTHY = 600, 40
YOUNG_S = 10.0  # judgement: after this long the answer has settled, and samples become rare sooner
WORTH_SEARCHING = 0.15  # of recent samples: the share of the time from which a wait for data decides the verdict
# Judgements: blocked time under this share is not worth a close look, and so many samples tell what the share is.
HARDLY_BLOCKED, BLOCKED_AMONG = 0.05, 200
RARER = 8  # judgement: a thread that is hardly ever blocked is looked at this many times more rarely
RARER_IF_LINES_RUN = 3  # timed against a stopwatch: at twice this, a share could be off by 9 points after 2 s
# The most of the time that a sampler may take. Under a shallow stack, one was timed at up to 10%.
MOST_COST = 0.15

_chance = random.Random()  # our own, so that the user's random state stays as it is


class Interest(IntEnum):
    """What a listener makes of a sample."""

    NONE = 0  # it wants no more
    LOW = 1  # the model, or a wait that no line of this process is to blame for
    HIGH = 2  # a line that may hold up the training


class Cost:
    """The CPU time that one sampler takes for a sample. A median, since a collection can fall into any one of them."""

    def __init__(self) -> None:
        self._latest_s = deque([0.0] * 5, maxlen=5)
        self.usual_s = 0.0

    def add(self, cpu_s: float) -> None:
        self._latest_s.append(cpu_s)
        self.usual_s = sorted(self._latest_s)[2]


class Pace:
    """Rarely, until samples show that there is a line to find. Then often, and ever more rarely as the run ages."""

    def __init__(self, age_s: float) -> None:
        self._began_at = time.monotonic() - age_s
        self._samples = 0
        self._of_interest = 0.0  # the share of recent samples
        self._recent_s = self._blocked_of_interest_s = 0.0
        self.signal_cost, self.thread_cost = Cost(), Cost()

    def saw(self, interest: Interest, weight_s: float, was_blocked: bool) -> None:
        is_high, kept = interest is Interest.HIGH, 1 - 1 / BLOCKED_AMONG
        self._samples = min(25, self._samples + 1)
        self._of_interest += (is_high - self._of_interest) / max(4, self._samples)
        self._recent_s = kept * self._recent_s + weight_s
        self._blocked_of_interest_s = kept * self._blocked_of_interest_s + weight_s * (is_high and was_blocked)

    def slot_s(self) -> float:
        is_searching = self._of_interest >= WORTH_SEARCHING
        samples, least_s = (WHILE_SEARCHING, FASTEST_S) if is_searching else (WHILE_HEALTHY, FASTEST_WHILE_HEALTHY_S)
        age_s = time.monotonic() - self._began_at
        affordable_s = max(self.signal_cost.usual_s, self.thread_cost.usual_s) / MOST_COST
        return min(SLOWEST_S, max(least_s, affordable_s, age_s / samples * max(1.0, age_s / YOUNG_S)))

    def blocked_slot_s(self, blocked_share: float) -> float:
        """A look for blocked time takes the GIL from running code, so it keeps up only where a slow line blocks."""
        slow_lines_block = self._blocked_of_interest_s > HARDLY_BLOCKED * self._recent_s
        only_run = self._of_interest >= WORTH_SEARCHING and not slow_lines_block
        rarer = RARER if blocked_share < HARDLY_BLOCKED else RARER_IF_LINES_RUN if only_run else 1
        return min(SLOWEST_S, rarer * self.slot_s())


class Schedule:
    """Cuts one clock's time into slots, each sampled once at a random point.

    Points that follow a rule spread more evenly, but a loop with long calls falls into step with them.
    """

    def __init__(self, now: float, slot_s: float) -> None:
        self._slot_start, self._slot_s = now, slot_s
        self.due_at = now + _chance.random() * slot_s

    def advance(self, now: float, slot_s: float) -> float:
        """Moves on to the first sample point after `now`, and returns the time that the points before stand for."""
        passed_s = max(1, int((now - self._slot_start) / self._slot_s)) * self._slot_s
        self._slot_start += passed_s
        self._slot_s = slot_s
        while True:
            self.due_at = self._slot_start + _chance.random() * slot_s
            if self.due_at > now:
                return passed_s
            self._slot_start += slot_s
            passed_s += slot_s
