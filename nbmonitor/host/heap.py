"""Hands the free pages of a growing heap back to the system.

glibc may never reuse the room of a freed batch once a small tensor is kept beside it. Whether a loop that keeps its
results falls into that depends on every other allocation on its thread, and ours make it more likely.
"""

from __future__ import annotations

import ctypes
import sys
import time

import psutil

STEP_BYTES = 64 * 2**20  # a judgement: between two trims, a few times as much can come back into use
# A trim visits every hole in the heap, and the training cannot allocate meanwhile. The time in which it frees nothing
# is held to this share of the run, which is half of what all of nbmonitor may take.
BUDGET = 0.005
FREED_BYTES_PER_S = 3e9  # timed at 6 to 12 GB/s


class HeapTrimmer:
    """Only a new highest end of the heap counts, so a steady run is never trimmed, and keeps the pages it reuses."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._trimmed_at: int | None = None
        self._due_at = 0.0

    def check(self, now: float) -> None:
        if self._library is None or not hasattr(self._library, "malloc_trim"):  # which only glibc has
            return
        self._library.sbrk.restype = ctypes.c_size_t
        end = self._library.sbrk(ctypes.c_ssize_t(0))
        if self._trimmed_at is None:
            self._trimmed_at = end
        elif end >= self._trimmed_at + STEP_BYTES and now >= self._due_at:
            self._trimmed_at = end
            resident_bytes, began_s = _resident_bytes(), time.thread_time()
            self._library.malloc_trim(ctypes.c_size_t(0))
            cost_s, freed_bytes = time.thread_time() - began_s, max(0, resident_bytes - _resident_bytes())
            self._due_at = now + (cost_s - freed_bytes / FREED_BYTES_PER_S) / BUDGET


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
