"""How much work a stretch of a run has done, in examples and in tokens."""

from __future__ import annotations

from nbmonitor.recording.records import Run
from nbmonitor.recording.tally import Tally

MODELS_IN_A_STEP = 3  # a judgement: with more calls for each one of the largest model, other work is going on
MOST_APART = 0.25  # a judgement: some libraries read ahead, and so end each pass an update or two early
MOST_UPDATES_A_BATCH = 12  # a judgement: with more, a loader was only peeked at, or one batch is used over and over


def generates(run: Run) -> bool:
    calls = run.total.calls
    return not run.total.updates and calls.continued > calls.calls / 2


def examples(run: Run, tally: Tally) -> int:
    """0 where they are not known. Without a loader, only inference has every call counted."""
    calls = run.total.calls
    updates, batches = run.total.updates, run.total.batches
    if run.total.updates_apart > MOST_APART * updates or updates > MOST_UPDATES_A_BATCH * batches:
        return 0
    busiest = max(run.total.loaders.values(), key=lambda each: each.batches, default=None)
    if tally.samples and busiest and not busiest.samples:  # so only those of a lesser loader are known
        return 0
    is_counted = not run.total.updates and MODELS_IN_A_STEP * calls.calls >= run.total.forwards
    return tally.samples or tally.calls.examples * is_counted


def tokens(run: Run, tally: Tally) -> float:
    """Those that were generated, or else those that were read, less the padding. 0 where they are not known."""
    calls, masks = run.total.calls, run.total.masks
    if generates(run):
        return tally.calls.generated
    if not (calls.positions and calls.examples) or (calls.masked and not masks.rows):
        return 0.0
    each = masks.tokens / masks.rows if calls.masked else calls.positions / calls.examples
    if (counted := examples(run, tally)) or not calls.updates:
        return each * counted
    return each * examples_in_an_update(run) * tally.updates


def examples_in_an_update(run: Run) -> float:
    """Judged by the first few updates. 0 where it is not known."""
    calls = run.total.calls
    return calls.examples / calls.begun * calls.with_graph / calls.updates if calls.begun and calls.updates else 0.0
