"""Steady growth towards a limit, as against a warm-up, a cache that levels off or one step up."""

from __future__ import annotations

import bisect
import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.results import Severity
from nbmonitor.recording.records import Recording, Run
from nbmonitor.recording.timeline import Point

# All of these are judgements, of what is enough to tell a leak from noise, and soon enough to matter.
SLICES, SHORTEST_S = 6, 6.0  # the time watched is cut into this many slices, and must be this long
HORIZONS_S = (float("inf"), 1800.0, 300.0, 40.0)  # the stretches tried, so that a leak that starts late is found
REACH, FURTHEST_S = 300, 24 * 3600.0  # growth is projected this many times as far as it was watched, up to a day
LEAST_BYTES = 32 * 2**20  # less growth is noise
URGENT_S = 1800.0  # with less time left, it is critical
SAFE_MARGIN = 1.5  # a single pass is safe if the room would last for this many times what is left of it


@dataclass(frozen=True)
class Growth:
    per_s: float
    since_s: float
    left_s: float

    @property
    def rate(self) -> str:
        return f"{words.size(60 * self.per_s)} a minute"

    def forecast(self, subject: str, run: Run | None) -> tuple[Severity, str]:
        """A finding's severity and title. Without a run, the growth is that of a cell which is still at work."""
        left = words.duration(self.left_s)
        if run and not run.live:
            title = f"At this rate, {subject} would have been full after another {left}"
            return "info" if run.loads_data_once and not run.device_error else "warning", title
        title = f"At this rate, {subject} will be full in about {left}"
        if run and run.loads_data_once and run.pass_left_s is not None and SAFE_MARGIN * run.pass_left_s < self.left_s:
            return "info", f"{title}, but this pass should end in {words.duration(run.pass_left_s)}"
        return "critical" if self.left_s < URGENT_S else "warning", title


def between(points: Sequence[Point], start_s: float, end_s: float) -> Sequence[Point]:
    first = bisect.bisect_right(points, start_s, key=lambda point: point.end_s)
    return points[first : bisect.bisect_left(points, end_s, key=lambda point: point.start_s)]


def after_training(recording: Recording) -> Sequence[Point]:
    """The readings that belong to no run."""
    return between(recording.points, recording.training_ended_s, float("inf"))


def of_current_cell(recording: Recording) -> Sequence[Point]:
    """Those of them that no finished cell accounts for. What such a cell has loaded grows no further."""
    ended_s = next((run.end_s for run in reversed(recording.runs) if not run.live), 0.0)
    return between(after_training(recording), ended_s, float("inf")) if recording.running else ()


def last(points: Sequence[Point], name: str) -> float | None:
    return next((point.values[name].mean for point in reversed(points) if name in point.values), None)


def mean_share(points: Sequence[Point], name: str) -> float | None:
    """Of a series in percent."""
    spreads, seconds = (point.values[name] for point in points if name in point.values), seconds_read(points, name)
    return sum(spread.mean * spread.weight_s for spread in spreads) / seconds / 100 if seconds else None


def seconds_read(points: Sequence[Point], name: str) -> float:
    return sum(point.values[name].weight_s for point in points if name in point.values)


def rise(points: Sequence[Point], name: str, since_s: float) -> float:
    values = [point.values[name].mean for point in points if point.end_s >= since_s and name in point.values]
    return values[-1] - values[0] if values else 0.0


def growth(points: Sequence[Point], name: str, room_bytes: float, reach: float = REACH) -> Growth | None:
    """If that series climbs steadily, and at that rate fills `room_bytes` soon enough to matter."""
    if len(points) < SLICES:
        return None
    whole_s = points[-1].end_s - points[0].start_s
    for watched_s in dict.fromkeys(min(horizon_s, whole_s) for horizon_s in HORIZONS_S):
        since_s = points[-1].end_s - watched_s
        least = max(LEAST_BYTES, room_bytes / reach, room_bytes * watched_s / FURTHEST_S)
        window = between(points, since_s, float("inf"))
        if watched_s >= SHORTEST_S and (per_s := _steady_rate(window, name, since_s, watched_s, least)):
            return Growth(per_s, since_s, max(0.0, room_bytes) / per_s)
    return None


def _steady_rate(points: Sequence[Point], name: str, since_s: float, watched_s: float, least: float) -> float | None:
    first, latest = points[0].values.get(name), points[-1].values.get(name)
    if first and latest and latest.high - first.low < least / 4:  # nearly always, and nearly free
        return None
    slices: list[list[float]] = [[] for _ in range(SLICES)]
    for point in points:
        if name in point.values:
            middle_s = max(0.0, (point.start_s + point.end_s) / 2 - since_s)
            slices[min(SLICES - 1, int(SLICES * middle_s / watched_s))].append(point.values[name].mean)
    if not all(slices):
        return None
    # The first slice may hold a warm-up.
    rises = [later - earlier for earlier, later in itertools.pairwise(map(statistics.fmean, slices[1:]))]
    usual = statistics.median(rises)
    steady = min(rises) > 0.35 * usual and rises[-1] > 0.6 * min(rises[0], usual * 1.2)
    slowing = all(later < 0.92 * earlier for earlier, later in itertools.pairwise(rises))
    if usual * SLICES < least or not steady or slowing:
        return None
    return usual * SLICES / watched_s
