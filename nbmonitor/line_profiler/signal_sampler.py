"""Samples the main thread while it runs, in a signal handler. A thread could look only where the GIL is let go."""

from __future__ import annotations

import _thread
import contextlib
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

from nbmonitor.faults import raise_if_users
from nbmonitor.line_profiler import item_ends, signal_safety, signal_stack
from nbmonitor.line_profiler.cpu_timer import CpuTimer
from nbmonitor.line_profiler.frames import stack_from, stack_of_thread
from nbmonitor.line_profiler.operands import has_just_begun
from nbmonitor.line_profiler.operators import earlier_call, earlier_operator, offset_on
from nbmonitor.line_profiler.pace import Pace, Schedule
from nbmonitor.line_profiler.stack_sample import NO_SAMPLE, PHASES, Role, StackSample, interpret
from nbmonitor.line_profiler.thread_times import ThreadTimes
from nbmonitor.patches import Function, Patches

# Judgement: the other thread cross-checks every sample until so many needed none, and then only this often.
PATIENCE, CHECK_EVERY_S = 250, 0.06
# uvloop sets its wake-up descriptor from C, where we are not told. Its socket holds some 270 signals.
WAKEUP_CHECK_EVERY = 64
LONG_PAUSE_S = 0.02  # judgement: far more than a sample takes by itself
SCAN_EVERY = 16  # judgement: a list can grow long, so the lines before a call are looked at again after so many samples


