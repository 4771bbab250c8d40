"""The GPU finishes each kernel before the host can launch the next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import activities, cost_model, library_advice, words
from nbmonitor.diagnosis.analysis import WORTH_ADVICE, RunAnalysis
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import SourceLine

GROWTH = 4  # a judgement: how many times as large a batch to advise
# A judgement: with no samples of the launches, only steps this short are put down to their size.
SHORT_STEP_S = 0.02


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    if analysis.verdict != "host-bound" or analysis.gpu_busy_share is None or not analysis.steps:
        return
    step_s = (analysis.tally.active_s - sum(wait.total_s for wait in analysis.waits)) / analysis.steps
    seconds = analysis.unexplained_idle_s
    sees_launches = analysis.is_sampled and analysis.run.framework != "tensorflow"
    is_likely = not sees_launches and step_s < SHORT_STEP_S and seconds >= (analysis.time.host or 0.0) / 2
    if not (analysis.waits_for_launches or is_likely):
        return
    # Larger batches of the training do nothing for the launches of its evaluation.
    shares = [(wait, _share_of_launches(wait, analysis)) for wait in analysis.waits if wait.tally.only_evaluates]
    evaluating = min(1.0, sum(share for _, share in shares)) if analysis.tally.updates else 0.0
    if evaluating >= 0.5:
        yield _in_evaluation(analysis, *max(shares, key=lambda each: each[1]))
        return
    seconds *= 1 - evaluating
    larger, settings = _larger_batches(analysis.main_wait, evaluates=not analysis.run.total.updates)
    fewer = library_advice.FEWER_LAUNCHES.get(analysis.run.framework, '`torch.compile(model, mode="reduce-overhead")`')
    run = analysis.run
    # Each new length of a text would be compiled anew, a second derivative raises, and loose weights have no `model`.
    is_unfit = run.work.through or run.work.differentiates_twice or any(model.is_loose for model in run.models)
    # The loop's other lines run less often too, but each may then have more to do.
    other_s = sum(line.seconds for line in analysis.host_lines if not line.site.feeds_model)
    gain, most = (cost_model.gain_in_loop(analysis, s * (1 - 1 / GROWTH), 0.4) for s in (seconds, seconds + other_s))
    lines_s = sum(line.seconds for line in analysis.host_lines)
    included = " These times include the evaluation." * (evaluating >= WORTH_ADVICE)
    finding = Finding(
        "warning",
        f"The steps are too small to fill the {analysis.device}",
        f"A step takes {words.duration(step_s)}, and the {analysis.device} works for "
        f"{words.duration((analysis.time.compute or 0.0) / analysis.steps)} of it. "
        f"{'Most of the' if analysis.is_worth_advice(lines_s) else 'The'} rest goes to launching kernels.{included}",
        _advice(analysis, larger) + f" Otherwise try {fewer}." * (not (run.compiled or is_unfit)),
        settings=settings,
        speedup=replace(gain, high=most.high),
    )
    yield _naming_the_loop(finding, loop) if (loop := analysis.run.work.inner_loop) else finding


def _advice(analysis: RunAnalysis, larger: str) -> str:
    total, calls = analysis.run.total, analysis.run.total.calls
    main = total.loaders.get(total.main_loader or "")
    batches = round(main.batches / total.updates) if main and total.updates else 0
    accumulates = batches and calls.with_graph >= (batches - 1) * calls.updates > 0  # as the first updates showed
    if accumulates and batches % GROWTH == 0:
        fewer = words.count(batches // GROWTH, "batch")
        return f"If memory allows, use {larger}, and update the weights after {fewer} instead of {batches}."
    return f"If memory {'and the learning rate allow' if total.updates else 'allows'}, use {larger}."


def _share_of_launches(wait: LoaderWait, analysis: RunAnalysis) -> float:
    is_known = analysis.launching_s and analysis.run.framework == "torch"
    return min(1.0, wait.tally.forward_s / analysis.launching_s) if is_known else 0.0


def _in_evaluation(analysis: RunAnalysis, wait: LoaderWait, share: float) -> Finding:
    seconds, (larger, settings) = share * analysis.unexplained_idle_s, _larger_batches(wait, evaluates=True)
    return wait.finding(
        f"The batches of {wait.loader.label} are too small to fill the {analysis.device}",
        f"The model is only evaluated on them. Launching its kernels leaves the {analysis.device} idle for "
        f"{analysis.part_of_run(seconds)}.",
        f"If memory allows, use {larger} there.",
        cost_model.speedup(analysis, seconds * (1 - 1 / GROWTH), 0.4),
        settings=settings,
        cause=activities.EVALUATION_CAUSE,
    )


def _larger_batches(wait: LoaderWait | None, evaluates: bool) -> tuple[str, dict[str, object] | None]:
    """In words, and as settings."""
    size = wait and _keeps_its_batch_size(wait) and wait.loader.batch_size
    if not (wait and size and library_advice.can_set(wait.loader, "batch_size")):
        return f"batches {GROWTH} times as large", None
    settings: dict[str, object] = {"batch_size": GROWTH * size}
    return library_advice.loader_call(wait.loader, settings, evaluates), settings


def _keeps_its_batch_size(wait: LoaderWait) -> bool:
    """A search over batch sizes makes its loader again under one name, and only the last size is known."""
    return 0.5 <= wait.tally.samples / max(1, wait.tally.batches * (wait.loader.batch_size or 0)) <= 1


def _naming_the_loop(finding: Finding, loop: SourceLine) -> Finding:
    return replace(
        finding,
        title="A Python loop launches many small kernels",
        evidence=f"{finding.evidence} In the forward pass, most of them come from this line of a loop"
        + words.at_line(loop.source),
        fix="If that loop goes over the examples of a batch, replace it with operations on the whole batch. "
        "Larger batches help only if it goes over something else, such as layers.",
        location=loop.location,
        settings=None,
    )
