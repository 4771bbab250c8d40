"""Where a command's results go: the verdict as text, and the files that were asked for."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path

from nbmonitor import files
from nbmonitor.diagnosis.summary import summarize
from nbmonitor.errors import UserError
from nbmonitor.recording.records import Recording


class Results:
    def __init__(self, html: str | None, json: str | None = None) -> None:
        self.html = None if html is None else files.output_path(html)
        self.json = None if json is None else files.output_path(json)
        if self.html and self.html == self.json:
            raise UserError(f"--html and --json both name {html}; give each its own file")

    def write(self, recording: Recording) -> bool:
        """Writes each file that it can, and says whether that was all of them."""
        written = [_attempt(write, recording, path) for write, path in ((_json, self.json), (_html, self.html)) if path]
        return all(written)


def _json(recording: Recording, path: Path) -> None:
    files.write_text(path, json.dumps(summarize(recording).to_dict(), indent=2) + "\n")


def _html(recording: Recording, path: Path) -> None:
    from nbmonitor.views import snapshot

    snapshot.write(recording, (), path)


def _attempt(write: Callable[[Recording, Path], None], recording: Recording, path: Path) -> bool:
    try:
        write(recording, path)
    except (UserError, ImportError) as error:
        print(f"nbmonitor: {error}", file=sys.stderr)
        return False
    return True