class SignalSampler:
    """Python handles a signal only at calls and loops, so one that arrives during `a @ b` is handled lines later.

    So the same tick wakes the sampling thread for a cross-check. If that gets to run while the signal is still pending,
    it has caught the main thread inside the operator.
    """

    def __init__(self, handler: Function, take: Callable[[StackSample, float], None]) -> None:
        self.danger: str | None = None  # why no signal is sent
        self.times: ThreadTimes | None = None  # set by the sampling thread, while it follows the main thread
        self._handler = handler
        self._take = take
        self._patches = Patches()
        self._timer: CpuTimer | None = None
        self._check_timer: CpuTimer | None = None
        self._is_handling, self._handled = False, 0
        self._handed_over: deque[tuple[StackSample, float]] = deque()
        self._begin_afresh(Pace(0.0), 0.0)

    def _begin_afresh(self, pace: Pace, now: float) -> None:
        self._pace, self._schedule = pace, Schedule(now, pace.slot_s())
        self._scans: dict[tuple[str, int, int], tuple[int, int | None, int]] = {}
        self._checked: tuple[float, StackSample, bool] | None = None
        self._last_in_item = NO_SAMPLE
        self._patience, self._check_due_at = PATIENCE, 0.0
        self._handed_over.clear()

    def install(self) -> None:
        self.uninstall()
        self.danger = signal_safety.danger_of_system() or signal_safety.danger_of_program(self._handler)
        if not self.danger and not signal_stack.provide():
            self.danger = "the system refused a stack for signals"
        if not self.danger:
            signal.signal(signal.SIGURG, self._handler)
            signal.siginterrupt(signal.SIGURG, False)  # for one from elsewhere, which used to be ignored
            signal_safety.watch_for_danger(self._patches, self._handler, self.give_way)

    def uninstall(self) -> None:
        self.stop()
        self._patches.undo()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and hasattr(signal, "SIGURG") and signal.getsignal(signal.SIGURG) is self._handler:
            signal.signal(signal.SIGURG, signal.SIG_DFL)

    def give_way(self, danger: str) -> None:
        if not self.danger:
            self.danger = danger
            self.uninstall()

    def start(self, pace: Pace) -> None:
        if self.danger:
            return
        try:
            self._timer = timer = CpuTimer(threading.main_thread().native_id or 0)
        except OSError as error:
            raise_if_users(error)
            self.give_way(str(error))
            return
        self._begin_afresh(pace, timer.now())
        self._arm(timer)

    def stop(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.close()

    def disown(self) -> None:
        """In a forked child, which inherits no timers."""
        self._timer = self._check_timer = None
        self.uninstall()

    @property
    def is_running(self) -> bool:
        return self._timer is not None

    def _arm(self, timer: CpuTimer) -> None:
        after_s, now = self._schedule.due_at - timer.now(), time.monotonic()
        timer.set(after_s)
        if self._timer and (other := self._check_timer) and (self._patience > 0 or now >= self._check_due_at):
            self._check_due_at = now + CHECK_EVERY_S
            other.set(after_s)

    @contextlib.contextmanager
    def cross_checked(self) -> Iterator[None]:
        """On the sampling thread, which meanwhile gets SIGURG at the ticks that it should cross-check."""
        timer = self._check_timer = CpuTimer(threading.get_native_id()) if self._timer else None
        try:
            yield
        finally:
            self._check_timer = None
            if timer:
                timer.close()

    def cross_check(self, had_to_wait: bool) -> None:
        """On the sampling thread. If it had to wait for the GIL, the tick came before what it sees."""
        timer, due_at = self._timer, self._schedule.due_at
        if timer and timer.now() >= due_at:
            self._checked = (due_at, interpret(stack_of_thread(threading.main_thread().ident or 0)), had_to_wait)

    def hand_over(self, sample: StackSample, weight_s: float) -> None:
        """Has the main thread take a sample of the sampling thread's, since only it may read variables or ask CUDA.

        This only sets Python's own flag. No signal is sent, so the handler runs once the blocked call has returned.
        """
        self._handed_over.append((sample, weight_s))
        if self._timer and signal.getsignal(signal.SIGURG) is self._handler:
            _thread.interrupt_main(signal.SIGURG)

    def handle(self, frame: FrameType) -> None:
        timer = self._timer
        if timer is None or self._is_handling:
            return
        try:
            self._is_handling = True
            self._handled += 1
            began_s = time.thread_time()
            if self._handled % WAKEUP_CHECK_EVERY == 0 and signal_safety.has_wakeup_descriptor():
                self.give_way(signal_safety.WAKES_UP)
            self._take_handed_over(frame)
            if (now := timer.now()) >= (due_at := self._schedule.due_at):
                cpu_s = self._schedule.advance(now, self._pace.slot_s())
                if times := self.times:
                    in_long_call = now - due_at > timer.tick_s
                    sample = self._running_line(frame, due_at, in_long_call)
                    if sample.position.in_item and sample.code:
                        self._last_in_item = sample
                    sample = sample._replace(here=frame, in_long_call=in_long_call)
                    self._take(sample, times.running_s(sample.position[:2], cpu_s))
                    # A long pause in here, such as the garbage collector's, has held up this line and not the next.
                    if (now := timer.now()) > self._schedule.due_at + LONG_PAUSE_S:
                        cpu_s = self._schedule.advance(now, self._pace.slot_s())
                        self._take(sample, times.running_s(sample.position[:2], cpu_s))
            self._pace.signal_cost.add(time.thread_time() - began_s)
        finally:
            self._is_handling = False
            self._arm(timer)

    def _take_handed_over(self, frame: FrameType) -> None:
        """The samples of one long call count as one, so the device is asked about it once."""
        while self._handed_over:
            sample, weight_s = self._handed_over.popleft()
            while self._handed_over and self._handed_over[0][0] == sample:
                weight_s += self._handed_over.popleft()[1]
            self._take(sample._replace(here=frame), weight_s)

    def _running_line(self, frame: FrameType, due_at: float, in_long_call: bool) -> StackSample:
        begun = None
        if has_just_begun(frame) and frame.f_back:  # so the tick came before the call
            begun, frame = frame.f_code, frame.f_back
        sample = interpret(stack_from(frame))
        self._patience -= 5 if sample.role in PHASES else 1
        checked_at, seen, was_late = self._checked or (None, sample, False)
        if checked_at != due_at or seen.role is Role.OURS:
            return self._on_earlier_line(frame, sample, begun) or sample
        # Inside a model, the line matters only for slow work on the host.
        line_matters = in_long_call or not {seen.role, sample.role} <= set(PHASES)
        has_moved = seen.position[:2] != sample.position[:2] and line_matters
        if has_moved or bool(seen.device_work) != bool(sample.device_work):
            self._patience = PATIENCE
        return (self._on_earlier_line(frame, sample, begun) if was_late and not has_moved else None) or seen

    def _on_earlier_line(self, frame: FrameType, sample: StackSample, begun: CodeType | None) -> StackSample | None:
        """For where the other thread could not look in time: an operator may have held the GIL, or been too quick."""
        if sample.role is Role.LOADER and (at_end := item_ends.position_before(frame, self._last_in_item)):
            return sample._replace(position=at_end)
        if sample.code is not frame.f_code or sample.role in PHASES:
            return None
        key = (*sample.position[:2], frame.f_lasti)
        count, line, offset = self._scans.get(key, (0, None, 0))
        if count % SCAN_EVERY == 0:
            if line := earlier_operator(frame):
                self._patience = PATIENCE  # only the other thread can tell that operator from the call after it
            line = line or (earlier_call(frame, begun) if begun else None)
            offset = offset_on(frame.f_code, line) if line else 0
        self._scans[key] = (count + 1, line, offset)
        if not line:
            return None
        position = sample.position._replace(line=line, call=None, callee=None)
        callers, calls = ((position.file, line), *sample.callers[1:]), ((frame.f_code, offset), *sample.calls[1:])
        return sample._replace(position=position, callers=callers, calls=calls)
