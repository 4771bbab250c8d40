"""The whole recording as one HTML file that needs no network."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from pathlib import Path

from nbmonitor import files
from nbmonitor.diagnosis.summary import RunSummary, summary_of
from nbmonitor.recording.records import Recording, Run
from nbmonitor.views import html, scene, sketch

MAX_RUNS = 300


def listed(recording: Recording, runs: list[Run], muted: Collection[str]) -> list[tuple[RunSummary, list[str]]]:
    """Newest first, each with its line of facts."""
    summaries = ((run, summary_of(recording, run, muted)) for run in reversed(runs))
    return [(summary, scene.facts_of(run, summary)) for run, summary in summaries]


def page(recording: Recording, muted: Collection[str] = ()) -> str:
    run = recording.latest
    shown = scene.compose(recording, run, summary_of(recording, run, muted) if run else None, recording.points, muted)
    others = [other for other in recording.runs if other is not run]
    return html.render(
        "snapshot",
        scene=shown,
        image=sketch.image_uri(shown.figure),
        state=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(recording.started_at)),
        runs=listed(recording, others[-MAX_RUNS:], muted),
        left_out=len(others[:-MAX_RUNS]),
        machine=scene.machine_facts(recording),
        plotly=html.packed_plotly(),
    )


def write(recording: Recording, muted: Collection[str], path: str | os.PathLike[str]) -> Path:
    return files.write_text(files.output_path(path), page(recording, muted))
