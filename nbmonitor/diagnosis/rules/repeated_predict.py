"""Keras's `predict` is called in a loop, and sets itself up anew for each small input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import MIN_SECONDS, MIN_STEPS, RunAnalysis
from nbmonitor.diagnosis.results import Finding

# Judgements: the least share of the cell that the set-up must take, and how much of it the cures remove.
MUCH, REMOVED = 0.2, 0.9


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    run, whole, found = analysis.run, analysis.whole, analysis.run.work.small_predictions
    if found is None or found.calls < MIN_STEPS or whole.time.compute is None:
        return
    # Where the run also trains, an update takes at least as long as one batch of these.
    batches = max(found.calls, run.total.forwards - run.total.updates)
    in_model_s = whole.time.compute * batches / (batches + run.total.updates)
    seconds = min(found.seconds, run.total_s)
    if (setup_s := seconds - in_model_s) >= max(MIN_SECONDS, MUCH * run.total_s):
        gain = cost_model.gain_for_cell(analysis, REMOVED * setup_s, doubt=0.5)
        yield Finding(
            "warning",
            "`predict` is called again and again, on a few examples at a time",
            f"{found.calls:,} calls took {words.duration(seconds / found.calls)} each, and "
            f"{words.percent(setup_s / seconds)} of that is Keras's own work around the model"
            f"{words.at_line(found.line.source if found.line else '')}",
            "If you have the inputs beforehand, call `predict` once on all of them. "
            "Otherwise use `predict_on_batch(x)`, which skips most of that work.",
            location=found.line.location if found.line else None,
            speedup=replace(gain, high=max(gain.high, cost_model.gain_for_cell(analysis, seconds).expected)),
        )
