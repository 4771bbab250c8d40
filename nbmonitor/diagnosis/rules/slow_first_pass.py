"""A loader is slow only in its first pass, as with a cache of the user's own. Workers would lose that after each."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import DATA_LIMIT, Finding
from nbmonitor.recording.tally import LoaderTally

LATER_PASSES = 0.2  # a judgement: the most that a batch takes after the first pass, as a share of before


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in () if analysis.run.loads_data_once else analysis.costly_waits:
        loader = wait.loader
        if loader.num_workers or loader.is_cached:
            continue
        if evidence := _evidence(wait, analysis.run.total.loaders[loader.name]):
            slowest = next((line for line in wait.lines[:1] if line.site.location), None)
            if slowest:
                evidence += f" One line takes {words.percent(slowest.share)} of loading{words.at_line(slowest.text)}"
            yield wait.finding(
                analysis.title_of(wait),
                evidence,
                "",
                cost_model.speedup(analysis, wait.total_s),
                severity="info",
                location=slowest.site.location if slowest else None,
            )


def _evidence(wait: LoaderWait, total: LoaderTally) -> str | None:
    """None if later passes are slow too, or if nothing suggests that they will be faster."""
    first, loader = total.first_pass, wait.loader
    if first.value is not None and total.batches > first.weight:
        later_s = (total.wait.host_s - first.total) / (total.batches - first.weight)
        still_starves = later_s >= DATA_LIMIT * (later_s + total.step_s / total.batches)
        if still_starves or later_s >= LATER_PASSES * first.value:
            return None
        first_time, later_time = words.duration(first.value), words.duration(later_s)
        return f"A batch took {first_time} to load in the first pass, but only {later_time} in later ones."
    if not loader.own_cache or loader.stages:
        return None
    return (
        f"The loop waits {words.duration(wait.load_s)} for each batch. `{loader.own_cache}` keeps each example, so "
        "later passes may be faster." + " Workers would lose those after each pass." * (loader.kind == "DataLoader")
    )
