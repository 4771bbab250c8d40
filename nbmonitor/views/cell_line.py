"""One live line under the cell that trains, since the dashboard is often far off screen."""

from __future__ import annotations

from collections.abc import Callable, Collection

from nbmonitor.diagnosis.live import LiveJudge
from nbmonitor.recording.records import Recording
from nbmonitor.views import html, text
from nbmonitor.views.outlet import Outlet, new_display_id
from nbmonitor.views.pacing import Pacing


class CellLine:
    def __init__(self, outlet: Outlet, judge: LiveJudge, is_wanted: Callable[[], bool]) -> None:
        self._outlet = outlet
        self._judge = judge
        self._is_wanted = is_wanted
        self._pacing = Pacing()
        self._id: str | None = None
        self._after_run = 0
        self._sent = ""

    def begin_cell(self, last_run_id: int) -> None:
        self._id, self._after_run, self._sent = None, last_run_id, ""

    def is_due(self, now: float, busy: bool) -> bool:
        return self._pacing.is_due(now, busy)

    def draw(self, recording: Recording, muted: Collection[str]) -> None:
        self._pacing.drew(recording)
        run = recording.latest
        if run is None or run.id <= self._after_run or not run.trains:
            return
        if self._id is None and (self._outlet.is_captured or not self._is_wanted()):
            return
        summary = self._judge.summarize(recording, run, muted)
        line = html.render("cell_line", run=summary)
        if line != self._sent:
            update, self._id, self._sent = self._id is not None, self._id or new_display_id(), line
            self._outlet.send(self._id, line, text.printable([text.verdict_line(summary)]), update)
