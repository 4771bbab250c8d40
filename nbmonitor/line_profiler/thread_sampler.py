"""Samples the training thread from another thread, on the wall clock.

Beside the signal it takes only the time for which that thread is blocked. Alone, it takes all of it.

It needs the GIL to look, so what it sees is the line of the moment that was due only in two cases: it got the GIL at
once, or it waited so long that Python took the GIL away. In between, the thread ran on until it let go by itself, and
blaming that line would be wrong. Such time goes to no line.
"""

from __future__ import annotations

import contextlib
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Protocol

from nbmonitor.line_profiler.frames import stack_of_thread
from nbmonitor.line_profiler.pace import Pace, Schedule
from nbmonitor.line_profiler.signal_sampler import SignalSampler
from nbmonitor.line_profiler.stack_sample import NO_SAMPLE, Role, StackSample, interpret
from nbmonitor.line_profiler.thread_times import ThreadTimes
from nbmonitor.signal_masks import background_thread

IS_LINUX = sys.platform == "linux"
if IS_LINUX:
    import resource

# Judgement: how late a sleep may end of its own accord.
ON_TIME_S, ON_TIME_ELSEWHERE_S = 0.0002, 0.001


class Owner(Protocol):
    def training_thread(self) -> int: ...
    def take(self, sample: StackSample, weight_s: float) -> None: ...
    def guarded(self, action: Callable[[], None]) -> None: ...


def _sleeps() -> int:
    """How often this thread has gone to sleep. A wait for the GIL counts, and one for a core does not.

    It stays 0 where the system keeps no such count.
    """
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if IS_LINUX else 0


class Arrival(Enum):
    """How the sampling thread came by the GIL."""

    ON_TIME = auto()
    AFTER_A_MOMENT = auto()  # so the thread was running when the sample was due, but may have blocked since
    GIL_WAS_TAKEN = auto()
    GIL_WAS_LET_GO = auto()


def arrival_after(late_s: float, gil_waits: int | None, has_slept: bool) -> Arrival:
    """A wait for a core makes the thread late too, so its waits for the GIL decide where the system counts them.

    The first of those lasts 5 ms at most. Then Python asks for the GIL, and waits a second time.
    """
    if late_s < (ON_TIME_S if IS_LINUX else ON_TIME_ELSEWHERE_S) or (has_slept and gil_waits == 0):
        return Arrival.AFTER_A_MOMENT if gil_waits else Arrival.ON_TIME
    asked_for_it = late_s >= sys.getswitchinterval() and (gil_waits is None or gil_waits >= 2)
    return Arrival.GIL_WAS_TAKEN if asked_for_it else Arrival.GIL_WAS_LET_GO


