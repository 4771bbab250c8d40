"""The working directory's disk is filling up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nbmonitor.diagnosis import trend, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording import series
from nbmonitor.recording.records import Recording, Run
from nbmonitor.recording.timeline import Point

LITTLE_BYTES = 200 * 2**20  # a judgement: about one checkpoint
REACH = 100  # a judgement: files are written in bursts, so their rate says less about the future than memory's


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    if analysis.run.trains:
        yield from _found(analysis.points, analysis.points, analysis.run)


def check_recording(recording: Recording) -> Iterator[Finding]:
    yield from _found(trend.after_training(recording), trend.of_current_cell(recording), None)


def _found(points: Sequence[Point], may_grow: Sequence[Point], run: Run | None) -> Iterator[Finding]:
    free = trend.last(points, series.DISK_FREE)
    if free is None:
        return
    fix = "Keep only the latest and the best checkpoint, or write them to another disk."
    if growth := trend.growth(may_grow, series.DISK_USED, free, REACH):
        evidence = f"It fills by {growth.rate}, and {words.size(free)} is free."
        yield Finding(*growth.forecast("the disk", run), evidence, fix if run else "")
    elif free < LITTLE_BYTES:
        evidence = f"Only {words.size(free)} is free in the working directory, so a checkpoint may not fit."
        yield Finding("warning", "The disk is nearly full", evidence, fix)
