"""The recent past of a run that is going on: copies of its counters, joined with the polled readings."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from itertools import pairwise

from nbmonitor.recording import series
from nbmonitor.recording.pauses import Pauses
from nbmonitor.recording.records import LONG_CELL_S, Run
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.series import Readings
from nbmonitor.recording.tally import Mean, Tally, since

# Judgement: how far back a live verdict looks. It is further in an older run, whose lines are sampled more rarely.
SHORTEST_RECENT_S, LONGEST_RECENT_S = 15.0, 30.0
# Judgement: throughput is charted over at least so long and so many steps, since one poll may hold few or none.
PACE_S, PACE_STEPS = 2.0, 4
# From NVML's documentation: utilisation is about up to this long, so at first it tells of the time before the run.
UTILISATION_WINDOW_S = 1.0
LONG_FIRST_WAIT_S = 0.5  # a judgement: the start of a first wait says little about its length


def keep_recent(history: deque[Tally]) -> None:
    active_s = history[-1].active_s
    recent_s = min(LONGEST_RECENT_S, max(SHORTEST_RECENT_S, active_s / 2))
    while len(history) > 2 and active_s - history[1].active_s >= recent_s:
        history.popleft()


def _steps(tally: Tally) -> int:
    return tally.updates or tally.forwards or tally.batches


class RunHistory:
    def __init__(self, id: int, run: RunRecorder, origin: float) -> None:
        self.run = run
        self.id = id
        self.pauses = Pauses()
        self._origin = origin
        self._readings: dict[str, Mean] = {}
        # Readings taken since the run last moved on. They count only if it goes on after them.
        self._pending: dict[str, Mean] = {}
        self._history: deque[Tally] = deque([Tally()])
        self._standing: dict[str, tuple[float | None, float]] = {}
        self._finished: dict[str, tuple[float, int]] = {}  # each loader's whole waits, as of the last poll

    def add(self, began: float, now: float, readings: Readings) -> Readings:
        """Takes one poll's readings, and returns what the run did in that time."""
        run = self.run
        if run.started_at is None:
            return {}
        tally = run.tally(now)
        added = since(tally, self._history[-1])
        span_s = now - max(began, run.started_at)
        is_settled = now - max(run.started_at, run.resumed_at) >= UTILISATION_WINDOW_S
        has_paused = added.between_s > 0 or added.warmup_s > 0
        if has_paused:
            self._pending = {}
        else:
            if added.active_s > 0:
                self._keep_pending()
            still_s = max(0.0, now - run.started_at - tally.elapsed_s)
            pending_s = still_s if still_s < span_s / 2 else span_s  # or it tells mostly of what may prove a pause
            for name, value in readings.items():
                if value is not None and (is_settled or not name.endswith(series.GPU_UTIL)):
                    self._readings.setdefault(name, Mean()).add(value, span_s - pending_s)
                    self._pending.setdefault(name, Mean()).add(value, pending_s)
        if (has_paused or not is_settled) and added.active_s > 0:
            # From the totals, since a wait's idle time may be read only in a later poll.
            idle_s = self._stalled_s(tally, True) - self._stalled_s(self._history[-1], True)
            self._readings.setdefault(series.UNREAD_STALL, Mean()).add(idle_s / added.active_s, added.active_s)
        if added.elapsed_s > 0:
            tally.readings = self._copied_readings()
            self._history.append(tally)
            keep_recent(self._history)
        return self._held(self._rates(added), now, tally)

    def _copied_readings(self) -> dict[str, Mean]:
        return {name: Mean(mean.total, mean.weight) for name, mean in self._readings.items()}

    def _held(self, rates: Readings, now: float, tally: Tally) -> Readings:
        """A step may span several polls. Its rates stand until the next is due, or a chart would have only dots."""
        step_s = tally.active_s / max(1, tally.batches, tally.updates or tally.forwards)
        standing = {name: entry for name, entry in self._standing.items() if now - entry[1] < 2 * step_s}
        self._standing = standing | {name: (value, now) for name, value in rates.items()}
        return {name: value for name, (value, _) in self._standing.items()}

    def _keep_pending(self) -> None:
        for name, mean in self._pending.items():
            if mean.value is not None:
                self._readings.setdefault(name, Mean()).add(mean.value, mean.weight)
        self._pending = {}

    def _rates(self, added: Tally) -> Readings:
        if added.active_s <= 0:
            return {}
        rates, loaders = self._throughput(), self.run.loaders()
        if added.loaders:
            rates[series.STALL] = min(1.0, max(0.0, self._stalled_s(added, self.run.times_idle) / added.active_s))
        for name, tally in added.loaders.items():
            if (wait_s := self._wait_s(name)) is not None:
                rates[series.of_loader(name, series.LOADER_WAIT)] = 1000 * wait_s
            depth, capacity = tally.queue.value, loaders[name].queue_capacity
            if depth is not None and capacity:
                rates[series.of_loader(name, series.LOADER_QUEUE)] = max(0.0, 100 * depth / capacity)
        return rates

    def _stalled_s(self, tally: Tally, idle_timed: bool) -> float:
        loaders = self.run.loaders()
        return sum(each.stalled_s(idle_timed) for name, each in tally.loaders.items() if not loaders[name].background)

    def _wait_s(self, name: str) -> float | None:
        """The mean of the waits that ended since the last poll, or else the length of one that goes on."""
        before = self._finished.get(name, (0.0, 0))
        waited_s, batches = self._finished[name] = self.run.finished_waits(name)
        if batches > before[1]:
            return (waited_s - before[0]) / (batches - before[1])
        going_on_s = self._history[-1].loaders[name].wait.host_s - waited_s
        return going_on_s if going_on_s > (waited_s / batches if batches else LONG_FIRST_WAIT_S) else None

    def _throughput(self) -> Readings:
        """From one poll that found a new step to another, so that a rate never depends on a part of a step."""
        history = self._history
        moved = [later for earlier, later in pairwise(history) if _steps(later) > _steps(earlier)]
        if not moved:
            return {}
        now = moved[-1]
        far_enough = (t for t in moved if now.active_s - t.active_s >= PACE_S and _steps(now) - _steps(t) >= PACE_STEPS)
        *_, then = history[0], *far_enough
        span_s = now.active_s - then.active_s
        if span_s < PACE_S / 4:
            return {}
        steps = now.updates - then.updates or now.forwards - then.forwards
        samples = max(0, now.samples - then.samples) / span_s if now.samples else None
        return {series.STEPS: steps / span_s, series.SAMPLES: samples}

    def record(self, now: float | None) -> Run | None:
        """The run so far, or with no `now`, as it ended. None if it has had no batch or step, and was short."""
        run, ended_at = self.run, self.run.clock() if now is None else now
        if (started_at := run.started_at) is not None:
            total = run.tally(now)
            total.readings = self._copied_readings()
        elif self.pauses.own_s >= LONG_CELL_S:
            started_at, total = run.opened_at, Tally(ended_at - run.opened_at, between_s=ended_at - run.opened_at)
        else:
            return None
        recent = None if now is None else since(total, self._history[0])
        return replace(
            run.record(self.id, started_at - self._origin, total, recent),
            closing_s=max(0.0, ended_at - started_at - total.elapsed_s) if run.in_cell else None,
            paused_lines=self.pauses.lines(run.last_at, run.between_s),
        )
