"""Bills each sample of the training process to a loader, to the model, or to another line of the loop."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.context import HookContext
from nbmonitor.line_profiler import profiler
from nbmonitor.line_profiler.pace import Interest
from nbmonitor.line_profiler.stack_sample import Role, StackSample
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.run_recorder import Pass, RunRecorder

PART = "line sampling"
OFF_THREAD = "the training runs outside the main thread"


class LineHooks:
    def __init__(self, context: HookContext) -> None:
        # By framework, for those that can tell the model's lines from the rest of the loop.
        self.keys_in_loop: dict[str, Callable[[RunRecorder, StackSample, float], str]] = {}
        self._context = context
        self._main = threading.main_thread().ident or 0
        self._run: RunRecorder | None = None  # the one that is being sampled
        self._first_thread = 0
        context.installer.add(PART, "bdb", self._give_way_to_debuggers)

    def begin(self) -> None:
        run, faults = self._context.recorder.run, self._context.faults
        if run is None:
            return
        is_on = self._context.settings().line_sampling and PART not in faults.off
        if reason := profiler.obstacle() if is_on else "it is switched off":
            run.signal_lost("no_lines", reason)
            self.undo()
        else:
            self._run = run
            faults.attempt(PART, lambda: profiler.shared.join(self))
            run.when_started(lambda: faults.attempt(PART, self._start))

    def _start(self) -> None:
        if self._run and "no_lines" not in self._run.lost_signals:
            self._first_thread = threading.get_ident()
            profiler.shared.begin()

    def end(self) -> None:
        if self._run:
            self._run = None
            self._context.faults.attempt("ending line sampling", profiler.shared.rest)

    def undo(self) -> None:
        profiler.shared.leave(self)

    def _give_way_to_debuggers(self, patches: Patches) -> None:
        """pdb and its kin all call this first. Their next step would otherwise land inside our handler."""

        def wrap(original: Function) -> Function:
            def reset(*args: Any, **kwargs: Any) -> Any:
                if self._run:
                    self._run.signal_lost("no_lines", profiler.DEBUGGED)
                    profiler.shared.halt()
                return original(*args, **kwargs)

            return reset

        patches.wrap(sys.modules["bdb"].Bdb, "reset", wrap)

    def failed(self, error: Exception) -> None:
        self._context.faults.report(PART, error)

    def training_thread(self) -> int:
        return (self._run.step_thread or self._first_thread) if self._run else 0

    def sampled(self, sample: StackSample, weight_s: float) -> Interest:
        run, thread = self._run, self.training_thread()
        if run is None or run.started_at is None:
            return Interest.NONE
        if reason := run.lost_signals.get("no_lines") or profiler.obstacle():
            run.signal_lost("no_lines", reason)
            return Interest.NONE
        if reason := OFF_THREAD if thread != self._main else profiler.shared.no_signal_reason:
            run.signal_lost("lines_by_thread", reason)
        is_paused = self._context.recorder.run is None
        if is_paused or run.warming_up_since is not None or sample.role is Role.OURS:
            return Interest.LOW
        framework = run.models[0].library if run.models else "torch"
        is_jax = framework == "jax"
        interest = Interest.LOW
        if current := run.waits.get(thread):
            interest = _of_wait(run, current, sample, weight_s, is_jax)
        elif sample.role is not Role.LOADER and (key_of := self.keys_in_loop.get(framework)):
            run.loop_sampled(key := key_of(run, sample, weight_s), weight_s)
            if (line := run.source_lines.get(key)) and line.kind not in ("sync", "copy"):  # which wait for the GPU
                interest = Interest.HIGH
            elif is_jax and sample.device_work:  # the host may wait for a long queue of steps at once
                run.work_went_on(min(run.clock(), run.last_at + weight_s))
        return interest


def _of_wait(run: RunRecorder, current: Pass, sample: StackSample, weight_s: float, times_device: bool) -> Interest:
    leaves_device_idle = times_device and not sample.device_work
    if times_device:
        run.idle_timed(current, current.is_starting, 0, weight_s, weight_s * leaves_device_idle)
    if sample.role is Role.LOADER and (sample.position.in_sampler or not current.loader.num_workers):
        source_lines.report_loading(run, current, sample.position, weight_s)
        return Interest.HIGH
    return Interest.HIGH if leaves_device_idle else Interest.LOW
