"""Runs inside a DataLoader worker: times and samples each batch, and reports through a pipe that never blocks."""

from __future__ import annotations

import json
import os
import select
import sys
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from torch.utils.data import get_worker_info

from nbmonitor import packages
from nbmonitor.faults import ignoring, raise_if_users
from nbmonitor.host import stopwatch
from nbmonitor.instrument.pytorch import compat
from nbmonitor.instrument.pytorch.own_caches import CacheSearch
from nbmonitor.instrument.pytorch.repeats import SIGNED_BATCHES, Signer
from nbmonitor.line_profiler import profiler
from nbmonitor.line_profiler.pace import Interest
from nbmonitor.line_profiler.stack_sample import CodePosition, Role, StackSample
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.tally import Load
from nbmonitor.signal_masks import no_sigpipe

REPORT_EVERY_S = 0.25  # twice for each poll at the default interval
MAX_POSITIONS = 24  # bounds one report
# Judgements: splitting a batch's time costs tens of microseconds. So where the first batches prove quick, only one in
# so many is split. That number is a prime, so that it does not keep step with the data.
FIRST_SPLIT, QUICK_S, SPLIT_EVERY = 20, 0.002, 11


@dataclass
class WorkerLoop:
    """Stands in for torch's worker loop, and can be pickled for workers that are spawned."""

    loop: Function
    pipe: Connection
    token: int
    sample_lines: bool
    run_age_s: float

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        reporter = Reporter(self)
        reporter.attempt(reporter.start)
        try:
            return self.loop(*args, **kwargs)
        finally:
            reporter.attempt(reporter.finish)


class Reporter:
    def __init__(self, worker: WorkerLoop) -> None:
        self._worker = worker
        self._patches = Patches()
        self._on = True
        self._fetching = False
        self._fetched = self._unsplit = 0
        self._loading_s = self._last_wall_s = 0.0
        self._reported_at = 0.0
        self._pools_named = False
        self._thread = threading.get_ident()
        self._samples: deque[tuple[CodePosition, float]] = deque()  # the sampling thread adds to it too
        self._load = Load()  # since the last report

    def attempt(self, action: Function, *args: Any) -> Any:
        try:
            return action(*args) if self._on else None
        except Exception as error:  # noqa: BLE001
            self.failed(error)
            return None

    def failed(self, error: Exception) -> None:
        raise_if_users(error)
        self._on = False
        with ignoring(OSError):
            self._send({"fault": f"{type(error).__name__}: {error}"[:200]})

    def start(self) -> None:
        for fetch in compat.FETCHES:
            fetch.wrap(self._patches, self._timed)
        if self._worker.sample_lines and not profiler.obstacle():  # the training process says why not
            profiler.shared.join(self)
            profiler.shared.begin(self._worker.run_age_s)

    def finish(self) -> None:
        profiler.shared.leave(self)
        self._report()

    def _timed(self, original: Function) -> Function:
        def timed_fetch(*args: Any, **kwargs: Any) -> Any:
            if self._fetching:
                return original(*args, **kwargs)
            began = self.attempt(self._begin_batch)
            try:
                batch = original(*args, **kwargs)
            finally:
                self._fetching = False
            self.attempt(self._end_batch, began, batch, args[-1])
            return batch

        return timed_fetch

    def _begin_batch(self) -> stopwatch.Reading | float:
        if not self._fetched:
            self._signer, self._cache_search = Signer(), CacheSearch(_data_set())
        self._fetching = True
        is_quick = self._fetched >= FIRST_SPLIT and self._loading_s < QUICK_S * self._fetched
        return time.perf_counter() if is_quick and self._fetched % SPLIT_EVERY else stopwatch.start()

    def _end_batch(self, began: stopwatch.Reading | float, batch: Any, indices: object) -> None:
        load = self._load
        if isinstance(began, float):
            wall_s = time.perf_counter() - began
            self._unsplit += 1
        else:
            split, stands_for, self._unsplit = stopwatch.stop(began), 1 + self._unsplit, 0
            wall_s = split.wall_s
            load.cpu_s += stands_for * split.cpu_s
            load.helper_cpu_s += stands_for * split.helper_cpu_s
            load.queued_s += stands_for * split.queued_s
        load.batches += 1
        load.wall_s += wall_s
        load.wall_squares += wall_s * wall_s
        if self._fetched > 1:
            load.jump_squares += (wall_s - self._last_wall_s) ** 2
        self._loading_s, self._last_wall_s = self._loading_s + wall_s, wall_s
        self._fetched += 1
        if self._fetched <= SIGNED_BATCHES and (signature := self._signer.signature(batch)):
            self._send(signature)
        if not self._unsplit and (self._fetched <= 2 or time.monotonic() - self._reported_at >= REPORT_EVERY_S):
            self._report()
        if not self._cache_search.is_over:
            self._look_for_cache(indices)

    def _look_for_cache(self, indices: object) -> None:
        if name := self._cache_search.after_batch(_data_set(), len(indices) if type(indices) is list else 0):
            self._send({"own_cache": name})

    def training_thread(self) -> int:
        return self._thread if self._fetching else 0

    def sampled(self, sample: StackSample, weight_s: float) -> Interest:
        if self._on and self._fetching and sample.role is Role.LOADER:
            self._samples.append((sample.position, weight_s))
            return Interest.HIGH
        return Interest.LOW if self._on else Interest.NONE

    def _report(self) -> None:
        load, self._load, positions = self._load, Load(), Counter[CodePosition]()
        while self._samples:
            position, weight_s = self._samples.popleft()
            positions[position] += weight_s  # type: ignore[assignment]
        self._reported_at = time.monotonic()
        is_first = self._fetched <= 1  # which also pays for whatever the data set opens lazily
        self._send({"load": vars(load), "is_first": is_first})
        for position, seconds in positions.most_common(MAX_POSITIONS):
            self._send({"position": position, "seconds": round(seconds, 5)})
        if positions and (reason := profiler.shared.no_signal_reason):
            self._send({"by_thread": reason})
        if not (self._pools_named or is_first) and load.helper_cpu_s > max(0.05, 0.2 * load.cpu_s):
            self._pools_named = True
            self._send({"pools": _thread_pools()})

    def _send(self, message: dict[str, Any]) -> None:
        line = json.dumps([self._worker.token, message]).encode() + b"\n"
        if len(line) <= select.PIPE_BUF:  # so it is never split
            try:
                with no_sigpipe():
                    os.write(self._worker.pipe.fileno(), line)
            except BlockingIOError:  # nobody is reading just now
                pass
            except BrokenPipeError:  # the monitor has stopped
                self._on = False


def _data_set() -> object:
    return getattr(get_worker_info(), "dataset", None)


def _thread_pools() -> dict[str, int]:
    """All that could run, whether or not they have."""
    pools = {"OpenCV": sys.modules["cv2"].getNumThreads()} if "cv2" in sys.modules else {}
    if packages.is_installed("threadpoolctl"):
        from threadpoolctl import threadpool_info

        pools |= {pool["internal_api"]: pool["num_threads"] for pool in threadpool_info()}
    return {name: threads for name, threads in pools.items() if threads > 1}
