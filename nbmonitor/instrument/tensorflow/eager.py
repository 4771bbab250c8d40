"""Steps taken outside any graph: calls of a Keras model, gradients from a tape, and updates."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from nbmonitor.instrument.batches import rows_of
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.independence import Independence
from nbmonitor.instrument.tensorflow import callers, compat
from nbmonitor.instrument.tensorflow.functions import ACCUMULATES
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import EAGER_STEPS, Model
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.tally import Calls


class _Inside(threading.local):
    on = False  # one of the hooked calls
    tapes = 0
    taping_since: float | None = None


class EagerSteps:
    def __init__(self, context: HookContext) -> None:
        self._recorder = context.recorder
        self._faults = context.faults
        self._inside = _Inside()
        self.begin()

    def begin(self) -> None:
        self._calls: Counter[int] = Counter()  # of each optimizer and model
        self._models: dict[int, Model] = {}  # of the same
        self._has_keras_model = False
        self._independence: Independence | None = None

    def collect(self) -> None:
        if independence := self._independence:
            self._faults.attempt(compat.EAGER, independence.read_source)

    @property
    def is_running(self) -> bool:
        """On this thread."""
        return self._inside.on or self._inside.tapes > 0

    def count_gradients(self, patches: Patches) -> None:
        patches.wrap(tf.GradientTape, "gradient", self._after(self._differentiated))
        patches.wrap(tf.GradientTape, "__enter__", partial(self._noting_tape, 1))
        patches.wrap(tf.GradientTape, "__exit__", partial(self._noting_tape, -1))

    def _noting_tape(self, change: int, original: Function) -> Function:
        """What a tape records is the model's forward pass, however that is written."""

        def enter_or_exit(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            self._faults.attempt(compat.EAGER, partial(self._count_tapes, change))
            return result

        return enter_or_exit

    def _count_tapes(self, change: int) -> None:
        run, inside = self._recorder.run, self._inside
        inside.tapes = max(0, inside.tapes + change)
        if inside.tapes == 1 and change > 0:
            inside.taping_since = run.clock() if run and run.started_at is not None and not inside.on else None
        elif not inside.tapes and run and inside.taping_since is not None:
            began, inside.taping_since = inside.taping_since, None
            if tf.executing_eagerly() and not callers.is_part_of_loading(run):
                run.timed("model_s", run.clock() - began)

    def count_keras_steps(self, patches: Patches) -> None:
        keras = sys.modules["keras"]
        if keras.backend.backend() == "tensorflow":
            compat.KERAS_STEP.wrap(patches, self._after(self._applied, _note_accumulation))
            patches.wrap(keras.layers.Layer, "__call__", self._after(self._called, only=keras.Model))

    def _after(self, count: Function, traced: Function | None = None, only: type = object) -> Callable[..., Function]:
        def wrap(original: Function) -> Function:
            def counted_call(owner: Any, *args: Any, **kwargs: Any) -> Any:
                run = self._recorder.run
                if run is None or self._inside.on or not isinstance(owner, only):
                    return original(owner, *args, **kwargs)
                self._inside.on, began, was_started = True, self._recorder.clock(), run.started_at is not None
                try:
                    result = original(owner, *args, **kwargs)
                finally:
                    self._inside.on = False
                if not tf.executing_eagerly():
                    if traced:
                        self._faults.attempt(compat.EAGER, partial(traced, owner))
                elif not callers.is_part_of_loading(run):
                    if was_started and self._inside.taping_since is None:
                        run.timed("model_s", self._recorder.clock() - began)
                    self._faults.attempt(compat.EAGER, partial(count, run, owner, args))
                return result

            return counted_call

        return wrap

    def _step(self, run: RunRecorder, owner: Any, variables: Callable[[], Any], **counts: int) -> None:
        self._calls[id(owner)] += 1
        if self._calls[id(owner)] == 1:
            own = (each if isinstance(each, tf.Variable) else getattr(each, "value", None) for each in variables())
            if model := callers.model_of(each for each in own if isinstance(each, tf.Variable)):
                self._models[id(owner)] = model
                callers.report_model(run, model)
        run.step(**counts)

    def _called(self, run: RunRecorder, model: Any, args: Any) -> None:
        symbolic = any(type(each).__name__ == "KerasTensor" for each in tf.nest.flatten(args))
        if not symbolic and (id(model) in self._calls or model.weights):
            self._has_keras_model = True
            self._step(run, model, lambda: model.weights, forwards=1)
            # Only one model's examples count, since an encoder and a decoder are given the same ones.
            is_largest = run.models and run.models[0] is self._models.get(id(model))
            if not self._inside.tapes and (is_largest or run.updates):
                self._inferred(run, args)

    def _inferred(self, run: RunRecorder, args: Any) -> None:
        run.work_described(eager_calls=run.work.eager_calls + 1)
        if not run.updates:
            rows = rows_of(args) or 0
            run.calls_seen(Calls(1, begun=1, examples=rows, single=int(rows == 1)))
        if run.work.eager_calls == EAGER_STEPS:
            self._independence = Independence(run)
            self._independence.model_called(sys._getframe())

    def _differentiated(self, run: RunRecorder, tape: Any, args: Any) -> None:
        if not self._has_keras_model:
            self._step(run, self, lambda: tf.nest.flatten(args[1:2]), forwards=1)

    def _applied(self, run: RunRecorder, optimizer: Any, args: Any) -> None:
        is_update = (self._calls[id(optimizer)] + 1) % (optimizer.gradient_accumulation_steps or 1) == 0
        self._step(run, optimizer, partial(compat.variables_trained_by, optimizer), updates=int(is_update))
        if self._calls[id(optimizer)] == EAGER_STEPS:
            run.work_described(updates_eagerly=True)


def _note_accumulation(optimizer: Any) -> None:
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "building_function", False):
        setattr(graph, ACCUMULATES, optimizer.gradient_accumulation_steps or 1)
        graph = graph.outer_graph
