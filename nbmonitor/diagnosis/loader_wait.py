"""What one loader cost the device, and what its own times say of why."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from nbmonitor.diagnosis.lines import LineCost
from nbmonitor.diagnosis.results import Finding, Speedup
from nbmonitor.recording.records import Loader
from nbmonitor.recording.tally import LoaderTally

FULL_QUEUE = 0.75  # a judgement: the share of their queue that workers keep filled when nothing waits for them


@dataclass(frozen=True)
class LoaderWait:
    loader: Loader
    tally: LoaderTally
    data_s: float
    start_s: float
    lines: list[LineCost]

    @property
    def waits_for_sampler(self) -> bool:
        return sum(line.share for line in self.lines if line.site.kind == "sampler") >= 0.5

    @property
    def has_full_queue(self) -> bool:
        """Where loading is uneven, it also fills up behind the one batch that is late."""
        ready, room = self.tally.queue.value, self.loader.queue_capacity
        return bool(ready and room and ready >= FULL_QUEUE * room) and not self.holds_back_batches

    @property
    def load_deviation_s(self) -> float:
        """From batch to batch. A slow phase, such as a first epoch from a cold disk, is no unevenness."""
        load, count = self.tally.load, max(1, self.tally.load.batches)
        overall = max(0.0, load.wall_squares / count - (load.wall_s / count) ** 2)
        return math.sqrt(min(overall, load.jump_squares / 2 / count) if load.jump_squares else overall)

    @property
    def holds_back_batches(self) -> bool:
        """Whether the slow batches are slow enough to explain much of the wait."""
        return self.load_deviation_s >= max(self.load_s, self.tally.wait.host_s / max(1, self.tally.batches))

    @property
    def use_s(self) -> float:
        return self.tally.step_s / max(1, self.tally.batches)

    @property
    def load_s(self) -> float:
        """The one figure for how long a batch takes to load, wherever that is done."""
        load = self.tally.usual_load
        if self.loader.num_workers and load.batches > 0 and not self.waits_for_sampler:
            return load.wall_s / load.batches
        return self.tally.wait.host_s / max(1, self.tally.batches)

    @property
    def total_s(self) -> float:
        return self.data_s + self.start_s

    @property
    def restarts_s(self) -> float:
        """The part of `start_s` that workers which stay would not need. They still load each pass's first batch."""
        starts, load = self.tally.worker_starts, self.tally.usual_load
        if self.loader.persistent_workers or starts < 2:
            return 0.0
        first_batch_s = load.wall_s / load.batches if load.batches > 0 else 0.0
        return max(0.0, self.start_s / starts - first_batch_s) * (starts - 1)

    def finding(self, title: str, evidence: str, fix: str, speedup: Speedup, **more: Any) -> Finding:
        """One way to shorten the wait for this loader."""
        more = {"severity": "warning", "cause": f"waiting for {self.loader.name}"} | more
        title = title.replace("the ", "The ", 1) if title.startswith("the ") else title  # a variable keeps its case
        return Finding(title=title, evidence=evidence, fix=fix, loader=self.loader.name, speedup=speedup, **more)
