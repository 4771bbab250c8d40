"""Recordings on disk: opening one, and noticing one whose process died."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from nbmonitor.diagnosis.summary import Summary, summarize
from nbmonitor.errors import UserError
from nbmonitor.recording import file
from nbmonitor.recording.records import Recording
from nbmonitor.settings import DEFAULT_SNAPSHOT

CHECKED_FILES = 20
TAIL_BYTES = 16_384


class SavedRecording:
    """A recording from a file."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def summary(self) -> Summary:
        return summarize(self._recording)

    def export(self, path: str | os.PathLike[str] = DEFAULT_SNAPSHOT) -> Path:
        """Writes the snapshot, one HTML file that opens offline, and returns its path."""
        from nbmonitor.views import snapshot

        return snapshot.write(self._recording, (), path)


def open_recording(path: str | os.PathLike[str]) -> Recording:
    """A file, or the latest in a folder."""
    place = Path(os.path.expanduser(path))
    if os.path.isdir(place):
        found = file.recordings_in(place) or file.recordings_in(place / ".nbmonitor")
        if not found:
            raise UserError(f"there is no recording in {path}; one is saved once a model has trained")
        place = found[0]
    recording = file.read(place)
    try:
        summarize(recording)
    except (ArithmeticError, LookupError, ValueError):
        raise UserError(f"{place} is damaged: its figures contradict each other; choose another file") from None
    return recording


def unmentioned_death() -> tuple[Path, Recording] | None:
    """The latest recording here whose process died at work. Each is given once, whichever kernel asks."""
    for path in file.recordings_in(file.folder())[:CHECKED_FILES]:
        mark = path.with_suffix(".mentioned")
        with contextlib.suppress(UserError, OSError):
            if mark.exists() or _ends_closed(path) or file.read_header(path).writer_lives(path):
                continue
            mark.touch(exist_ok=False)
            if (recording := open_recording(path)).running:
                return path, recording
    return None


def _ends_closed(path: Path) -> bool:
    """Spares reading whole files each time that the extension loads."""
    with path.open("rb") as recording:
        recording.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return b'"closed":true' in recording.read()
