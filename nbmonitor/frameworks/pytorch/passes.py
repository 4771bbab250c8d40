"""One pass over a loader: its batches, its samples and the depth of its queue."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from nbmonitor.frameworks.pytorch.roster import stock_length
from nbmonitor.recording.meter import LoaderMeter, RunMeter

QUEUE_EVERY_S = 0.005


class Pass:
    """Kept on its iterator, so that nothing of ours holds the iterator and its workers alive."""

    __slots__ = ("_depths", "_rows", "between_s", "loader", "meter", "queue_due_at", "starting", "tally")

    def __init__(self, meter: RunMeter, loader: LoaderMeter, starts_workers: bool) -> None:
        self.meter = meter
        self.loader = loader
        self.tally = loader.tally
        self.starting = starts_workers
        self.between_s: float | None = None  # the run's, as of this pass's last batch
        self.queue_due_at = 0.0 if loader.loader.num_workers else float("inf")
        # An iterable data set's workers each end on a short batch, so those are counted one by one.
        self._rows = None if loader.loader.iterable else loader.loader.batch_size
        self._depths: deque[tuple[int, int]] = deque(maxlen=loader.loader.queue_capacity or 1)
        self.tally.passes += 1
        self.tally.worker_starts += starts_workers

    def delivered(self, iterator: Any, batch: Any) -> None:
        tally = self.tally
        tally.batches += 1
        tally.samples += self._rows or rows_of(batch) or 0
        length = self.loader.loader.length
        if length is not None:
            left = self.loader.batches_left = length - iterator._num_yielded
            if left == 0 and self._rows and not iterator._drop_last:
                tally.samples -= -(stock_length(iterator._index_sampler.sampler) or 0) % self._rows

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
        self.loader.batches_left = None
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


def rows_of(batch: Any, depth: int = 3) -> int | None:
    """The length of the first tensor or array in a batch."""
    if isinstance(batch, Tensor) or type(batch).__name__ == "ndarray":
        return None if getattr(batch, "is_nested", False) else int(batch.shape[0]) if batch.ndim else 1
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    for part, _ in zip(parts if depth else (), range(4), strict=False):
        if rows := rows_of(part, depth - 1):
            return rows
    return None
