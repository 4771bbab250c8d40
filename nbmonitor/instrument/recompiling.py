"""Counts how often each function of a run is compiled anew, for any compiler."""

from __future__ import annotations

from dataclasses import replace
from types import CodeType

from nbmonitor.line_profiler import usercode
from nbmonitor.recording.records import Recompiled
from nbmonitor.recording.run_recorder import RunRecorder

MAX_REASON_CHARS = 140  # more would not fit in a finding


class Recompilations:
    def __init__(self, library: str) -> None:
        self._library = library
        self._counts: dict[tuple[str, int], int] = {}
        self._seconds: dict[tuple[str, int], float] = {}

    def add(self, run: RunRecorder, code: CodeType, seconds: float, reason: str) -> None:
        place, name = (code.co_filename, code.co_firstlineno), usercode.function_name(code)
        location = usercode.locate(*place, name)[0] if usercode.is_users(place[0]) else None
        self.add_at(run, place, Recompiled(name, location, 1, seconds, reason[:MAX_REASON_CHARS], self._library))

    def add_at(self, run: RunRecorder, place: tuple[str, int], more: Recompiled) -> None:
        """The run is told of the place that it happened to most often, with the time for all."""
        times = self._counts[place] = self._counts.get(place, 1) + more.times
        self._seconds[place] = self._seconds.get(place, 0.0) + more.seconds
        if times == max(self._counts.values()):
            run.work_described(recompiled=replace(more, times=times, seconds=sum(self._seconds.values())))

    def forget(self, code: CodeType) -> None:
        for table in (self._counts, self._seconds):
            table.pop((code.co_filename, code.co_firstlineno), None)
