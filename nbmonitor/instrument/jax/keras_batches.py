"""Times the batches that Keras on JAX takes from arrays, generators, grain or a `PyDataset`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from threading import get_ident
from typing import Any

from nbmonitor.instrument import keras_data
from nbmonitor.instrument.batches import arrays_in, rows_of
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.jax import compat
from nbmonitor.instrument.jax.compat import KERAS
from nbmonitor.instrument.trainers import origin_of
from nbmonitor.instrument.waits import NO_BATCH, WaitTimer, begin_wait
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import Loader


def time_batches(context: HookContext, patches: Patches) -> None:
    def wrap(original: Function) -> Function:
        def get_iterator(epochs: Any, *args: Any, **kwargs: Any) -> Any:
            batches = original(epochs, *args, **kwargs)
            source = context.faults.attempt(KERAS, partial(compat.source_of, epochs))
            if source is None or source[0] == compat.DATALOADER_ADAPTER:  # which has hooks of its own
                return batches
            if source[0] == compat.TF_DATA_ADAPTER:
                return with_timed_ending(context, batches)
            return TimedBatches(context, iter(batches), *source)

        return get_iterator

    compat.KERAS_BATCHES.wrap(patches, wrap)


def with_timed_ending(context: HookContext, batches: Any) -> Iterator[Any]:
    """tf.data times its own fetches. But after each epoch Keras drops the iterator, which waits for its threads."""
    run, current = context.recorder.run, None
    try:
        for batch in batches:
            current = current or (run and run.latest_pass)
            yield batch
    finally:
        if run and current and run is context.recorder.run and get_ident() == run.step_thread and not run.waits:
            context.faults.attempt(KERAS, partial(run.wait_began, current))
            del batches
            context.faults.attempt(KERAS, partial(run.wait_ended, current, None))


class TimedBatches:
    def __init__(self, context: HookContext, batches: Iterator[Any], adapter: str, are_stacked: bool) -> None:
        self._context, self._batches = context, batches
        self._adapter, self._are_stacked = adapter, are_stacked
        self._timer: WaitTimer | None = None

    def __iter__(self) -> TimedBatches:
        return self

    def _next_watched(self) -> Any:
        timer, batch = self._context.faults.attempt(KERAS, self._begin), NO_BATCH
        try:
            batch = next(self._batches)
            return batch
        finally:
            if timer:
                self._context.faults.attempt(KERAS, partial(self._end, timer, batch))

    __next__ = _next_watched  # samples and other hooks know a wait by that name

    def _begin(self) -> WaitTimer | None:
        timer = begin_wait(self._context, self._timer, self._described, self)
        self._timer = timer or self._timer
        return timer

    def _described(self) -> Loader:
        name, kind = origin_of(sys._getframe()).role or "the data", self._adapter.removesuffix("Adapter")
        facts = keras_data.facts_of_loader(sys._getframe())
        return Loader(name, kind, iterable=True, collates_items=False, kind="watched", trainer="keras", **facts)

    def _end(self, timer: WaitTimer, batch: Any) -> None:
        if batch is NO_BATCH or not self._are_stacked:
            timer.end_with(batch)
        elif type(batch).__name__ == "PartialBatchList":
            timer.end(sum(rows_of(each) or 0 for each in batch))
        else:
            steps, rows, *_ = next(arrays_in(batch)).shape
            timer.end(steps * rows)