class ThreadSampler:
    """Its thread rests between runs, since an interrupt could cut short the start of one within the user's code."""

    def __init__(self, owner: Owner, signals: SignalSampler) -> None:
        self._owner = owner
        self._signals = signals
        self._main = threading.main_thread()
        self._pace: Pace | None = None  # of the run that it follows
        self._times: ThreadTimes | None = None
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_open, self._takes_signals = True, False
        self._lock = threading.RLock()  # so that the thread is never sent a signal after it has ended
        self._thread = background_thread("lines", self._work)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._is_open and self._thread.is_alive()

    def follow(self, pace: Pace) -> None:
        self._times = self._signals.times = ThreadTimes(self._main) if self._signals.is_running else None
        self._pace = pace
        self._wake()

    def rest(self) -> None:
        self._pace = None

    def close(self) -> None:
        self._is_open, self._pace = False, None
        self._wake()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(1.0)

    def _wake(self) -> None:
        self._wakeups.put(None)
        with self._lock:
            if self._takes_signals:
                signal.pthread_kill(self._thread.ident or 0, signal.SIGURG)

    def _work(self) -> None:
        while self._is_open:
            self._wakeups.get()
            if pace := self._pace:
                self._owner.guarded(partial(self._follow, pace))

    def _follow(self, pace: Pace) -> None:
        self._takes_signals = self._signals.is_running
        try:
            with self._signals.cross_checked():
                self._sample_while_followed(pace)
        finally:
            with self._lock:
                self._takes_signals = False
            if self._pace is not pace:  # its wake-up may have ended a sleep instead
                self._wakeups.put(None)

    def _sample_while_followed(self, pace: Pace) -> None:
        slot_s = pace.slot_s()
        schedule = Schedule(time.monotonic(), slot_s)
        sleeps = _sleeps()
        while self._pace is pace:
            if (left_s := schedule.due_at - time.monotonic()) > 0:
                sleeps = _sleeps() + 1  # this one is no wait for the GIL
                self._sleep(left_s)
            now, sleeps_before, sleeps = time.monotonic(), sleeps, _sleeps()
            if now >= schedule.due_at and self._pace is pace:
                gil_waits = sleeps - sleeps_before if sleeps >= max(1, sleeps_before) else None
                arrival = arrival_after(now - schedule.due_at, gil_waits, has_slept=left_s > 0)
                times, began_s = self._signals.times, time.thread_time()
                slot_s = pace.blocked_slot_s(times.blocked_share) if times else pace.slot_s()
                self._sample(arrival, schedule.advance(now, slot_s), slot_s)
                pace.thread_cost.add(time.thread_time() - began_s)

    def _sleep(self, left_s: float) -> None:
        if self._takes_signals and self._signals.is_running:
            sleeps = _sleeps()
            if signal.sigtimedwait({signal.SIGURG}, left_s):
                self._signals.cross_check(had_to_wait=_sleeps() > sleeps + 1)
        elif IS_LINUX or left_s > 0.05:  # macOS and Windows stretch long waits, so there the moment is neared in steps
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=left_s if IS_LINUX else left_s / 2)
        else:
            time.sleep(0.75 * left_s if left_s > 0.002 else left_s)

    def _sample(self, arrival: Arrival, weight_s: float, slot_s: float) -> None:
        ident = self._owner.training_thread()
        if not ident:
            self._pass_over(weight_s, slot_s)
            return
        on_time, gil_was_taken = arrival is Arrival.ON_TIME, arrival is Arrival.GIL_WAS_TAKEN
        times = self._signals.times = self._times if self._signals.is_running and ident == self._main.ident else None
        if times is None:
            sample = interpret(stack_of_thread(ident))
            self._owner.take(sample if on_time or gil_was_taken else sample.without_line(), weight_s)
            return
        stack, is_blocked = times.stack_and_whether_blocked()
        lately_blocked_s = times.update()
        if arrival is Arrival.AFTER_A_MOMENT or (on_time and not is_blocked):
            return
        sample = interpret(stack)
        if is_blocked and (on_time or gil_was_taken):
            # If we were late, another thread had the GIL, unless this one has only just blocked.
            self._take_blocked(
                sample, times.blocked_s(weight_s if on_time else min(weight_s, lately_blocked_s), slot_s)
            )
        elif gil_was_taken:
            self._take_blocked(sample, times.blocked_with_gil_s(sample.position[:2], weight_s, slot_s))
        else:
            self._take_blocked(sample.without_line(), times.missed_s(weight_s, slot_s))

    def _pass_over(self, weight_s: float, slot_s: float) -> None:
        """No stack is wanted just now, as between a worker's batches. No later sample may be billed for this time."""
        if times := self._signals.times:
            times.update()
            times.missed_s(weight_s, slot_s)
        self._owner.take(NO_SAMPLE, weight_s)

    def _take_blocked(self, sample: StackSample, weight_s: float) -> None:
        if weight_s > 0:
            needs_main_thread = sample.role not in (Role.LOADER, Role.OURS, Role.UNSEEN)
            take = self._signals.hand_over if needs_main_thread else self._owner.take
            take(sample._replace(was_blocked=True), weight_s)
