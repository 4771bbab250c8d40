"""One slow batch holds up those behind it, while other workers stand idle."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, library_advice, snippets, words
from nbmonitor.diagnosis.analysis import MIN_STEPS, RunAnalysis
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.results import Finding

UNEVEN = 0.8  # a judgement: the deviation of load times, over their mean, from which they count as uneven


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    analysis, loader, tally, load = slow.analysis, slow.loader, slow.tally, slow.tally.load
    if not slow.now.workers or load.batches < MIN_STEPS or not library_advice.can_set(loader, "prefetch_factor"):
        return
    mean_s, deviation_s = load.wall_s / load.batches, slow.load_deviation_s
    # A pass still ends with some worker's slow batch.
    even_s = slow.now.batch_s * tally.batches + deviation_s * tally.passes
    seconds = min(slow.data_s, tally.step_s + tally.wait.host_s - even_s)
    gain = cost_model.speedup(analysis, seconds, doubt=0.3)
    if deviation_s < UNEVEN * mean_s or not is_worth_a_change(gain):
        return
    settings: dict[str, object] = {"prefetch_factor": max(library_advice.DEEP_QUEUE, 2 * (loader.prefetch_factor or 0))}
    if (
        loader.in_order
        and slow.now.workers > 1
        and _has_in_order(analysis)
        and library_advice.can_set(loader, "in_order")
    ):
        settings["in_order"] = False
    snippet = snippets.with_settings(loader, {"prefetch_factor": settings["prefetch_factor"]})
    yield slow.finding(
        f"A few slow batches hold up the rest of {loader.label}",
        f"Batches take {words.duration(mean_s)} to load on average, but vary by {words.duration(deviation_s)}. "
        "The queue runs dry behind a slow one.",
        f"Use {library_advice.loader_call(loader, settings)}."
        + " With `in_order=False`, batches come in no fixed order." * ("in_order" in settings)
        + " The code below leaves that out, and may gain less." * bool("in_order" in settings and snippet),
        gain,
        snippet=snippet,
        settings=settings,
    )


def _has_in_order(analysis: RunAnalysis) -> bool:
    version = analysis.machine.versions.get("torch", "2.6").split(".")[:2]
    return [int(part) for part in version if part.isdecimal()] >= [2, 6]
