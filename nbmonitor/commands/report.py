"""`nbmonitor report`: a saved recording as text, HTML or JSON."""

from __future__ import annotations

from nbmonitor.commands.results import Results
from nbmonitor.recording import file
from nbmonitor.saved import open_recording
from nbmonitor.views import text


def report(path: str | None, html: str | None, json: str | None) -> int:
    results = Results(html, json)
    recording = open_recording(path or file.folder())
    print(text.whole(recording))
    return 0 if results.write(recording) else 2
