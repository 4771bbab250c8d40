"""Bills each sample of the training process to a loader, to the model, or to another line of the loop."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

from nbmonitor.faults import Faults
from nbmonitor.frameworks import sites
from nbmonitor.frameworks.patches import Function, Patches
from nbmonitor.recording.meter import RunMeter
from nbmonitor.recording.recorder import Recorder
from nbmonitor.stacks import sampling
from nbmonitor.stacks.alarm import Unavailable
from nbmonitor.stacks.look import Look, Role

PART = "line sampling"
OFF_THREAD, DEBUGGED = "the training runs outside the main thread", "a debugger is attached"


class LineHooks:
    def __init__(self, recorder: Recorder, faults: Faults) -> None:
        # Set by a framework that can tell the model's lines from the rest of the loop.
        self.key_in_loop: Callable[[RunMeter, Look], str] | None = None
        self._recorder = recorder
        self._faults = faults
        self._main = threading.main_thread().ident or 0
        self._meter: RunMeter | None = None
        # Samples since the run last moved on. They count only if it goes on, and not as a gap between passes.
        self._pending: dict[str, float] = {}
        self._pending_since = (0.0, 0.0)
        self._joined = False

    def begin(self, enabled: bool) -> None:
        meter = self._meter = self._recorder.meter
        self._pending = {}
        if meter is None:
            return
        try:
            if not enabled or PART in self._faults.off:
                raise Unavailable("it is switched off")
            if sampling.is_debugged():
                raise Unavailable(DEBUGGED)
            sampling.shared.join(self)
            self._joined = True
            meter.on_start = lambda: self._faults.attempt(PART, sampling.shared.begin)
        except Unavailable as reason:
            meter.no_lines = str(reason)
            self.undo()

    def end(self) -> None:
        if meter := self._meter:
            self._settle(meter)
            if meter.step_thread not in (0, self._main):
                meter.no_lines = meter.no_lines or OFF_THREAD
        self._meter = None
        if self._joined:
            sampling.shared.rest()

    def undo(self) -> None:
        self._joined = False
        sampling.shared.leave(self)

    def give_way_to_debuggers(self, patches: Patches) -> None:
        """pdb and its kin all call this first. Their next step would otherwise land inside our handler."""

        def wrap(original: Function) -> Function:
            def reset(debugger: object) -> object:
                if self._meter and self._joined:
                    self._meter.no_lines = DEBUGGED
                    self._meter.on_start = lambda: None
                    sampling.shared.halt()
                return original(debugger)

            return reset

        patches.wrap(sys.modules["bdb"].Bdb, "reset", wrap)

    def failed(self, error: Exception) -> None:
        self._faults.report(PART, error)

    def sampled(self, look: Look, weight_s: float) -> bool:
        meter = self._meter
        if meter is None or meter.started_at is None:
            return False
        if meter.step_thread not in (0, self._main):
            meter.no_lines = OFF_THREAD
        elif sampling.is_debugged():
            meter.no_lines = DEBUGGED
        if meter.no_lines:
            return False
        self._settle(meter)
        if self._recorder.meter is None or meter.compiling_since is not None or look.role is Role.OURS:
            return True
        if waiting := meter.open_waits().get(self._main):
            loader = waiting[0]
            if look.role is Role.LOADER and not loader.loader.num_workers:
                sites.add_loading(meter, loader.tally.lines, look.spot, weight_s)
        elif look.role is not Role.LOADER and self.key_in_loop:
            key = self.key_in_loop(meter, look)
            self._pending[key] = self._pending.get(key, 0.0) + weight_s
        return True

    def _settle(self, meter: RunMeter) -> None:
        last_at, between_s = self._pending_since
        if meter.last_at != last_at:
            if meter.between_s <= between_s:
                for key, seconds in self._pending.items():
                    meter.loop[key] = meter.loop.get(key, 0.0) + seconds
            self._pending, self._pending_since = {}, (meter.last_at, meter.between_s)
