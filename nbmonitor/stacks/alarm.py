"""A POSIX timer that sends SIGURG to the main thread.

SIGURG, because it is ignored by default and nobody's own alarms use it. One shot at a time, so that a
handler which the user installs later gets one stray signal at most.
"""

from __future__ import annotations

import ctypes
import signal
import sys
import threading
import time

SIGEV_THREAD_ID = 4
TIMER_ABSTIME = 1


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_byte * 64),
    )


class Unavailable(Exception):
    """Says why lines cannot be sampled here."""


class Alarm:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise Unavailable("it needs Linux's timer signals")
        # PyDLL keeps the GIL through these short calls, so a sample never hands it to another thread.
        self._library = ctypes.PyDLL(None)
        if not hasattr(self._library, "timer_create"):  # before glibc 2.34
            self._library = ctypes.PyDLL("librt.so.1")
        self._timer = ctypes.c_void_p()
        self._times = (ctypes.c_long * 4)()
        event = _SignalEvent(None, signal.SIGURG, SIGEV_THREAD_ID, threading.get_native_id())
        if self._library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._timer)):
            raise Unavailable("the system refused a timer")

    def set(self, at: float) -> None:
        """For that time on `time.monotonic`. Zero cancels it."""
        self._times[2], self._times[3] = int(at), int(at % 1 * 1e9)
        self._library.timer_settime(self._timer, TIMER_ABSTIME, self._times, None)

    def close(self) -> None:
        self._library.timer_delete(self._timer)
