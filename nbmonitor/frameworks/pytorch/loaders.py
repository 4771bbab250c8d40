"""Times every wait for a DataLoader. Hooks go on the iterator classes, so earlier loaders are seen too."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

from torch.utils.data import dataloader

from nbmonitor.faults import Faults
from nbmonitor.frameworks.idle import IdleTimer, Pair
from nbmonitor.frameworks.passes import NO_BATCH, is_nested
from nbmonitor.frameworks.patches import Function, Patches
from nbmonitor.frameworks.pytorch.compiling import uncompiled
from nbmonitor.frameworks.pytorch.passes import Pass
from nbmonitor.frameworks.pytorch.roster import Roster
from nbmonitor.frameworks.pytorch.workers import Workers
from nbmonitor.recording.meter import RunMeter
from nbmonitor.recording.recorder import Recorder

PART = "DataLoader timing"
QUEUE = "reading the queue depth"

# A wait under way: its pass and thread, when it began, whether it is start-up, and its CUDA events.
Waiting = tuple[Pass, int, float, bool, Pair | None]
Begin = Callable[..., Waiting | None]


class LoaderHooks:
    def __init__(self, recorder: Recorder, faults: Faults, idle: IdleTimer, workers: Workers) -> None:
        self._workers = workers
        self._recorder = recorder
        self._clock = recorder.clock
        self._faults = faults
        self._off = faults.off
        self._idle = idle
        self._roster: Roster | None = None
        self._passes: weakref.WeakValueDictionary[int, Pass] = weakref.WeakValueDictionary()
        self._attribute = f"_nbmonitor_pass_{id(self)}"  # nested monitors each keep their own

    def install(self, patches: Patches) -> None:
        patches.wrap(dataloader._BaseDataLoaderIter, "__next__", self._timed_next)
        self.time_workers(patches, dataloader._MultiProcessingDataLoaderIter)

    def time_workers(self, patches: Patches, with_workers: type) -> None:
        patches.wrap(with_workers, "__init__", self._timed(self._begin_start))
        patches.wrap(with_workers, "_reset", self._timed(self._begin_restart))
        patches.wrap(with_workers, "_shutdown_workers", self._timed(self._begin_shutdown))

    def _timed_next(self, original: Function) -> Function:
        begin, end, clock, attribute = self._begin_next, self._end, self._clock, self._attribute

        def __next__(iterator: Any) -> Any:
            current: Pass | None = getattr(iterator, attribute, None)
            began = clock()
            # Most batches are only counted, and with as few operations as can be: each finds the caches cold.
            if current and began < current.quick_until and current.quick_batches and not (waits := current.waits):
                tally = current.tally
                tally.step_s += began - current.delivered_at
                waits[current.thread] = current.quick_wait
                try:
                    batch = original(iterator)
                except BaseException as error:
                    end((current, current.thread, began, False, None), iterator, NO_BATCH, error)
                    raise
                if (now := clock()) < current.quick_until:
                    waits.pop(current.thread, None)
                    current.meter.last_at = current.delivered_at = now
                    current.quick_batches -= 1
                    tally.wait.host_s += now - began
                    tally.batches += 1
                    tally.samples += current.rows
                else:
                    end((current, current.thread, began, False, None), iterator, batch)
                return batch
            if (waiting := begin(iterator)) is None:
                return original(iterator)
            try:
                batch = original(iterator)
            except BaseException as error:
                end(waiting, iterator, NO_BATCH, error)
                raise
            end(waiting, iterator, batch)
            return batch

        return uncompiled(__next__, callees=False)

    def _timed(self, begin: Begin) -> Callable[[Function], Function]:
        def wrap(original: Function) -> Function:
            def timed(iterator: Any, *args: Any, **kwargs: Any) -> Any:
                waiting = self._guarded(begin, iterator, *args, **kwargs)
                try:
                    return original(iterator, *args, **kwargs)
                finally:
                    if waiting:
                        self._workers.started()
                        self._end(waiting, iterator, NO_BATCH)

            return uncompiled(timed, callees=False)

        return wrap

    @uncompiled
    def _guarded(self, begin: Begin, iterator: Any, *args: Any, **kwargs: Any) -> Waiting | None:
        meter = self._recorder.meter
        if meter is None or (get_ident() in meter.waits and is_nested(meter, sys._getframe(2))):
            return None
        return self._faults.attempt(PART, lambda: begin(meter, iterator, *args, **kwargs))

    def _new_pass(self, meter: RunMeter, iterator: Any, loader: Any, starts_workers: bool) -> Pass:
        if self._roster is None or self._roster.meter is not meter:
            self._roster = Roster(meter)
        if loader is None:
            found = self._roster.find(iterator._dataset, iterator._index_sampler, iterator)
        else:
            found = self._roster.find(loader.dataset, loader._index_sampler, loader)
        earlier: Pass | None = vars(iterator).get(self._attribute)
        new = vars(iterator)[self._attribute] = Pass(meter, found, starts_workers)
        self._passes[id(new)] = new
        if starts_workers:
            new.token = self._workers.starting(meter.last_at - (meter.started_at or meter.last_at))
        elif earlier:
            new.token = earlier.token
        if new.token:
            self._workers.assign(new.token, meter, found)
        return new

    def _begin_start(self, meter: RunMeter, iterator: Any, loader: Any, *_: Any, **__: Any) -> Waiting:
        return self._wait(self._new_pass(meter, iterator, loader, True), get_ident(), True)

    def _begin_restart(self, meter: RunMeter, iterator: Any, loader: Any, *_: Any, **__: Any) -> Waiting:
        return self._wait(self._new_pass(meter, iterator, loader, False), get_ident(), False)

    def _begin_shutdown(self, meter: RunMeter, iterator: Any) -> Waiting | None:
        """Leaving a loop early ends the workers. An old iterator that is freed much later is no wait."""
        current: Pass | None = vars(iterator).get(self._attribute)
        if current is None or current.meter is not meter or iterator._shutdown:
            return None
        current.loader.batches_left = None
        if current.loader.thread != get_ident() or self._clock() - meter.last_at > 1.0:
            return None
        current.between_s = None
        return self._wait(current, get_ident(), True)

    @uncompiled
    def _begin_next(self, iterator: Any) -> Waiting | None:
        meter, thread = self._recorder.meter, get_ident()
        # A loader inside another one's data set is part of the outer wait.
        if meter is None or (thread in meter.waits and is_nested(meter, sys._getframe(2))) or PART in self._off:
            return None
        try:
            current: Pass | None = getattr(iterator, self._attribute, None)
            if current is None or current.meter is not meter:
                current = self._new_pass(meter, iterator, None, False)
            if not current.starting and current.queue_due_at <= meter.last_at:
                self._faults.attempt(QUEUE, partial(current.read_queue, iterator, meter.last_at))
            waiting = self._wait(current, thread, current.starting)
            if not current.has_workers:
                current.time_loading()
            return waiting
        except Exception as error:  # noqa: BLE001
            meter.waits.pop(thread, None)
            self._faults.report(PART, error)
            return None

    def _wait(self, current: Pass, thread: int, starting: bool) -> Waiting:
        now = self._clock()
        if current.meter.cuda_index is not None:
            self._idle.skips += min(current.quick_batches, current.lent_skips)
        current.quick_batches = 0
        return current, thread, now, starting, current.ask(now, thread, starting, self._idle)

    @uncompiled
    def _end(self, waiting: Waiting, iterator: Any, batch: Any, error: BaseException | None = None) -> None:
        current, thread, began, starting, pair = waiting
        meter = current.meter
        meter.waits.pop(thread, None)
        try:
            now = meter.last_at = self._clock()
            if batch is not NO_BATCH:
                current.starting = False
                current.handed_over(now)
                current.delivered(iterator, batch)
                self._allow_quick_batches(current, thread, now)
            elif isinstance(error, StopIteration):
                current.exhausted()
                loader = current.loader.loader
                starting = bool(loader.num_workers) and not loader.persistent_workers
            current.waited(now - began, starting, pair, self._idle)
        except Exception as fault:  # noqa: BLE001
            self._faults.report(PART, fault)

    def _allow_quick_batches(self, current: Pass, thread: int, now: float) -> None:
        """The last of a pass may be short, and on a GPU, those that are due for CUDA events need them."""
        count = max(0, (current.loader.batches_left or 0) - 1) if current.rows else 0
        if current.meter.cuda_index is not None:
            count = current.lent_skips = min(count, self._idle.skips)
            self._idle.skips -= count
        current.allow_quick(count, thread, now)

    def end(self) -> None:
        """A pass may go on in the next run, whose batches must not be counted into this one."""
        for reference in self._passes.valuerefs():
            if current := reference():
                current.quick_batches = 0
