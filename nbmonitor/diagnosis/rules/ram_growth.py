"""Memory keeps growing, and will run out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nbmonitor.diagnosis import line_advice, trend, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording import series
from nbmonitor.recording.records import Machine, Recording, Run
from nbmonitor.recording.timeline import Point

WINDING_DOWN_POINTS = 2  # a judgement: the last readings of a run, in which its workers exit and memory drops
LIBRARY_MODULES = 100  # a judgement: this many new modules mean that a library was imported
IN_TRAINING = (
    "Look for a list that keeps batches, or tensors with their graphs: keep `loss.item()` or `output.detach()`."
)
IN_INFERENCE = (
    "If the loop keeps its results, keep only the part that you need, and write it into one array that you make before "
    "the loop."
)
WITHOUT_MODEL = "If it loads more than will fit, keep the data in a smaller type, or work on one part at a time."
IN_WORKERS = (
    "Keep the data set's contents in NumPy arrays or tensors: each worker gradually copies Python lists and "
    "dicts. Also look for a cache inside it."
)


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    if analysis.run.trains:
        points = analysis.points if analysis.run.live else analysis.points[:-WINDING_DOWN_POINTS]
        # A compiler takes memory for as long as it works, and again for the first batches of another shape.
        points = trend.between(points, analysis.run.start_s + 2 * analysis.run.total.warmup_s, float("inf"))
        yield from _found(analysis.machine, points, analysis.run)


def check_recording(recording: Recording) -> Iterator[Finding]:
    yield from _found(recording.machine, _after_imports(trend.of_current_cell(recording)), None)


def _after_imports(points: Sequence[Point]) -> Sequence[Point]:
    """Importing a large library makes memory grow steadily for many seconds, and is no leak."""
    modules = trend.last(points, series.MODULES) or 0.0
    for index in range(len(points) - 1, -1, -1):
        if (then := points[index].values.get(series.MODULES)) and then.low <= modules - LIBRARY_MODULES:
            return points[index + 1 :]
    return points


def _found(machine: Machine, points: Sequence[Point], run: Run | None) -> Iterator[Finding]:
    used = trend.last(points, series.RAM)
    if used is None or not machine.ram_bytes:
        return
    room = machine.ram_bytes - used
    in_main = trend.growth(points, series.RAM_MAIN, room)
    growth = in_main or trend.growth(points, series.RAM, room) or trend.growth(points, series.RAM_WORKERS, room)
    # Workers' own memory is read rarely, so the total is tried first. It must not be another program's.
    if growth and (in_main or trend.rise(points, series.RAM_WORKERS, growth.since_s) >= trend.LEAST_BYTES):
        if run is None:
            who, fix = "Your process grows" if in_main else "Your other processes grow", WITHOUT_MODEL
        elif in_main:
            who, fix = "Your process grows", IN_TRAINING if run.total.updates else IN_INFERENCE
        else:
            who, fix = "The workers grow", IN_WORKERS
        evidence = f"{who} by {growth.rate}; {words.size(used)} of {words.size(machine.ram_bytes)} is in use."
        finding = Finding(*growth.forecast("RAM", run), evidence, fix)
        yield line_advice.with_kept_graphs(finding, run) if run and in_main else finding
