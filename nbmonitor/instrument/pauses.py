"""Looks at the cell's stack at each poll for as long as its run stands still. That needs no signal and no thread."""

from __future__ import annotations

from threading import get_ident

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.context import HookContext, LibraryHooks
from nbmonitor.line_profiler.frames import stack_of_thread
from nbmonitor.line_profiler.stack_sample import Role, interpret

PART = "sampling lines outside the steps"
STILL_S = 0.25  # a judgement: a shorter pause is not looked into, so ordinary training pays nothing
LATE = 1.5  # a judgement: a poll after so many intervals was held up by a line that kept the GIL
NOT_OWN_WORK = ("import ", "from ", "!", "%", "get_ipython()")


class PauseLines(LibraryHooks):
    def __init__(self, context: HookContext) -> None:
        self._recorder, self._settings = context.recorder, context.settings
        self.begin()

    def begin(self) -> None:
        self._thread, self._looked_at = get_ident(), self._recorder.clock()
        self._keys: dict[tuple[str, int], str] = {}  # a line has one, whatever it calls

    def collect(self) -> None:
        run, now = self._recorder.run, self._recorder.clock()
        if get_ident() == self._thread:
            return
        looked_at, self._looked_at = self._looked_at, now
        if not (run and run.in_cell) or "no_lines" in run.lost_signals or run.waits or run.warming_up_since:
            return
        if now - (still_since := max(run.last_at, run.opened_at)) < STILL_S:
            return
        stack = stack_of_thread(self._thread)
        sample, seconds = interpret(stack), now - max(looked_at, still_since)
        is_importing = any(code.co_filename.startswith("<frozen importlib") for code, *_ in stack)
        if sample.role is Role.FORWARD and not is_importing:
            self._recorder.pause_sampled(run, Role.FORWARD.value, seconds, is_own=True)
        elif sample.role in (Role.USER, Role.JAX) and sample.position.file:
            key = self._keys.get(sample.position[:2]) or source_lines.key_of(run, sample.position, "host")
            self._keys[sample.position[:2]] = key
            is_own = not (is_importing or run.source_lines[key].source.startswith(NOT_OWN_WORK))
            self._recorder.pause_sampled(run, key, seconds, is_own, on_time=seconds < LATE * self._settings().interval)
