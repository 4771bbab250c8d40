"""Calls of a tf.function: steps, warm-up, placement, and the waits that its graph has timed."""

from __future__ import annotations

import threading
import time
import weakref
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

import tensorflow as tf

from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.recompiling import Recompilations
from nbmonitor.instrument.tensorflow import callers, compat, sources, stamps
from nbmonitor.instrument.tensorflow.compat import FUNCTIONS
from nbmonitor.instrument.waits import WaitTimer
from nbmonitor.line_profiler import usercode
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import Model
from nbmonitor.recording.run_recorder import RunRecorder

ACCUMULATES = "_nbmonitor_accumulates"  # on a graph: how many of its optimizer's calls make one update
FETCH_OPS = ("IteratorGetNext", "ReduceDataset", "MultiDeviceIteratorGetNext")
NOT_TIMED = (
    "it is fetched inside a graph that was traced without nbmonitor's timing, and `model.compile` makes a new one"
)
OTHER_ARGUMENTS = "it is called with a new shape or a new Python value"
NEW_FUNCTION = "`tf.function` is applied to it anew"
MIN_PARAMETERS = 100  # judgement: a frozen model has more, and a metric fewer


@dataclass
class Graph:
    """What one traced function does."""

    model: Model | None
    updates: bool
    accumulates: int
    handles: list[int]  # the inputs that may be an iterator or a data set
    fetches: bool
    is_timed: bool
    calls: int = 0
    steps: int = 0

    def count(self, steps: int) -> tuple[int, int]:
        """The forwards and the updates in so many more steps."""
        before, self.steps = self.steps, self.steps + steps
        return steps, self.updates * (self.steps // self.accumulates - before // self.accumulates)


def _describe(function: Any) -> Graph:
    graph = function.graph
    variables = list(graph.variables)
    trainable = [variable for variable in variables if variable.trainable]
    model = callers.model_of(trainable or variables)
    if model and not trainable and sum(model.parameters.values()) < MIN_PARAMETERS:
        model = None
    inputs = [None] * (len(graph.inputs) - len(function.captured_inputs)) + list(function.captured_inputs)
    parts = (part for variable in trainable for part in compat.copies_of(variable))
    weights = {id(part.handle) for part in parts}
    unwritten = set(compat.UNWRITTEN_INPUTS.get()(graph))
    kinds = compat.kinds_of_operation(graph)
    fetches = any(kind.startswith(FETCH_OPS) for kind in kinds)
    return Graph(
        model=model,
        updates=any(id(each) in weights and n not in unwritten for n, each in enumerate(inputs)),
        accumulates=getattr(graph, ACCUMULATES, 1),
        handles=[n for n, each in enumerate(graph.inputs) if fetches and each.dtype in (tf.resource, tf.variant)],
        fetches=fetches,
        is_timed=fetches and "MutableHashTableOfTensorsV2" in kinds and "Timestamp" in kinds,
    )


@dataclass
class Stretch:
    """Calls of one function on one pass. The table is read as it ends, and meanwhile by the polling thread."""

    graph: Graph
    timer: WaitTimer
    rows: dict[int, stamps.Row]
    warming_up: bool
    running_since: float | None = None
    ran_s: float = 0.0


class FunctionHooks:
    def __init__(self, context: HookContext, known: sources.Sources) -> None:
        self._recorder = context.recorder
        self._clock = context.recorder.clock
        self._faults = context.faults
        self._sources = known
        self._graphs: weakref.WeakKeyDictionary[Any, Graph] = weakref.WeakKeyDictionary()
        self._busy = threading.local()
        self._lock = threading.RLock()
        self._stretch: Stretch | None = None
        self.begin()

    def follow_calls(self, patches: Patches) -> None:
        compat.CALL_FUNCTION.wrap(patches, self._counted)

    def time_tracing(self, patches: Patches) -> None:
        compat.TRACE_FUNCTION.wrap(patches, self._timed_tracing)

    def begin(self) -> None:
        self._stretch = None
        self._traced_code: set[CodeType] = set()
        self._recompilations = Recompilations("tensorflow")

    def collect(self) -> None:
        if self._stretch:
            self._faults.attempt(FUNCTIONS, self._settle)

    @property
    def is_running(self) -> bool:
        """On this thread."""
        return getattr(self._busy, "on", False)

    def _outermost(self) -> RunRecorder | None:
        run = self._recorder.run
        return None if run is None or self.is_running or callers.is_part_of_loading(run) else run

    def _timed_tracing(self, original: Function) -> Function:
        def trace(*args: Any, **kwargs: Any) -> Any:
            if (run := self._outermost()) is None:
                return original(*args, **kwargs)
            self._busy.on = True
            run.warmup_began()
            began = self._clock()
            try:
                return original(*args, **kwargs)
            finally:
                self._busy.on = False
                self._faults.attempt(compat.RETRACING, partial(self._traced, run, args, self._clock() - began))
                run.warmup_ended(self._clock())

        return trace

    def _traced(self, run: RunRecorder, arguments: tuple[Any, ...], seconds: float) -> None:
        """Only the user's own functions count: Keras rightly traces its own again for each model."""
        function, traced_before = compat.being_traced(arguments)
        code = getattr(function, "__code__", None)
        if type(code) is CodeType and usercode.is_users(code.co_filename):
            if code in self._traced_code:
                self._recompilations.add(run, code, seconds, OTHER_ARGUMENTS if traced_before else NEW_FUNCTION)
            self._traced_code.add(code)

    def _counted(self, original: Function) -> Function:
        def counted_call(function: Any, *args: Any, **kwargs: Any) -> Any:
            run = self._outermost() if tf.executing_eagerly() else None
            graph = run and self._faults.attempt(
                FUNCTIONS, partial(self._enter, run, function, (*args, *kwargs.values()))
            )
            if not (run and graph):
                return original(function, *args, **kwargs)
            self._busy.on, finished, began = True, False, self._clock()
            try:
                result = original(function, *args, **kwargs)
                finished = True
                return result
            finally:
                self._busy.on = False
                self._faults.attempt(FUNCTIONS, partial(self._leave, run, graph, finished, began))

        return counted_call

    def _enter(self, run: RunRecorder, function: Any, inputs: tuple[Any, ...]) -> Graph | None:
        """`inputs` are the tensors that it is given, and those that it has captured."""
        graph = self._graphs.get(function)
        if graph is None:
            run.warmup_began()
            graph = self._graphs[function] = _describe(function)
            run.warmup_ended(self._clock())
        if not (graph.model or graph.fetches):
            return None
        if graph.model and not (run.models and run.models[0] is graph.model):
            callers.report_model(run, graph.model)
        if graph.is_timed:
            everything = [*inputs[0], *inputs[1]]
            self._enter_fetching(run, graph, [everything[n] for n in graph.handles])
        elif graph.fetches and "unseen" not in run.lost_signals:
            run.signal_lost("unseen", NOT_TIMED)
        if not graph.calls:  # TensorFlow optimises a graph, and XLA compiles it, as it first runs
            run.warmup_began()
        return graph

    def _enter_fetching(self, run: RunRecorder, graph: Graph, handles: list[Any]) -> None:
        source = sources.source_of_handles(handles)
        timer = self._sources.timer_of(run, source)
        run.graph_called(timer.current)
        if iterator := [each for each in handles if each.dtype == tf.resource and sources.TAG in vars(each)]:
            self._sources.measure(timer, source, iterator[0])
        with self._lock:
            stretch = self._stretch
            if not (stretch and stretch.graph is graph and stretch.timer is timer):
                self.collect()
                stretch = self._stretch = Stretch(graph, timer, stamps.read(), warming_up=not graph.calls)
            stretch.running_since = self._clock()
            if not stretch.warming_up:
                run.work_began(stretch.running_since)

    def _leave(self, run: RunRecorder, graph: Graph, finished: bool, began: float) -> None:
        now = self._clock()
        graph.calls += 1
        with self._lock:
            if graph.is_timed and (stretch := self._stretch):
                if stretch.warming_up:
                    self._settle(call_ended=True)
                stretch.ran_s += now - (stretch.running_since or now)
                stretch.running_since = None
                run.work_went_on(now)
            elif graph.model and finished:
                if run.warming_up_since is None and run.started_at is not None and not graph.fetches:
                    run.timed("model_s", now - began)
                run.warmup_ended(now)
                run.step(*graph.count(1))
            run.warmup_ended(now)

    def _settle(self, call_ended: bool = False) -> None:
        with self._lock:
            if (stretch := self._stretch) is None:
                return
            rows, now = stamps.read(), self._clock()
            if stretch.warming_up and not self._end_warm_up(stretch, rows, now, call_ended):
                return
            earlier, stretch.rows = stretch.rows, rows
            wait_s, batches = (
                sum(row[n] - earlier.get(key, stamps.Row())[n] for key, row in rows.items() if not key % stamps.ROWS)
                for n in (0, 1)
            )
            run = stretch.timer.run
            if stretch.running_since is not None:
                stretch.ran_s += max(0.0, now - stretch.running_since)
                stretch.running_since = now
                run.work_went_on(now)
            run.graph_ran(stretch.timer.current, stretch.ran_s, wait_s, round(batches), stretch.graph.updates)
            if stretch.graph.model:
                run.timed("model_s", stretch.ran_s - wait_s)
                run.steps_counted(*stretch.graph.count(round(batches)))
            stretch.ran_s = 0.0

    def _end_warm_up(self, stretch: Stretch, rows: dict[int, stamps.Row], now: float, call_ended: bool) -> bool:
        """A first call may be a whole epoch. Its warm-up ends with the second fetch from one place in it."""
        earlier = stretch.rows
        fresh = [key for key in rows if not key % stamps.ROWS and not earlier.get(key, stamps.Row()).batches]
        seconds = [(rows[key + stamps.SECOND], key) for key in fresh if key + stamps.SECOND in rows]
        if not (seconds or call_ended):
            return False
        ended_at = now - max(0.0, time.time() - seconds[0][0].at) if seconds else now
        for key in fresh:
            then = rows.get(key + stamps.SECOND, rows[key])
            earlier[key] = stamps.Row(wait_s=then.wait_s)
        run = stretch.timer.run
        run.warmup_ended(ended_at)
        run.work_began(ended_at)
        stretch.warming_up, stretch.running_since = False, ended_at
        return True
