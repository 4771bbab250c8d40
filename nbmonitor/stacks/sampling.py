"""Samples the main thread's stack on a timer signal. A process has one such timer, which monitors share."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Protocol

from nbmonitor.stacks.alarm import Alarm, Unavailable
from nbmonitor.stacks.look import PHASES, Look, Role, look_at
from nbmonitor.stacks.operands import earlier_scan
from nbmonitor.stacks.witness import Witness

# Often at first, for a quick answer, and then ever more rarely: so many samples for a young run's age, and fewer after.
# A run that is nearly all model has no line to find, and gets far fewer.
FASTEST_S, SLOWEST_S, YOUNG_S = 0.004, 0.25, 10.0
WHILE_SEARCHING, WHILE_HEALTHY = 600, 40
WORTH_SEARCHING = 0.15
DELIVERY_S, LATE_S = 0.00005, 0.0002
GOLDEN_RATIO = 0.6180339887498949
DEBUGGERS = ("bdb", "pdb", "ipdb", "IPython", "pydevd", "_pydevd", "debugpy")


class Listener(Protocol):
    def sampled(self, look: Look, weight_s: float) -> bool:
        """Takes one sample, and says whether it wants more."""

    def failed(self, error: Exception) -> None: ...


class Sampling:
    """Time is cut into slots, each sampled once at a shifting offset, so no loop can keep step with it."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._alarm: Alarm | None = None
        self._witness: Witness | None = None
        self._scans: dict[tuple[str, int], int | None] = {}
        self._began_at = self._slot_start = self._due_at = self._offset = 0.0
        self._slot_s = FASTEST_S
        self._outside_model = 1.0  # the share of recent samples

    def join(self, listener: Listener) -> None:
        """Raises Unavailable, with the reason, where samples would be wrong or would disturb the user."""
        if not hasattr(signal, "SIGURG"):
            raise Unavailable("it needs Linux's timer signals")
        if signal.getsignal(signal.SIGURG) not in (signal.SIG_DFL, _on_signal):
            raise Unavailable("another handler for SIGURG is installed")
        if listener in self._listeners:
            return
        if self._alarm is None:
            if threading.current_thread() is not threading.main_thread():
                raise Unavailable("the monitor was started outside the main thread")
            self._alarm = Alarm()
            signal.signal(signal.SIGURG, _on_signal)
            signal.siginterrupt(signal.SIGURG, False)
        self._listeners += (listener,)

    def leave(self, listener: Listener) -> None:
        self._listeners = tuple(each for each in self._listeners if each is not listener)
        if self._alarm and not self._listeners:
            self.rest()
            alarm, self._alarm = self._alarm, None
            alarm.close()
            if signal.getsignal(signal.SIGURG) is _on_signal and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGURG, signal.SIG_DFL)

    def begin(self, age_s: float = 0.0) -> None:
        """A run starts, or in a worker, has been going for `age_s`."""
        self._began_at = time.monotonic() - age_s
        self._scans, self._slot_s, self._outside_model = {}, FASTEST_S, 1.0
        self._dismiss_witness()
        self.resume()
        if self._due_at:
            self._witness = Witness(lambda: self._due_at)
            self._witness.start()

    def resume(self) -> None:
        if self._alarm and not self._due_at and signal.getsignal(signal.SIGURG) is _on_signal:
            now = time.monotonic()
            self._slot_start = now - 2 * self._slot_s  # so that `now` falls anywhere within a slot
            self._slot_start += self._offset * self._slot_s
            self._set_next(now)
            self._alarm.set(self._due_at)

    def rest(self) -> None:
        """Called as a run ends. Another monitor's run may go on."""
        if len(self._listeners) <= 1:
            self.halt()

    def halt(self) -> None:
        self._due_at = 0.0
        if self._alarm:
            self._alarm.set(0)
        self._dismiss_witness()

    def _dismiss_witness(self) -> None:
        witness, self._witness = self._witness, None
        if witness:
            witness.leave()

    def _set_next(self, now: float) -> float:
        """Sets the timer for the first sample point after `now`, and returns the time that those before stand for."""
        whole_slots = max(1, int((now - self._slot_start) / self._slot_s))
        passed_s = whole_slots * self._slot_s
        self._slot_start += passed_s
        samples = WHILE_SEARCHING if self._outside_model >= WORTH_SEARCHING else WHILE_HEALTHY
        age_s = now - self._began_at
        self._slot_s = min(SLOWEST_S, max(FASTEST_S, age_s / samples * max(1.0, age_s / YOUNG_S)))
        while True:
            self._offset = (self._offset + GOLDEN_RATIO) % 1
            self._due_at = self._slot_start + self._offset * self._slot_s
            if self._due_at > now:
                return passed_s
            self._slot_start += self._slot_s
            passed_s += self._slot_s

    def handle(self, frame: FrameType | None) -> None:
        due_at, now = self._due_at, time.monotonic()
        if not due_at or now < due_at - LATE_S or frame is None:
            return
        wanted = True
        try:
            weight_s = self._set_next(now)
            look = self._corrected(look_at(frame), due_at, now)
            self._outside_model += ((look.role not in (*PHASES, Role.EXCHANGE)) - self._outside_model) / 25
            answers = [listener.sampled(look, weight_s) for listener in self._listeners]
            wanted = any(answers)
        except Exception as error:  # noqa: BLE001
            for listener in self._listeners:
                listener.failed(error)
            wanted = False
        finally:
            if wanted and self._alarm and self._due_at:
                self._alarm.set(self._due_at)
            else:
                self._due_at = 0.0

    def _corrected(self, look: Look, due_at: float, now: float) -> Look:
        witness = self._witness
        seen = witness and witness.testimony(due_at, in_model=look.role in PHASES)
        if witness and seen and seen.role is not Role.OURS:
            if seen.spot[:2] != look.spot[:2] and (seen.role not in PHASES or look.role not in PHASES):
                witness.was_of_use()
            return seen
        key = look.spot[:2]
        if now - due_at < (DELIVERY_S if self._scans.get(key) else LATE_S) or look.frame is None or look.role in PHASES:
            return look
        # Late, yet the witness could not run: an operator may have held the GIL.
        if key not in self._scans:
            self._scans[key] = earlier_scan(look.frame)
        line = self._scans[key]
        return look._replace(spot=look.spot._replace(line=line, call=None)) if line else look


def is_debugged() -> bool:
    """A debugger that steps would stop inside our handler."""
    trace = sys.gettrace()
    return trace is not None and type(getattr(trace, "__self__", trace)).__module__.startswith(DEBUGGERS)


def _on_signal(number: int, frame: FrameType | None) -> None:
    shared.handle(frame)


shared = Sampling()
HANDLER: Callable[..., None] = _on_signal

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.__init__)  # type: ignore[misc]  # timers are not inherited
