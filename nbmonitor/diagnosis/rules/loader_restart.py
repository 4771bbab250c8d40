"""A loader is begun anew for every batch, as by `next(iter(loader))` in the loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import MIN_STEPS, LoaderWait, RunAnalysis
from nbmonitor.diagnosis.results import Finding

ADVICE = (
    "If the loop calls `next(iter(loader))`, run `batches = iter(loader)` once, before it, and take `next(batches)`. "
    "Begin again when that raises `StopIteration`. This changes which batches come: each pass now gives only its first."
)


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in analysis.costly_waits:
        loader, tally = wait.loader, wait.tally
        is_cut_short = MIN_STEPS <= tally.batches <= tally.passes and (loader.length or 0) > 1
        if is_cut_short and analysis.is_worth_advice(saved_s := _beginnings_s(analysis, wait)):
            gain = cost_model.speedup(analysis, saved_s, doubt=0.3)
            # Ending a pass takes time too, which shows as other code.
            most = cost_model.speedup(analysis, wait.total_s + sum(line.seconds for line in analysis.host_lines))
            yield wait.finding(
                f"{loader.label} is begun anew for every batch",
                f"It was begun {tally.passes:,} times, and each time gave one of its {loader.length:,} batches. "
                f"A beginning takes about {words.duration(saved_s / tally.passes)}.",
                ADVICE,
                replace(gain, high=max(gain.high, most.expected)),
            )


def _beginnings_s(analysis: RunAnalysis, wait: LoaderWait) -> float:
    """With no workers, that is the sampler's shuffling. Workers would load during the steps instead."""
    if not (workers := wait.loader.num_workers):
        return wait.data_s * sum(line.share for line in wait.lines if line.site.kind == "sampler")
    load = wait.tally.usual_load
    loading_s = load.wall_s / load.batches * wait.tally.batches / workers if load.batches else 0.0
    return wait.total_s - max(0.0, loading_s - analysis.stepping_s)
