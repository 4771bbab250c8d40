"""A loader is begun anew for every batch, as by `next(iter(loader))` in the loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import MIN_STEPS, RunAnalysis
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import Finding

ADVICE = (
    "If the loop calls `next(iter(loader))`, run `batches = iter(loader)` once, before it, and take `next(batches)`. "
    "Begin again when that raises `StopIteration`. This changes which batches come: each pass now gives only its first."
)


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in filter(_is_cut_short, analysis.costly_waits):
        loader, tally = wait.loader, wait.tally
        # tf.data sets a pass up as its iterator is made, which is no part of a wait.
        lines = [line for line in analysis.host_lines if loader.kind == "tf.data" and "iter(" in line.site.source]
        if analysis.is_worth_advice(saved_s := _beginnings_s(analysis, wait) + sum(line.seconds for line in lines)):
            gain = cost_model.speedup(analysis, saved_s, doubt=0.3)
            # Ending a pass takes time too, which shows as other code.
            most = cost_model.speedup(analysis, wait.total_s + sum(line.seconds for line in analysis.host_lines))
            batch = f"one of its {loader.length:,} batches" if loader.length else "only its first batch"
            yield wait.finding(
                f"{loader.label} is begun anew for every batch",
                f"It was begun {tally.passes:,} times, and each time gave {batch}. A beginning takes "
                f"{'at least' if loader.stages else 'about'} {words.duration(saved_s / tally.passes)}.",
                ADVICE,
                replace(gain, high=max(gain.high, most.expected)),
                location=lines[0].site.location if lines else None,
            )


def _is_cut_short(wait: LoaderWait) -> bool:
    """Where its length is unknown, the sign is that no pass was ever asked for a second batch."""
    loader, tally = wait.loader, wait.tally
    has_more = not (tally.step_s or loader.trainer) if loader.length is None else loader.length > 1
    return has_more and MIN_STEPS <= tally.batches <= tally.passes


def _beginnings_s(analysis: RunAnalysis, wait: LoaderWait) -> float:
    """With no workers, that is the sampler's shuffling. Workers would load during the steps instead."""
    if wait.loader.kind == "tf.data":  # with no function to run, a batch costs next to nothing
        return 0.0 if wait.loader.stages else wait.data_s
    if not (workers := wait.loader.num_workers):
        return wait.data_s * sum(line.share for line in wait.lines if line.site.kind == "sampler")
    load = wait.tally.usual_load
    loading_s = load.wall_s / load.batches * wait.tally.batches / workers if load.batches else 0.0
    return wait.total_s - max(0.0, loading_s - analysis.stepping_s)
