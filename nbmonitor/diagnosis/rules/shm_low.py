"""Workers hand batches over through /dev/shm, and die of a bus error when it is full."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import trend, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.cost_model import FULL_MEMORY
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording import series


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    limit, used = analysis.machine.shm_bytes, trend.last(analysis.points, series.SHM) or 0.0
    loaders = [loader for loader in analysis.run.loaders.values() if loader.queue_capacity]
    if not limit or not loaders:
        return
    needs = {loader.label: ((loader.queue_capacity or 0) + 1) * (loader.batch_bytes or 0) for loader in loaders}
    name = max(needs, key=needs.__getitem__)
    peak = max((point.values[series.SHM].high for point in analysis.points if series.SHM in point.values), default=0)
    if growth := trend.growth(analysis.points, series.SHM, limit - used):
        severity, title = growth.forecast("/dev/shm", analysis.run)
        fix = "Batches that are kept stay there: keep a `.clone()` of what you need instead."
    elif max(peak, needs[name]) >= FULL_MEMORY * limit:
        severity = "warning"
        title = "/dev/shm is nearly full" if peak >= FULL_MEMORY * limit else f"{name} can fill /dev/shm"
        fix = "Use fewer workers, `prefetch_factor=1` or uint8 batches, or start Docker with a larger `--shm-size`."
    else:
        return
    evidence = (
        f"Up to {words.size(peak)} of {words.size(limit)} has been in use, and a full queue of {name} takes "
        f"{words.size(needs[name])}. When it is full, a worker dies of a bus error."
    )
    yield Finding(severity, title, evidence, fix, name)
