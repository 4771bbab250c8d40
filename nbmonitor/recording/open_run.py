"""A run that is still going on: joins its meter's counts with the polled readings."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

from nbmonitor.recording import series
from nbmonitor.recording.meter import RunMeter
from nbmonitor.recording.records import Run
from nbmonitor.recording.series import Readings
from nbmonitor.recording.tally import Mean, Tally, since

RECENT_S = 15.0
PACE_S = 2.0


class OpenRun:
    def __init__(self, id: int, name: str, origin: float) -> None:
        self.meter = RunMeter(name)
        self._id = id
        self._origin = origin
        self._readings: dict[str, Mean] = {}
        # Readings taken since the run last moved on. They count only if it goes on after them.
        self._pending: dict[str, Mean] = {}
        self._history: deque[Tally] = deque([Tally()])

    def add(self, began: float, now: float, readings: Readings) -> Readings:
        """Takes one poll's readings, and returns what the run did in that time."""
        meter = self.meter
        if meter.started_at is None:
            return {}
        tally = meter.tally(now)
        added = since(tally, self._history[-1])
        span_s = now - max(began, meter.started_at)
        if added.between_s > 0 or added.warmup_s > 0:
            self._pending = {}
        else:
            for name, value in readings.items():
                if value is not None:
                    self._pending.setdefault(name, Mean()).add(value, span_s)
        if added.active_s > 0:
            self._keep_pending(min(1.0, added.active_s / max(span_s, 1e-9)))
        if added.elapsed_s > 0:
            self._history.append(replace(tally, readings=since(self._readings, None)))
            while len(self._history) > 2 and tally.active_s - self._history[1].active_s >= RECENT_S:
                self._history.popleft()
        return self._rates(added)

    def _keep_pending(self, share: float) -> None:
        for name, mean in self._pending.items():
            if mean.value is not None:
                self._readings.setdefault(name, Mean()).add(mean.value, mean.weight * share)
        self._pending = {}

    def _rates(self, added: Tally) -> Readings:
        if added.active_s <= 0:
            return {}
        loaders = self.meter.loader_records()
        rates = self._throughput()
        if added.loaders:
            stalled_s = sum(
                tally.wait.idle_s + tally.start.idle_s
                if self.meter.timed_gpu is not None
                else tally.wait.host_s + tally.start.host_s
                for name, tally in added.loaders.items()
                if not loaders[name].background
            )
            rates[series.STALL] = min(1.0, max(0.0, stalled_s / added.active_s))
        for name, tally in added.loaders.items():
            if tally.batches or tally.wait.host_s > 0:
                wait_ms = 1000 * max(0.0, tally.wait.host_s) / max(1, tally.batches)
                rates[series.of_loader(name, series.LOADER_WAIT)] = wait_ms
            depth, capacity = tally.queue.value, loaders[name].queue_capacity
            if depth is not None and capacity:
                rates[series.of_loader(name, series.LOADER_QUEUE)] = max(0.0, 100 * depth / capacity)
        return rates

    def _throughput(self) -> Readings:
        """Over a few polls: one may hold just two or three steps, and the chart would zigzag."""
        now = self._history[-1]
        then = next((t for t in reversed(self._history) if now.active_s - t.active_s >= PACE_S), self._history[0])
        span_s = now.active_s - then.active_s
        if span_s < PACE_S / 4:
            return {}
        steps = now.updates - then.updates or now.forwards - then.forwards
        samples = max(0, now.samples - then.samples) / span_s if now.samples else None
        return {series.STEPS: steps / span_s, series.SAMPLES: samples}

    def record(self, now: float | None) -> Run | None:
        """The run so far, or with no `now`, as it ended. None if it has had no batch or step."""
        meter = self.meter
        if meter.started_at is None:
            return None
        total = replace(meter.tally(now), readings=since(self._readings, None))
        in_pass = [(name, left) for name, loader in list(meter.loaders.items()) if (left := loader.batches_left)]
        return Run(
            id=self._id,
            name=meter.name,
            start_s=meter.started_at - self._origin,
            total=total,
            recent=None if now is None else since(total, self._history[0]),
            loaders=meter.loader_records(),
            models=meter.models,
            timed_gpu=meter.timed_gpu,
            compiled=meter.compiled,
            sites=dict(meter.sites),
            no_lines=meter.no_lines,
            batches_left=in_pass[0] if in_pass and now is not None else None,
            device_error=meter.device_error,
        )
