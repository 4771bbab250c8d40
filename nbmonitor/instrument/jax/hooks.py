"""Installs the hooks on JAX and on Keras's use of it. Imported only after the user has imported JAX."""

from __future__ import annotations

import threading
from functools import partial

from nbmonitor.instrument.context import HookContext, LibraryHooks
from nbmonitor.instrument.feeding import PART as FEEDING
from nbmonitor.instrument.jax import compat, keras_batches
from nbmonitor.instrument.jax.compiling import Compilations
from nbmonitor.instrument.jax.loop import JaxLoop
from nbmonitor.instrument.jax.steps import Steps
from nbmonitor.line_profiler import stack_sample
from nbmonitor.line_profiler.garbage_collector import collecting_flag
from nbmonitor.patches import Patches


class Jax(LibraryHooks):
    def __init__(self, context: HookContext) -> None:
        self._faults = context.faults
        self._compilations = Compilations(context)
        self._steps = Steps(context, self._compilations)
        self.loop = JaxLoop(self._steps)
        add = context.installer.add
        add(compat.CALLS, "jax", self._follow_calls)
        add(compat.GRADIENTS, "jax", self._steps.count_gradients)
        add(compat.COMPILING, "jax", self._compilations.listen)
        add(compat.KERAS, compat.KERAS_BATCHES.module, partial(keras_batches.time_batches, context))

    def _follow_calls(self, patches: Patches) -> None:
        self._is_collecting = collecting_flag()
        self._steps.follow_calls(patches)
        patches.append(stack_sample.device_probes, self._device_work)

    def _device_work(self) -> stack_sample.DeviceWork | None:
        # Asking makes JAX copy the stack into a buffer of this thread's. If the collector has interrupted JAX in the
        # middle of such a copy, and our signal handler runs now, a second copy corrupts the heap.
        if self._is_collecting and threading.current_thread() is threading.main_thread():
            return None
        return self._steps.backlog.work()

    def begin(self) -> None:
        self._compilations.begin()
        self._steps.begin()
        self.loop.begin()

    def collect(self) -> None:
        self._faults.attempt(FEEDING, self.loop.collect)
