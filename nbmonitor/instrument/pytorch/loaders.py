"""Times every wait for a DataLoader. Hooks go on the iterator classes, so earlier loaders are seen too."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from threading import get_ident
from typing import Any

from nbmonitor.instrument.batches import arrays_in
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.private_names import PrivateName
from nbmonitor.instrument.pytorch import compat
from nbmonitor.instrument.pytorch.compat import LOADERS, uncompiled
from nbmonitor.instrument.pytorch.lengths import batches_in, items_in
from nbmonitor.instrument.pytorch.loader_names import LoaderNames
from nbmonitor.instrument.pytorch.own_caches import CacheSearch
from nbmonitor.instrument.pytorch.padding import Padding
from nbmonitor.instrument.pytorch.worker_reports import WorkerReports
from nbmonitor.instrument.waits import WaitTimer, is_inside_a_wait
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import Loader
from nbmonitor.recording.run_recorder import Pass, RunRecorder

FREED_LATE_S = 1.0  # judgement: an iterator that stops its workers this long after the run moved on is being freed

uncompiled(WaitTimer.begin)
uncompiled(WaitTimer.end)


class LoaderTimer(WaitTimer):
    """Adds what only a DataLoader has: workers, a queue, and batches whose size is known without looking."""

    def __init__(self, context: HookContext, run: RunRecorder, loader: Loader, starts_workers: bool) -> None:
        super().__init__(context, run, loader, starts_workers)
        self.token: int | None = None  # under which its workers report
        self.cache_search: CacheSearch | None = None
        self.known_rows: Iterator[int] = iter(())  # of the coming batches that need no look
        self._first_batches_left = starts_workers * loader.num_workers  # one from each new worker
        # An iterable data set's workers each end on a short batch, so those are counted one by one.
        self._rows = self._last_rows = 0 if loader.iterable else loader.batch_size or 0
        self._batches_left: int | None = None  # None before the first, and negative if the length is unknown
        self._has_masks: bool | None = True  # until a batch has none

    def look_into(self, iterator: Any) -> None:
        if not self.current.loader.num_workers:
            super().look_into(iterator)
        elif self._first_batches_left and self._batches_left is None:
            self._detail_due_at = 0.0  # the workers are still starting, so the next wait is looked into instead
        elif (ready := self._faults.attempt(compat.QUEUE, partial(compat.ready_batches, iterator))) is not None:
            self.run.queue_read(self.current, ready)
            if not self._first_batches_left:
                self._end_detail = partial(_report_hand_over, self.run, self.current, time.thread_time())

    @uncompiled
    def end_with_look(self, iterator: Any, batch: Any, padding: Padding) -> None:
        left = (self._describe(iterator, batch) if self._batches_left is None else self._batches_left) - 1
        self.end((self._rows if left else self._last_rows) or self.samples_in(batch))
        self._batches_left, self._first_batches_left = left, max(0, self._first_batches_left - 1)
        self.run.waits_for_workers(self.current, self._first_batches_left > 0)
        if self._has_masks:
            self._has_masks = self._faults.attempt(compat.CALLS, partial(padding.read, self.run, batch))
        if search := self.cache_search:
            self.cache_search = self._faults.attempt(compat.COUNTING, partial(self._look_for_cache, search, iterator))
        if self._rows and left and not (self._has_masks or self._first_batches_left or self.cache_search):
            self.known_rows, self._batches_left = repeat(self._rows, left - 1) if left > 0 else repeat(self._rows), 1

    def end_without_batch(self, exhausted: bool) -> None:
        if exhausted:
            loader = self.current.loader
            self.run.waits_for_workers(self.current, bool(loader.num_workers) and not loader.persistent_workers)
        self.end(None)
        if exhausted:
            self.run.pass_ended(self.current, exhausted=True)

    def _describe(self, iterator: Any, batch: Any) -> int:
        """At the first batch. Returns how many the pass has left, this one included."""
        if self.current.loader.batch_bytes is None:
            self._faults.attempt(compat.COUNTING, partial(self._weigh, batch))
        return self._faults.attempt(compat.LENGTHS, partial(self._measure_length, iterator)) or 0

    def _weigh(self, batch: Any) -> None:
        arrays = list(arrays_in(batch))
        size_bytes, on_cuda = sum(array.size_bytes for array in arrays), any(array.is_cuda for array in arrays)
        self.run.loader_described(
            self.current, batch_bytes=size_bytes, batch_tensors=len(arrays), batches_on_cuda=on_cuda
        )

    def _look_for_cache(self, search: CacheSearch, iterator: Any) -> CacheSearch | None:
        """Returns the search if it has to go on."""
        if name := search.after_batch(compat.setting_of(iterator, "dataset"), self._rows):
            self.run.loader_described(self.current, own_cache=name)
        return None if search.is_over else search

    def _measure_length(self, iterator: Any) -> int | None:
        sampler = compat.sampler_of(iterator)
        length = None if self.current.loader.iterable else batches_in(sampler)
        left = length and length - compat.batches_given(iterator) + 1
        self.run.loader_described(self.current, left, length=length)
        if length and self._rows and not compat.setting_of(iterator, "drop_last"):
            self._last_rows = (items_in(sampler) or 0) % self._rows or self._rows
        return left


def _report_hand_over(run: RunRecorder, current: Pass, cpu_began_s: float) -> None:
    run.hand_over_timed(current, time.thread_time() - cpu_began_s)


Begin = Callable[[RunRecorder, Any, tuple[Any, ...]], LoaderTimer | None]


class LoaderHooks:
    def __init__(self, context: HookContext, workers: WorkerReports, padding: Padding) -> None:
        self._padding = padding
        self._context = context
        self._recorder = context.recorder
        self._faults = context.faults
        self._workers = workers
        self._names: LoaderNames | None = None
        self._attribute = f"_nbmonitor_timer_{id(self)}"  # nested monitors each keep their own

    def time_batches(self, patches: Patches) -> None:
        recorder, attribute, parts_off = self._recorder, self._attribute, self._faults.off

        def wrap(original: Function) -> Function:
            def timed_next(iterator: Any) -> Any:
                """Runs for every batch, so it calls as few functions as it can."""
                try:
                    timer: LoaderTimer | None = getattr(iterator, attribute, None)
                    if timer is None or (run := timer.run) is not recorder.run or run.waits or parts_off:
                        timer = self._timer_of(iterator)
                    if timer:
                        timer.begin(iterator)
                except Exception as error:  # noqa: BLE001
                    timer = None
                    self._failed(error)
                if not timer:
                    return original(iterator)
                try:
                    batch = original(iterator)
                except BaseException as error:
                    self._end_without_batch(timer, isinstance(error, StopIteration))
                    raise
                try:
                    if rows := next(timer.known_rows, 0):
                        timer.end(rows)
                    else:
                        timer.end_with_look(iterator, batch, self._padding)
                except Exception as error:  # noqa: BLE001
                    self._failed(error)
                return batch

            return uncompiled(timed_next, callees=False)

        compat.NEXT_BATCH.wrap(patches, wrap)

    @uncompiled
    def _timer_of(self, iterator: Any) -> LoaderTimer | None:
        """None if this wait is not to be timed."""
        run = self._recorder.run
        if run is None or LOADERS in self._faults.off or is_inside_a_wait(run):
            return None
        timer: LoaderTimer | None = getattr(iterator, self._attribute, None)
        return timer if timer and timer.run is run else self._new_timer(run, iterator, iterator)

    @uncompiled
    def _end_without_batch(self, timer: LoaderTimer, exhausted: bool) -> None:
        try:
            timer.end_without_batch(exhausted)
        except Exception as error:  # noqa: BLE001
            self._failed(error)

    @uncompiled
    def _failed(self, error: Exception) -> None:
        if run := self._recorder.run:
            run.wait_dropped()
        self._faults.report(LOADERS, error)

    def _new_timer(self, run: RunRecorder, iterator: Any, source: Any, starts_workers: bool = False) -> LoaderTimer:
        if self._names is None or self._names.run is not run:
            self._names = LoaderNames(run)
        earlier: LoaderTimer | None = getattr(iterator, self._attribute, None)
        timer = LoaderTimer(self._context, run, self._names.loader_of(source), starts_workers)
        setattr(iterator, self._attribute, timer)
        if timer.current.loader.batch_bytes is None and not timer.current.loader.num_workers:
            timer.cache_search = CacheSearch(compat.setting_of(source, "dataset"))
        timer.token = self._workers.starting(run) if starts_workers else earlier.token if earlier else None
        if timer.token:
            self._workers.assign(timer.token, run, timer.current)
        return timer

    def time_workers(self, methods: Sequence[PrivateName], patches: Patches) -> None:
        for method, begin in zip(methods, (self._begin_start, self._begin_restart, self._begin_stop), strict=True):
            method.wrap(patches, partial(self._timed, begin))

    def _timed(self, begin: Begin, original: Function) -> Function:
        def timed_call(iterator: Any, *args: Any, **kwargs: Any) -> Any:
            timer = self._begin_call(begin, iterator, (*args, *kwargs.values()))
            try:
                return original(iterator, *args, **kwargs)
            finally:
                if timer:
                    self._end_call(timer)

        return uncompiled(timed_call, callees=False)

    @uncompiled
    def _begin_call(self, begin: Begin, iterator: Any, arguments: tuple[Any, ...]) -> LoaderTimer | None:
        run = self._recorder.run
        if run is None or LOADERS in self._faults.off or is_inside_a_wait(run):
            return None
        return self._faults.attempt(compat.WORKER_STARTS, partial(begin, run, iterator, arguments))

    @uncompiled
    def _end_call(self, timer: LoaderTimer) -> None:
        self._workers.started()
        self._faults.attempt(compat.WORKER_STARTS, partial(timer.end, None))

    def _begin_start(self, run: RunRecorder, iterator: Any, arguments: tuple[Any, ...]) -> LoaderTimer:
        timer = self._new_timer(run, iterator, arguments[0], starts_workers=True)
        timer.begin()
        return timer

    def _begin_restart(self, run: RunRecorder, iterator: Any, arguments: tuple[Any, ...]) -> LoaderTimer:
        timer = self._new_timer(run, iterator, arguments[0])
        timer.begin()
        return timer

    def _begin_stop(self, run: RunRecorder, iterator: Any, arguments: tuple[Any, ...]) -> LoaderTimer | None:
        """Leaving a loop early stops the workers, and that is a wait."""
        timer: LoaderTimer | None = getattr(iterator, self._attribute, None)
        if timer is None or timer.run is not run or compat.has_stopped_workers(iterator):
            return None
        run.pass_ended(timer.current, exhausted=False)
        if timer.current.account.thread != get_ident() or run.clock() - run.last_at > FREED_LATE_S:
            return None
        run.waits_for_workers(timer.current, True)
        timer.begin()
        return timer
