"""Which of a run's loaders a tf.data iterator belongs to, also where only its handle reaches a graph."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from nbmonitor.instrument import keras_data
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.tensorflow import compat, stages
from nbmonitor.instrument.trainers import origin_of
from nbmonitor.instrument.waits import WaitTimer
from nbmonitor.line_profiler.names import matches
from nbmonitor.recording.records import Loader
from nbmonitor.recording.run_recorder import RunRecorder

TAG = "_nbmonitor_source"
# Judgement: the stages' times are read soon, and then half as often each time, down to the second figure.
FIRST_READ_S, LAST_READ_S = 0.2, 30.0


@dataclass
class Source:
    """Kept on an iterator and on its handles, so that nothing of ours holds a data set alive."""

    dataset: weakref.ref[Any]
    whole: weakref.ref[Any]  # the same, or what a strategy made of it
    timers: dict[int, WaitTimer] = field(default_factory=dict)  # by monitor


def tag(iterator: Any, dataset: Any) -> Source:
    plain = compat.undistributed(dataset)
    source = Source(weakref.ref(plain), weakref.ref(dataset))
    for each in (iterator, *tf.nest.flatten(iterator, expand_composites=True)):
        vars(each)[TAG] = source
    return source


def tag_new(owner: Any, made: Any) -> None:
    """An iterator has just set itself up, or a distributed data set has made one."""
    tag(*((owner, compat.dataset_of(owner)) if made is None else (made, owner)))


def source_of_iterator(iterator: Any) -> Source:
    found: Source | None = vars(iterator).get(TAG)
    dataset = compat.dataset_of(iterator)
    return found or tag(iterator, iterator if dataset is None else dataset)


def source_of_handles(handles: Sequence[Any]) -> Source | None:
    """A data set that a function loops over, or an iterator older than the monitor, is looked for by name."""

    def holds_one(value: Any) -> bool:
        if not issubclass(type(value), tf.data.Dataset | tf.data.Iterator):
            return False
        return any(compat.handle_of(value) is handle for handle in handles)

    if tagged := next((vars(handle)[TAG] for handle in handles if TAG in vars(handle)), None):
        return tagged  # type: ignore[no-any-return]
    _, owner = next(matches(holds_one, sys._getframe()), (None, None))
    return None if owner is None else source_of_iterator(owner)


class Sources:
    def __init__(self, context: HookContext) -> None:
        self._context = context
        self._faults = context.faults
        self.begin()

    def begin(self) -> None:
        self._known: weakref.WeakKeyDictionary[Any, Loader] = weakref.WeakKeyDictionary()
        self._read_at: dict[str, tuple[float, float]] = {}  # by loader: when next, and the time since the last
        self._nameless = Source(weakref.ref(self), weakref.ref(self))

    def timer_of(self, run: RunRecorder, source: Source | None) -> WaitTimer:
        source = source or self._nameless
        timer = source.timers.get(id(self))
        if timer is None or timer.run is not run:
            timer = source.timers[id(self)] = WaitTimer(self._context, run, self._loader(run, source))
        return timer

    def _loader(self, run: RunRecorder, source: Source) -> Loader:
        dataset, whole = source.dataset(), source.whole()
        is_dataset = isinstance(dataset, tf.data.Dataset)
        if is_dataset and dataset in self._known:
            return self._known[dataset]
        # Keras and strategies add stages of their own, so the last one that the user has named counts.
        chain = self._faults.attempt(compat.PIPELINES, lambda: list(stages.chain(dataset))) if is_dataset else None
        parts = [whole, *(chain or ())]
        order = {id(part): n for n, part in reversed(list(enumerate(parts))) if part is not None}
        named = sorted(matches(lambda value: id(value) in order, sys._getframe()), key=lambda each: order[id(each[1])])
        given = (vars(part).get("_nbmonitor_name") for part in parts if part is not None)
        origin = origin_of(sys._getframe())
        name = next(filter(None, given), named[0][0] if named else origin.role or "the tf.data pipeline")
        read = self._faults.attempt(compat.PIPELINES, lambda: _described(run, dataset)) if is_dataset else None
        found = Loader(name, "Dataset", iterable=True, kind="tf.data", **read or {})
        self._read_at.pop(name, None)
        if is_dataset:
            self._known[dataset] = found
        return found

    def measure(self, timer: WaitTimer, source: Source | None, handle: Any) -> None:
        loader, now = timer.current.loader, timer.run.clock()
        due_at, period_s = self._read_at.setdefault(loader.name, (now + FIRST_READ_S, FIRST_READ_S))
        if now >= due_at and source and (dataset := source.dataset()) is not None and dataset is source.whole():
            facts = self._faults.attempt(compat.PIPELINES, lambda: stages.measure(loader, dataset, handle))
            timer.run.loader_described(timer.current, **facts or {})
            period_s = min(LAST_READ_S, period_s * (1 if facts is None else 2))
            self._read_at[loader.name] = (now + period_s, period_s)


def _described(run: RunRecorder, dataset: Any) -> dict[str, Any]:
    of_keras = keras_data.facts_of_loader(sys._getframe())
    return {
        "stages": () if of_keras.get("made_from") == "arrays" else stages.written(run, dataset),  # none is the user's
        "batch_size": stages.batch_size(dataset),
        "own_cache": stages.cache_of(dataset),
        "prefetches": bool(of_keras.get("workers")) or stages.prefetches(dataset),
        **of_keras,
    }
