"""Hands the free pages of a growing heap back to the system.

glibc may never reuse the room of a freed batch once a small tensor is kept beside it. Whether a loop that keeps its
results falls into that depends on every other allocation on its thread, and ours make it more likely.
"""

from __future__ import annotations

import ctypes
import sys

STEP_BYTES = 64 * 2**20  # a judgement: between two trims, a few times as much can come back into use


class HeapTrimmer:
    """Only a new highest end of the heap counts, so a steady run is never trimmed, and keeps the pages it reuses."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._trimmed_at: int | None = None

    def check(self) -> None:
        if self._library is None or not hasattr(self._library, "malloc_trim"):  # which only glibc has
            return
        self._library.sbrk.restype = ctypes.c_size_t
        end = self._library.sbrk(ctypes.c_ssize_t(0))
        if self._trimmed_at is None:
            self._trimmed_at = end
        elif end >= self._trimmed_at + STEP_BYTES:
            self._trimmed_at = end
            self._library.malloc_trim(ctypes.c_size_t(0))
