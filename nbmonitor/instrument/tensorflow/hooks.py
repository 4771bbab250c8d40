"""Installs the hooks on TensorFlow and Keras. Imported only after the user has imported TensorFlow."""

from __future__ import annotations

from functools import partial

from nbmonitor.instrument.context import HookContext, LibraryHooks
from nbmonitor.instrument.feeding import PART as FEEDING
from nbmonitor.instrument.tensorflow import compat
from nbmonitor.instrument.tensorflow.eager import EagerSteps
from nbmonitor.instrument.tensorflow.fetches import FetchHooks
from nbmonitor.instrument.tensorflow.functions import FunctionHooks
from nbmonitor.instrument.tensorflow.loop import TensorFlowLoop
from nbmonitor.instrument.tensorflow.sources import Sources


class TensorFlow(LibraryHooks):
    def __init__(self, context: HookContext) -> None:
        self._sources = Sources(context)
        self._functions = FunctionHooks(context, self._sources)
        self._eager = EagerSteps(context)
        self._faults = context.faults
        self.loop = TensorFlowLoop(lambda: self._functions.is_running or self._eager.is_running)
        fetches, add = FetchHooks(context, self._sources), context.installer.add
        add(compat.FETCHES, "tensorflow", partial(fetches.time_fetches, compat.MAKES_ITERATOR, compat.FETCHES_BATCH))
        distributed = (compat.MAKES_DISTRIBUTED_ITERATOR, compat.FETCHES_DISTRIBUTED_BATCH)
        add(compat.DISTRIBUTED_FETCHES, "tensorflow", partial(fetches.time_fetches, *distributed))
        add(compat.IN_GRAPH, "tensorflow")
        add(compat.PIPELINES, "tensorflow")
        add(compat.GRAPH_LOOPS, "tensorflow", fetches.time_loops)
        add(compat.FUNCTIONS, "tensorflow", self._functions.follow_calls)
        add(compat.TRACING, "tensorflow", self._functions.time_tracing)
        add(compat.EAGER, "tensorflow", self._eager.count_gradients)
        add(compat.KERAS, "keras", self._eager.count_keras_steps)

    def begin(self) -> None:
        self._sources.begin()
        self._functions.begin()
        self._eager.begin()
        self.loop.begin()

    def collect(self) -> None:
        self._functions.collect()
        self._eager.collect()
        self._faults.attempt(FEEDING, self.loop.collect)
