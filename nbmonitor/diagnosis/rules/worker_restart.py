"""Workers are started anew for every epoch."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, library_advice, snippets, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in analysis.costly_waits:
        if analysis.is_worth_advice(wait.restarts_s) and library_advice.can_set(wait.loader, "persistent_workers"):
            settings: dict[str, object] = {"persistent_workers": True}
            starts, snippet = wait.tally.worker_starts, snippets.with_cure(wait.loader, settings)
            yield wait.finding(
                f"The workers of {wait.loader.label} start anew every epoch",
                f"{starts} starts took {words.duration(wait.start_s / starts)} each, "
                f"{analysis.part_of_run(wait.start_s)}.",
                f"Make the loader once, with {library_advice.loader_call(wait.loader, settings)}. Persistent workers "
                "keep the data set's old state: they do not see changes made to it between epochs."
                + " The code below restarts them when it changes, and keeps your order of batches."
                * bool(snippet),
                cost_model.speedup(analysis, wait.restarts_s, doubt=0.25),
                snippet=snippet,
                settings=settings,
            )
