"""One pass over a loader: its batches, its samples and the depth of its queue."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import replace
from typing import Any

from nbmonitor.frameworks import passes
from nbmonitor.frameworks.pytorch.roster import stock_length
from nbmonitor.recording.meter import LoaderMeter, RunMeter
from nbmonitor.recording.records import Loader

QUEUE_EVERY_S = 0.005


class Pass(passes.Pass):
    """Kept on its iterator, so that nothing of ours holds the iterator and its workers alive."""

    def __init__(self, meter: RunMeter, loader: LoaderMeter, starts_workers: bool) -> None:
        super().__init__(meter, loader)
        self.starting = starts_workers
        self.token: int | None = None
        self.has_workers = bool(loader.loader.num_workers)
        self.queue_due_at = 0.0 if self.has_workers else float("inf")
        # An iterable data set's workers each end on a short batch, so those are counted one by one.
        self.rows = 0 if loader.loader.iterable else loader.loader.batch_size or 0
        self.quick_until, self.quick_batches = 0.0, 0  # how long, and how many, batches may be merely counted
        self.lent_skips = 0  # how many of those the idle timer had meant to skip
        self.waits, self.thread, self.quick_wait = meter.waits, 0, (loader, False, 0.0)
        self._depths: deque[tuple[int, int]] = deque(maxlen=loader.loader.queue_capacity or 1)
        self.tally.worker_starts += starts_workers

    def delivered(self, iterator: Any, batch: Any) -> None:
        tally = self.tally
        tally.batches += 1
        tally.samples += self.rows or passes.rows_of(batch) or 0
        if self.loader.loader.batch_bytes is None:
            self.loader.loader = weighed(self.loader.loader, batch)
        length = self.loader.loader.length
        if length is not None:
            left = self.loader.batches_left = length - iterator._num_yielded
            if left == 0 and self.rows and not iterator._drop_last:
                tally.samples -= -(stock_length(iterator._index_sampler.sampler) or 0) % self.rows

    def allow_quick(self, count: int, thread: int, now: float) -> None:
        until = self.meter.quick_until(now)
        self.quick_until = until if self.has_workers else min(until, self.loader.load_due_at)
        # Such a wait shows as unfinished only from then on, so that its own start need not be stored.
        self.quick_batches, self.thread, self.quick_wait = count, thread, (self.loader, False, self.quick_until)

    def read_queue(self, iterator: Any, now: float) -> None:
        """Notes how many batches were ready when the loop asked for one."""
        self.queue_due_at = now + QUEUE_EVERY_S
        depth = ready_batches(iterator)
        if depth is not None:
            depth = min(depth, self.loader.loader.queue_capacity or depth)
            self.tally.queue.add(depth)
            self._depths.append((self.tally.batches, depth))

    def exhausted(self) -> None:
        """Takes back what the workers' end markers added to the last depths, and the ask that found none."""
        super().exhausted()
        self.quick_batches = 0
        while self._depths:
            batches_then, depth = self._depths.pop()
            to_come = self.tally.batches - batches_then
            self.tally.queue.total -= max(0, depth - to_come)
            self.tally.queue.weight -= to_come == 0


def ready_batches(iterator: Any) -> int | None:
    queues = {id(queue): queue for queue in (iterator._data_queue, iterator._worker_result_queue)}
    try:
        queued = sum(queue.qsize() for queue in queues.values())
    except NotImplementedError:  # macOS
        return None
    held_back = sum(len(task) == 2 for task in iterator._task_info.values())
    return int(queued + held_back)


def weighed(loader: Loader, batch: Any) -> Loader:
    arrays = list(passes.arrays_in(batch))
    return replace(
        loader,
        batch_bytes=sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays),
        batch_tensors=len(arrays),
        batches_on_cuda=any(getattr(array, "is_cuda", False) for array in arrays),
    )
