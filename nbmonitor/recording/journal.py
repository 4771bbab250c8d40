"""Keeps the recording's file up to date, on a thread of its own: a slow disk holds up nothing else."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace

from nbmonitor import files
from nbmonitor.faults import Faults
from nbmonitor.recording import file
from nbmonitor.recording.children import Parents
from nbmonitor.recording.codec import encode
from nbmonitor.recording.membership import Membership
from nbmonitor.recording.records import Recording

PART = "saving the recording"
EVERY_S = 2.5
# Records outdate earlier ones. Once this many bytes have been added, the file is written afresh.
REWRITE_AFTER_BYTES = 4 * 2**20
CLOSING_S = 5.0


class Journal:
    def __init__(
        self, recording: Callable[[], Recording | None], faults: Faults, member: Membership | None = None
    ) -> None:
        self._member = member
        self._parents = Parents()
        self._recording = recording
        self._faults = faults
        self._folder = file.folder()
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime()) + f"{time.time() % 1:.3f}"[1:]
        self.path = self._folder / f"{stamp}-{uuid.uuid4().hex[:8]}{file.SUFFIX}"
        self._written: Recording | None = None
        self._state: file.State | None = None
        self._added_bytes = 0
        self._due_at = 0.0
        self._closing = False
        self._wanted = threading.Event()
        self._thread: threading.Thread | None = None

    def open(self) -> None:
        self._closing = False
        self._thread = threading.Thread(target=self._work, name="nbmonitor-journal", daemon=True)
        self._thread.start()

    def tick(self, now: float) -> None:
        if now >= self._due_at:
            self._due_at = now + (EVERY_S if self._written else 0.0)
            self.flush()

    def flush(self) -> None:
        self._wanted.set()

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
        if self._thread and self._thread.is_alive():
            self._thread.join(CLOSING_S)

    def _work(self) -> None:
        closing = False
        while not closing:
            self._wanted.wait()
            self._wanted.clear()
            closing = self._closing
            self._faults.attempt(PART, lambda: self.write(self._recording(), self._closing))

    def write(self, now: Recording | None, closed: bool) -> None:
        before = self._written
        if now is None or (before is None and not self._is_worth_a_file(now)):
            return
        state = file.State(now.machine, now.device_error, now.notes, now.running, closed, now.fits, now.failure)
        was_reset = before and before.runs and before.runs[0].id != (now.runs[0].id if now.runs else None)
        if before is None or was_reset or self._added_bytes > REWRITE_AFTER_BYTES or not self.path.exists():
            self._rewrite(now, state)
        else:
            records = [*file.changes(now, before), *[encode({"state": state})] * (state != self._state)]
            with self.path.open("ab") as output:
                self._added_bytes += output.write(b"".join(records))
        self._written, self._state = now, state

    def _is_worth_a_file(self, now: Recording) -> bool:
        """A rank that dies before its first step leaves one too, or its job's report could not say why."""
        return any(run.trains for run in now.runs) or bool(now.fits or (self._member and now.failure))

    def _rewrite(self, now: Recording, state: file.State) -> None:
        if not os.path.isdir(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
        header = encode(vars(file.Header.of_this_process(now.started_at, self._member)))
        # First, so that a file cut short still has it, and last, so that a look at the end finds it.
        first, last = encode({"state": replace(state, closed=False)}), encode({"state": state})
        files.replace(self.path, b"".join([header, first, *file.changes(now, None), last]))
        self._parents.tell(self.path)
        self._added_bytes = 0
