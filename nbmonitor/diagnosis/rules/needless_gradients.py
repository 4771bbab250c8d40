"""Graphs that no backward pass uses, and gradients that no optimizer uses."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import MIN_STEPS, RunAnalysis
from nbmonitor.diagnosis.results import Finding

LARGE_MODEL = 1_000_000  # a judgement: the graph of a model with fewer parameters costs nothing that matters
WITHOUT_GRAPH = (1.1, 1.0, 1.5)  # assumed: the gain is mostly in memory
BACKWARD_SHARE = 0.6  # assumed, of a GPU's time: a backward pass computes twice as much as a forward one
MUCH = 0.3  # a judgement: the least share of the parameters that is worth telling of


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    if analysis.runs_a_model:
        yield from _unoptimized(analysis) if analysis.run.total.updates else _never_backward(analysis)


def _never_backward(analysis: RunAnalysis) -> Iterator[Finding]:
    run, calls, work = analysis.run, analysis.run.total.calls, analysis.run.work
    may_yet_train = run.live and work.in_training_mode
    is_sure = analysis.whole.is_sampled and not run.total.loop.get("backward") and not may_yet_train
    if is_sure and work.parameters >= LARGE_MODEL and calls.with_graph >= max(MIN_STEPS, 0.9 * calls.calls):
        expected, _, high = WITHOUT_GRAPH
        gain = cost_model.gain_of_less_work(analysis, WITHOUT_GRAPH)
        if analysis.waits_for_launches:  # the host builds the graph, so its own part gets shorter
            gain = cost_model.gain_of_fewer_calls(analysis, expected, doubt=high / expected)
        yield Finding(
            "warning",
            "The model prepares for a backward pass that never comes",
            f"In {words.count(calls.with_graph, 'call')} it kept the result of every layer, which mostly costs "
            f"memory{words.at_line(work.call.source if work.call else '')}",
            "Run it under `with torch.inference_mode():`.",
            location=work.call.location if work.call else None,
            speedup=gain,
        )


def _unoptimized(analysis: RunAnalysis) -> Iterator[Finding]:
    work, compute_s, phases = analysis.run.work, analysis.time.compute, analysis.phases_s
    if not (work.unoptimized and compute_s) or work.unoptimized_share < MUCH:
        return
    backward = phases["backward"] / (compute_s - phases["optimizer"] or 1.0) if phases else BACKWARD_SHARE
    backward *= min(1.0, (analysis.run.total.updates - work.unoptimized_after) / max(1, analysis.tally.updates))
    # If the trained part comes first, half of the backward pass still has to go through the others.
    shares = (min(0.9, backward * work.unoptimized_share * part) for part in (0.95, 0.4, 1.15))
    expected, low, high = (1 / (1 - share) for share in shares)
    gain = cost_model.gain_of_less_work(analysis, (expected, low, high))
    if cost_model.is_worth_a_change(gain):
        yield Finding(
            "warning",
            f"No optimizer uses the gradients of {words.listing([f'`{name}`' for name in work.unoptimized], most=4)}",
            f"That is {words.percent(work.unoptimized_share)} of the parameters for which gradients are computed.",
            f"If it is meant to stay as it is, freeze it: `{work.unoptimized[0]}.requires_grad_(False)`. If "
            "it is meant to learn, give its parameters to the optimizer.",
            speedup=gain,
        )
