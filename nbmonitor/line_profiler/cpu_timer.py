"""A one-shot POSIX timer on the main thread's CPU clock.

The kernel notices that it has expired only at a tick that finds the thread running, and raises the signal on the
thread's way back to user mode. So it never lands in a system call. SIGURG is ignored by default, and no alarm uses it.
"""

from __future__ import annotations

import ctypes
import functools
import signal
import threading
import time

SIGEV_THREAD_ID = 4  # from the kernel's siginfo.h
PER_THREAD, COUNTS_TICKS = 4, 0  # the kernel's CPUCLOCK_PERTHREAD_MASK and CPUCLOCK_PROF


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_byte * 64),
    )


_IntervalAndDelay = ctypes.c_long * 4  # each in seconds and nanoseconds


@functools.cache
def c_library() -> ctypes.CDLL:
    """PyDLL keeps the GIL through these short calls, so a sample never hands it to another thread."""
    library = ctypes.PyDLL(None)
    return library if hasattr(library, "timer_create") else ctypes.PyDLL("librt.so.1")  # before glibc 2.34


class CpuTimer:
    def __init__(self, receiver: int) -> None:
        """`receiver` is the native id of the thread that gets the signal."""
        # The clock that counts ticks. On the exact one, the first tick after a sleep would get the wrong weight.
        self._clock = ~(threading.main_thread().native_id or 0) << 3 | PER_THREAD | COUNTS_TICKS
        self.tick_s = time.clock_getres(self._clock)
        self._timer = ctypes.c_void_p()
        event = _SignalEvent(None, signal.SIGURG, SIGEV_THREAD_ID, receiver)
        self._is_open = not c_library().timer_create(self._clock, ctypes.byref(event), ctypes.byref(self._timer))
        if not self._is_open:
            raise OSError("the system refused a timer")

    def now(self) -> float:
        return time.clock_gettime(self._clock)

    def set(self, after_s: float) -> None:
        """Always relative: a time that had passed would send the signal at once, wherever the thread stood."""
        times = _IntervalAndDelay(0, 0, *divmod(max(1, int(after_s * 1e9)), 10**9))
        if self._is_open:
            c_library().timer_settime(self._timer, 0, times, None)

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open:
            c_library().timer_delete(self._timer)
