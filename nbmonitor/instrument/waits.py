"""Reports the waits of one pass over any source of batches. Every batch of every library takes this one path."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

from nbmonitor.host import stopwatch
from nbmonitor.instrument.batches import rows_of
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.idle import LONG_WAIT_S, Mark
from nbmonitor.instrument.pytorch.compat import COUNTING
from nbmonitor.line_profiler.usercode import is_ours
from nbmonitor.recording.records import Loader
from nbmonitor.recording.run_recorder import Pass, RunRecorder

NO_BATCH = object()
WAITING_FUNCTIONS = ("timed_next", "timed_call", "timed_fetch", "_next_watched")
# Judgement: looking into a wait costs tens of microseconds. So the gap between two such waits is this share of the
# run's age, within these limits.
DETAIL_SHARE, SHORTEST_DETAIL_S, LONGEST_DETAIL_S = 0.05, 0.01, 0.5


class WaitTimer:
    """Kept on its iterator, so that nothing of ours holds an iterator or its workers alive."""

    def __init__(self, context: HookContext, run: RunRecorder, loader: Loader, starts_workers: bool = False) -> None:
        self.run = run
        self.current = run.pass_began(loader, starts_workers)
        self._idle = context.idle
        self._faults = context.faults
        self._mark: Mark | None = None
        self._end_detail: Callable[[], None] | None = None  # of a wait that is looked into, if a batch comes
        self._detail_due_at = 0.0

    def begin(self, source: Any = None) -> None:
        run = self.run
        now = run.wait_began(self.current)
        if run.gpu_indices and get_ident() == run.step_thread:
            self._mark = self._idle.begin(run.gpu_kind, run.gpu_indices[0], now, self.current.is_starting)
        if now >= self._detail_due_at and source is not None:
            age_s = now - (run.started_at or now)
            self._detail_due_at = now + min(LONGEST_DETAIL_S, max(SHORTEST_DETAIL_S, DETAIL_SHARE * age_s))
            self.look_into(source)

    def look_into(self, source: Any) -> None:
        """Now and then, as a wait begins. This one is for batches that are made on the waiting thread."""
        tally, now = self.current.tally, self.current.asked_at
        if 0 < tally.wait.host_s < tally.step_s:  # the less of the run that loading takes, the less its split matters
            gap_s = (self._detail_due_at - now) * tally.step_s / tally.wait.host_s
            self._detail_due_at = now + min(LONGEST_DETAIL_S, gap_s)
        self._end_detail = partial(_report_loading, self.run, self.current, stopwatch.start())

    def end(self, samples: int | None) -> None:
        """`samples` is None if no batch came."""
        waited_s = self.run.wait_ended(self.current, samples)
        if self._end_detail:
            end_detail, self._end_detail = self._end_detail, None
            if samples is not None:
                end_detail()
        if (self._mark or waited_s > LONG_WAIT_S) and self.run.gpu_indices:
            run, current, mark, self._mark = self.run, self.current, self._mark, None
            self._idle.end(mark, waited_s, partial(run.idle_timed, current, current.is_starting, run.gpu_indices[0]))

    def end_with(self, batch: Any) -> None:
        """For a source that has ended if it gives `NO_BATCH`."""
        self.end(None if batch is NO_BATCH else self.samples_in(batch) or self.current.loader.examples_in(1))
        if batch is NO_BATCH:
            self.run.pass_ended(self.current, exhausted=True)

    def samples_in(self, batch: Any) -> int:
        return self._faults.attempt(COUNTING, partial(rows_of, batch)) or 0


def _report_loading(run: RunRecorder, current: Pass, began: stopwatch.Reading) -> None:
    run.loading_timed(current, stopwatch.stop(began))


def begin_wait(
    context: HookContext, timer: WaitTimer | None, describe: Callable[[], Loader], source: Any = None
) -> WaitTimer | None:
    """On the source's last timer, or in a new run on a new one. None if this wait is not to be timed."""
    run = context.recorder.run
    if run is None or is_inside_a_wait(run):
        return None
    if timer is None or timer.run is not run:
        timer = WaitTimer(context, run, describe())
    timer.begin(source)
    return timer


def is_inside_a_wait(run: RunRecorder) -> bool:
    """For a hook about to begin one: a loader inside another one's data set is part of the outer wait."""
    if get_ident() not in run.waits:
        return False
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    if sum(code.co_name in WAITING_FUNCTIONS and is_ours(code.co_filename) for code in codes) > 1:
        return True
    run.wait_dropped()
    return False
