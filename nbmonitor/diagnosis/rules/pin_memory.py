"""Batches are copied to the GPU from pageable memory, while it stands idle."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, library_advice, snippets, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import Loader

PINNED_SAVES = 0.6  # the share of a copy's time that pinning saves; assumed, not measured


def _could_pin(loader: Loader) -> bool:
    return library_advice.can_set(loader, "pin_memory") and not loader.pin_memory and not loader.batches_on_cuda


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    unpinned = [wait for wait in analysis.waits if _could_pin(wait.loader)]
    if not analysis.run.gpu_indices or not unpinned:
        return
    wait = max(unpinned, key=lambda each: (each.loader.batch_bytes or 0) * each.tally.batches)
    # A copy also waits for queued kernels, so it is billed no more than the bytes could take.
    most_s = (wait.loader.batch_bytes or 0) * wait.tally.batches / cost_model.COPY_BYTES_PER_S
    seconds = min(analysis.copying_s, most_s, analysis.unexplained_idle_s)
    if analysis.is_worth_advice(seconds):
        settings: dict[str, object] = {"pin_memory": True}
        move = f'`.to("{analysis.gpu_kind}", non_blocking=True)`'
        is_done = any("non_blocking" in site.source for site in analysis.run.sites.values() if site.kind == "copy")
        yield wait.finding(
            f"Copying batches to the GPU takes {analysis.part_of_run(seconds)}",
            f"{wait.loader.label} gives {words.size(wait.loader.batch_bytes or 0)} a batch, in pageable memory.",
            f"Use {library_advice.loader_call(wait.loader, settings)}{'' if is_done else f', and {move}'}.",
            cost_model.speedup(analysis, PINNED_SAVES * seconds, doubt=0.25),
            severity=analysis.severity_in_loop,
            cause="copying batches",
            snippet=snippets.with_settings(wait.loader, settings),
            settings=settings,
        )
