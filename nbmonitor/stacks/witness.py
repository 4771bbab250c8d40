"""Sees the line that a late signal would miss.

Python handles a signal only at calls and loops, so one that arrives during `a @ b` is handled lines later.
A thread that gets to run while the signal is still pending has caught the main thread inside that operator.
"""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from nbmonitor.stacks.look import Look, look_at

AFTER_DUE_S = 0.00002
# It leaves after this many samples of no use: most code has no such lines, and then it costs nothing.
PATIENCE = 250


class Witness:
    def __init__(self, due_at: Callable[[], float]) -> None:
        self.error: Exception | None = None
        self._due_at = due_at
        self._main = threading.main_thread().ident or 0
        self._seen: tuple[float, Look] | None = None
        self._patience = PATIENCE
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="nbmonitor-witness", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _watch(self) -> None:
        try:
            self._look_while_of_use()
        except Exception as error:  # noqa: BLE001
            self.error = error
        self._seen = None

    def _look_while_of_use(self) -> None:
        while self._patience > 0:
            due_at = self._due_at()
            wait_s = due_at - time.monotonic() + AFTER_DUE_S
            if self._leaving.wait(wait_s if wait_s > 0 else 0.002 if due_at else 0.02):
                break
            if not due_at:
                self._patience -= 1
            elif self._due_at() == due_at and not self._seen and (frame := self._main_frame()):
                self._seen = (due_at, look_at(frame))
                del frame

    def _main_frame(self) -> FrameType | None:
        # A collection inside this call can deadlock Python 3.11: https://github.com/python/cpython/issues/106883
        pause = sys.version_info < (3, 12) and gc.isenabled()
        if pause:
            gc.disable()
        try:
            return sys._current_frames().get(self._main)
        finally:
            if pause:
                gc.enable()

    def testimony(self, due_at: float, in_model: bool) -> Look | None:
        if self.error:
            raise self.error
        seen, self._seen = self._seen, None
        self._patience -= 5 if in_model else 1
        return seen[1] if seen and seen[0] == due_at else None

    def was_of_use(self) -> None:
        self._patience = PATIENCE

    def leave(self) -> None:
        self._leaving.set()
        if self._thread.is_alive():
            self._thread.join(1.0)
