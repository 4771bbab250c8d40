"""Rows that are already in memory are fetched one at a time and then stacked."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import library_advice, snippets, words
from nbmonitor.diagnosis.cost_model import SlowLoader
from nbmonitor.diagnosis.results import Finding

# Judgements: the smallest batch worth slicing, and the longest that it takes to index a few tensors for one row.
MIN_BATCH, ROW_S = 8, 30e-6


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    loader, now, rows = slow.loader, slow.now, slow.loader.batch_size or 0
    by_row = loader.collates_items and not loader.iterable and loader.kind == "DataLoader"
    if not by_row or rows < MIN_BATCH or now.load_wait_s > now.load_cpu_s:
        return
    if slow.start_s > slow.data_s:  # the wait is for workers to start, not for rows
        return
    # The user's own collate function, or a library under their line, is a cause of its own.
    other_work = sum(
        line.share
        for line in slow.lines
        if (line.site.location and line.site.kind == "collate")
        or not (line.site.call or "torch.").startswith(("torch.", "abc.", "typing."))
    )
    if other_work < 0.3 and now.load_s / 2 < now.load_s - slow.sliced_s < ROW_S * rows:
        snippet = snippets.in_whole_batches(loader)
        yield slow.finding(
            f"{loader.label} fetches rows from memory one at a time",
            f"Each batch takes {rows} rows from its {loader.dataset} one by one, and then stacks them: "
            f"{words.duration(slow.load_s)}, nearly all of it overhead.",
            "Take each batch with one index, and without workers. "
            + ("The code below gives the same batches." if snippet else library_advice.offer_to_fix(loader)),
            slow.gain_from_slicing(),
            snippet=snippet,
        )
