"""Keeps a snapshot on disk fresh during a long cell, for a batch run that is cut off in the middle of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from pathlib import Path

from nbmonitor.errors import UserError
from nbmonitor.recording.records import Recording

PART = "refreshing the snapshot"
EVERY_S = 120.0


class Refresher:
    def __init__(self, path: Callable[[], str | Path | None]) -> None:
        self._path = path
        self._due_at: float | None = None
        self._is_due = False

    def is_due(self, now: float, busy: bool) -> bool:
        self._is_due = busy and self._due_at is not None and now >= self._due_at
        if self._due_at is None or self._is_due:
            self._due_at = now + EVERY_S
        return self._is_due

    def draw(self, recording: Recording, muted: Collection[str]) -> None:
        was_due, self._is_due = self._is_due, False
        if was_due and any(run.trains for run in recording.runs) and (path := self._path()):
            from nbmonitor.views import snapshot

            with contextlib.suppress(UserError):  # the write at the end of the cell says what is wrong
                snapshot.write(recording, muted, path)
