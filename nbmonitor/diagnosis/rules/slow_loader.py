"""The device waits for a loader."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, library_advice, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import Finding

OTHER_SOURCES = {
    "tf.data": "Make its stages cheaper, or put `.cache()` after those that are not random.",
    "watched": "Make the batches cheaper, or make the next one during the step if you do not already.",
}
SLICES_ARRAYS = "grab_batch"  # a stage of Keras's own, which older recordings have in place of `made_from`
SHORT_SLICE_S = 0.0005  # timed: a slice of a few numbers takes 0.15 ms, so most of a shorter one is its set-up
LARGER_SLICES = "Keras takes about that long to slice any small batch from your arrays, so try a larger `batch_size`."
IN_TRAINING = " That also changes how the model learns."
BY_HELPERS = " Other threads or processes compute meanwhile, and nbmonitor cannot see their lines."


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in analysis.costly_waits:
        evidence = _evidence(wait) + BY_HELPERS * analysis.waits_for_helpers(wait)
        if crowded_s := cost_model.crowded_out_s(analysis, wait):
            evidence += f" For another {analysis.part_of_run(crowded_s)}, the model waits for a core that a worker has."
        gain = cost_model.speedup(analysis, wait.total_s + crowded_s)
        yield wait.finding(analysis.title_of(wait), evidence, _advice(analysis, wait), gain)


def _advice(analysis: RunAnalysis, wait: LoaderWait) -> str:
    loader, tally = wait.loader, wait.tally
    if loader.made_from == "arrays":
        is_short = tally.wait.host_s < SHORT_SLICE_S * tally.batches
        return (LARGER_SLICES + IN_TRAINING * bool(tally.trained_on)) * is_short
    if loader.workers:  # which make the next one during the step
        return "Make the batches cheaper."
    kind = "watched" if loader.wraps_a_generator else loader.kind
    functions = {stage.function for stage in loader.stages}
    has_no_stages = kind == "tf.data" and (not functions or SLICES_ARRAYS in functions)  # of the user's
    is_unsure = wait.waits_for_sampler or has_no_stages or (kind == "tf.data" and not analysis.could_cache(wait))
    return "" if is_unsure else OTHER_SOURCES.get(kind) or library_advice.offer_to_fix(loader)


def _evidence(wait: LoaderWait) -> str:
    loader, tally = wait.loader, wait.tally
    each = words.duration(tally.wait.host_s / max(1, tally.batches))
    if loader.kind != "DataLoader":
        return f"The loop waits {each} for each batch."
    if not loader.num_workers:
        return f"Each batch takes {each} to load, in the training process itself: there are no workers."
    starting = f"Starting and stopping workers took {words.duration(wait.start_s)}."
    if not tally.wait.host_s:  # no pass went beyond its workers' first batches
        return starting
    text = f"The loop waits {each} for each batch from {words.count(loader.num_workers, 'worker')}."
    if tally.queue.value is not None:
        text += f" On average they had {tally.queue.value:.1f} batches ready, with room for {loader.queue_capacity}."
    if wait.has_full_queue and wait.data_s > wait.start_s:
        text += " So they keep up, and the time goes to the sampler or to taking batches over from them."
    if wait.start_s >= wait.data_s / 4:
        text += f" {starting}"
    return text
