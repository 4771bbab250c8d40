"""Tells the evaluation inside a training from the model's other work that updates nothing.

A call counts if it is named like an evaluation, and feeds no call that trains. So a teacher or a policy does not.
"""

from __future__ import annotations

import linecache
import re
from collections import Counter, deque
from typing import NamedTuple

from nbmonitor.instrument.feeding import Place, feeds
from nbmonitor.instrument.source_lines import line_at
from nbmonitor.recording.run_recorder import RunRecorder

# A bare `dev` is a device, and one in a longer name or in quotes is a data set.
NAMED_SO = re.compile(
    r"(?<![a-z])(val|valid[a-z]*|eval[a-z]*|test[a-z]*|dev(?=[_'\"])|(?<=_)dev|acc|accuracy|scores?)(?![a-z])", re.I
)
MAX_STACKS, MAX_UNREAD = 64, 1024  # bound the tables


def is_named_so(place: Place) -> bool:
    return bool(NAMED_SO.search(linecache.getline(*place)))


class Call(NamedTuple):
    """One of the model's that updates nothing."""

    callers: tuple[Place, ...]
    in_loader: bool = False  # on a batch of a loader that nothing is trained on, whose own times then count
    is_validation: bool = False  # by a trainer's own word


class _Note(NamedTuple):
    at: float
    updates: int
    call: Call
    seconds: float


class EvaluatingLines:
    def __init__(self, run: RunRecorder) -> None:
        self.run = run
        self._unread: deque[_Note] = deque(maxlen=MAX_UNREAD)
        self._seconds = Counter[Call]()
        self._times = Counter[Call]()
        self._updates = -1

    def saw(self, call: Call, weight_s: float) -> None:
        self._unread.append(_Note(self.run.clock(), self.run.updates, call, weight_s))

    def read_source(self, training: set[Place]) -> float | None:
        """On the polling thread. If there is news, returns the seconds of all that has proved to be evaluation.

        A sample counts once the run has gone on after it, with no gap.
        """
        run, has_news = self.run, False
        while self._unread and self._unread[0].at <= run.last_at:
            note = self._unread.popleft()
            if note.at >= run.resumed_at and (note.call in self._seconds or len(self._seconds) < MAX_STACKS):
                self._seconds[note.call] += note.seconds  # type: ignore[assignment]
                self._times[note.call] += note.updates != self._updates
                self._updates, has_news = note.updates, True
        return self._report(training) if has_news and training else None

    def _report(self, training: set[Place]) -> float:
        lines, loose_s, times = Counter[Place | None](), 0.0, 0
        for call, seconds in self._seconds.items():
            own = [place for place in call.callers if place not in training]
            named = list(filter(is_named_so, own))
            is_told_by_name = named and not any(feeds(place, training) for place in own)
            if call.is_validation or (own and (call.in_loader or is_told_by_name)):
                # The outermost call that is named so says more than a general callback around it.
                lines[named[-1] if named and named[-1] != own[0] else own[-1] if own else None] += seconds
                loose_s += seconds * (not call.in_loader)
                times += self._times[call]
        place = lines.most_common(1)[0][0] if lines else None
        self.run.work_described(
            evaluation=place and line_at(*place, "<module>"), evaluations=times, evaluated_s=loose_s
        )
        return sum(lines.values())
